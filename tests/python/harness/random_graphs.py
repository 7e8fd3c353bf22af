"""Seeded graphs of several ops, with shared inputs, several outputs, odd ranks and mixed types."""

import dataclasses
import math

import numpy as np

from .cases.contractions import make_per_channel_weights, make_weights, make_window_options
from .models import RELU, RELU6, SAME, Case, Op, boolean, const, integer, quantized, real, tensor_type

MAX_RANK = 5
MAX_ELEMENTS = 2000
FLOAT_TYPES, INTEGER_TYPES, QUANTIZED_TYPES = ("float32",), ("int32", "int64"), ("int8", "uint8")
NUMERIC_TYPES = FLOAT_TYPES + INTEGER_TYPES
ALL_TYPES = (*NUMERIC_TYPES, *QUANTIZED_TYPES, "bool")


@dataclasses.dataclass(eq=False)
class Value:
    """An exact value is bit-identical in every engine, so it may be compared or rounded. `bound` >= its magnitude."""

    node: object
    shape: tuple
    dtype: str
    exact: bool = True
    bound: float = 2.0
    used: bool = False

    def derive(self, node, shape=None, **changes):
        return dataclasses.replace(
            self, node=node, shape=self.shape if shape is None else tuple(shape), used=False, **changes
        )


def rule(*dtypes, rank=0, exact=False):
    """Marks a method that adds an op whose input has one of `dtypes` and at least `rank` dimensions."""

    def decorate(method):
        method.accepts = lambda x: x.dtype in dtypes and len(x.shape) >= rank and (x.exact or not exact)
        return method

    return decorate


class Generator:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.values, self.terminal_ops = [], []
        for _ in range(self.choose_integer(1, 2)):
            shape = tuple(self.choose_extent() for _ in range(self.choice([0, 1, 2, 3, 4, 4, 4, 5])))
            while math.prod(shape) > MAX_ELEMENTS / 2:
                shape = shape[1:]
            self.values.append(self.create_input(shape, self.choice(FLOAT_TYPES * 5 + ALL_TYPES)))

    def choose_integer(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def choice(self, items):
        return items[self.choose_integer(0, len(items) - 1)]

    def choose_extent(self):
        return self.choice([1, 1, 2, 3, 4, 5, 7, 8, 16])

    def choose_axis(self, x):
        return self.choose_integer(0, len(x.shape) - 1)

    def create_input(self, shape, dtype):
        if dtype in QUANTIZED_TYPES:
            return Value(quantized(*shape, dtype=dtype, scale=1 / 64), shape, dtype)
        if dtype in INTEGER_TYPES:
            return Value(integer(*shape, dtype=dtype), shape, dtype, bound=9)
        return Value(boolean(*shape) if dtype == "bool" else real(*shape), shape, dtype)

    def choose_operand(self, x, is_compatible, shape, exact=False):
        """Returns a value of the type of `x`: a compatible existing value, a new input, or a constant."""
        candidates = [
            y for y in self.values if y.dtype == x.dtype and is_compatible(y.shape) and (y.exact or not exact)
        ]
        if candidates and self.choose_integer(0, 2):
            y = self.choice(candidates)
            y.used = True
            return y
        y = self.create_input(tuple(shape), x.dtype)
        return y.derive(y.node.const) if self.choose_integer(0, 1) else y

    def choose_broadcast_operand(self, x, exact=False):
        def is_compatible(shape):
            return all(1 in pair or pair[0] == pair[1] for pair in zip(shape[::-1], x.shape[::-1], strict=False))

        shape = [
            self.choice([1, n, n]) if n > 1 else self.choose_integer(1, 3)
            for n in x.shape[self.choose_integer(0, len(x.shape)) :]
        ]
        y = self.choose_operand(x, is_compatible, shape, exact)
        return y, np.broadcast_shapes(x.shape, y.shape)

    @rule(*FLOAT_TYPES)
    def add_unary(self, x):
        name = self.choice(["ABS", "NEG", "RELU", "RELU6", "TANH", "LOGISTIC", "HARD_SWISH", "GELU", "ELU"])
        return x.derive(Op(name, x.node), exact=x.exact and name in ("ABS", "NEG", "RELU", "RELU6"))

    @rule(*NUMERIC_TYPES)
    def add_arithmetic(self, x):
        y, shape = self.choose_broadcast_operand(x)
        name = self.choice(["ADD", "ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM"])
        bound = x.bound * y.bound if name == "MUL" else x.bound + y.bound
        operands = self.choice([(x.node, y.node), (y.node, x.node)])
        return x.derive(Op(name, *operands), shape, exact=x.dtype in INTEGER_TYPES, bound=bound)

    @rule(*INTEGER_TYPES)
    def add_modulo(self, x):
        return x.derive(Op("FLOOR_MOD", x.node, const(self.choice([-3, 2, 5]), x.dtype)), bound=5)

    @rule(*NUMERIC_TYPES, exact=True)
    def add_comparison(self, x):
        y, shape = self.choose_broadcast_operand(x, exact=True)
        name = self.choice(["LESS", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL"])
        return Value(Op(name, x.node, y.node, out=tensor_type("bool")), shape, "bool")

    @rule("bool")
    def add_select(self, x):
        a = self.choose_broadcast_operand(x.derive(None, dtype=self.choice(NUMERIC_TYPES)))[0]
        b, shape = self.choose_broadcast_operand(a.derive(None, np.broadcast_shapes(x.shape, a.shape)))
        # Where all three hold one element, the CPU uses the declared shape without inferring it.
        node = Op("SELECT_V2", x.node, a.node, b.node, out=tensor_type(a.dtype, shape=shape))
        return a.derive(node, shape, exact=a.exact and b.exact, bound=max(a.bound, b.bound))

    @rule(*NUMERIC_TYPES, "bool", exact=True)
    def add_cast(self, x):
        dtype = self.choice([*NUMERIC_TYPES, "bool"])
        return x.derive(Op("CAST", x.node, out=tensor_type(dtype)), dtype=dtype)

    @rule(*QUANTIZED_TYPES)
    def add_dequantize(self, x):
        return x.derive(Op("DEQUANTIZE", x.node, out=tensor_type("float32")), dtype="float32")

    @rule(*FLOAT_TYPES, *QUANTIZED_TYPES)
    def add_requantization(self, x):
        """The result may differ by one quantization step, so no other op reads it."""
        if x.dtype in QUANTIZED_TYPES:
            node = Op(
                self.choice(["ADD", "MUL"]),
                x.node,
                self.choose_broadcast_operand(x)[0].node,
                out=tensor_type(x.dtype, 0.03, 9),
            )
        else:
            node = Op("QUANTIZE", x.node, out=tensor_type(self.choice(QUANTIZED_TYPES), 0.03, 9))
        self.terminal_ops.append(node)

    @rule(*ALL_TYPES)
    def add_reshape(self, x):
        shape, rest = [], math.prod(x.shape)
        for _ in range(self.choose_integer(0, MAX_RANK - 1)):
            shape.append(self.choice([n for n in range(1, min(rest, 16) + 1) if rest % n == 0]))
            rest //= shape[-1]
        return x.derive(Op("RESHAPE", x.node, [*shape, -1]), [*shape, rest])

    @rule(*ALL_TYPES, rank=2)
    def add_transpose(self, x):
        order = self.rng.permutation(len(x.shape))
        return x.derive(Op("TRANSPOSE", x.node, order), [x.shape[axis] for axis in order])

    @rule(*ALL_TYPES, rank=1)
    def add_slice(self, x):
        begin = [self.choice([0, self.choose_integer(0, n - 1)]) for n in x.shape]
        strides = [self.choice([1, 1, 1, 2, -1]) for _ in x.shape]
        shape = [len(range(n)[first::stride]) for n, first, stride in zip(x.shape, begin, strides, strict=True)]
        return x.derive(Op("STRIDED_SLICE", x.node, begin, begin, strides, end_mask=2 ** len(shape) - 1), shape)

    @rule(*NUMERIC_TYPES, *QUANTIZED_TYPES, rank=1)
    def add_pad(self, x):
        pads = [self.choice([[0, 0], [0, 0], [self.choose_integer(0, 2), self.choose_integer(0, 2)]]) for _ in x.shape]
        return x.derive(Op("PAD", x.node, pads), [n + sum(pair) for n, pair in zip(x.shape, pads, strict=True)])

    @rule(*ALL_TYPES, rank=1)
    def add_concatenation(self, x):
        axis = self.choose_axis(x)

        def replace_extent(shape, n):
            return (*shape[:axis], n, *shape[axis + 1 :])

        def is_compatible(shape):
            return len(shape) == len(x.shape) and replace_extent(shape, 0) == replace_extent(x.shape, 0)

        inputs = [x] + [
            self.choose_operand(x, is_compatible, replace_extent(x.shape, self.choose_extent()))
            for _ in range(self.choose_integer(1, 2))
        ]
        node = Op("CONCATENATION", *(y.node for y in self.rng.permutation(inputs)), axis=axis)
        shape = replace_extent(x.shape, sum(y.shape[axis] for y in inputs))
        return x.derive(node, shape, exact=all(y.exact for y in inputs), bound=max(y.bound for y in inputs))

    @rule(*NUMERIC_TYPES, *QUANTIZED_TYPES, rank=1)
    def add_layout_op(self, x):
        axis = self.choose_axis(x)
        before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        name = self.choice(["TILE", "REVERSE_V2", "MIRROR_PAD", "PACK", "UNPACK", "SPLIT_V"])
        if name == "TILE":
            multiples = [2 if i == axis else 1 for i in range(len(x.shape))]
            return x.derive(Op(name, x.node, multiples), (*before, 2 * extent, *after))
        if name == "REVERSE_V2":
            return x.derive(Op(name, x.node, [axis]))
        if name == "MIRROR_PAD":
            pads = [[1, extent // 2] if i == axis else [0, 0] for i in range(len(x.shape))]
            return x.derive(Op(name, x.node, pads, mode=1), (*before, 1 + extent + extent // 2, *after))
        if name == "PACK" and len(x.shape) < MAX_RANK:
            y = self.choose_operand(x, lambda shape: shape == x.shape, x.shape)
            node = Op(name, x.node, y.node, axis=axis, values_count=2)
            return x.derive(node, (*before, 2, extent, *after), exact=x.exact and y.exact, bound=max(x.bound, y.bound))
        if name == "UNPACK" and x.dtype != "int64" and extent < 6:
            node = Op(name, x.node, count=extent, num=extent, axis=axis)
            return x.derive(node[self.choose_integer(0, extent - 1)], (*before, *after))
        if extent < 2:
            return None
        first = self.choose_integer(1, extent - 1)
        node = Op("SPLIT_V", x.node, [first, -1], axis, count=2, num_splits=2)
        self.values.append(x.derive(node[0], (*before, first, *after)))
        return x.derive(node[1], (*before, extent - first, *after))

    @rule(*NUMERIC_TYPES, rank=1)
    def add_cumsum(self, x):
        axis = self.choose_axis(x)
        node = Op(
            "CUMSUM", x.node, axis, exclusive=bool(self.choose_integer(0, 1)), reverse=bool(self.choose_integer(0, 1))
        )
        return x.derive(node, exact=x.dtype in INTEGER_TYPES, bound=x.bound * x.shape[axis])

    @rule(*QUANTIZED_TYPES, rank=1)
    def add_quantized_matmul(self, x):
        """The result may differ by one quantization step, so no other op reads it."""
        matrix = quantized(
            self.choose_extent(), x.shape[-1], dtype=x.dtype, scale=0.008, zero=0 if x.dtype == "int8" else 131
        )
        self.terminal_ops.append(Op("FULLY_CONNECTED", x.node, matrix.const, None, out=tensor_type(x.dtype, 0.05, 9)))

    @rule(*ALL_TYPES, rank=1)
    def add_gather(self, x):
        axis, count = self.choose_axis(x), self.choose_integer(1, 4)
        indices = integer(count, low=0, high=x.shape[axis] - 1)
        node = Op("GATHER", x.node, self.choice([indices, indices.const]), axis=axis)
        return x.derive(node, (*x.shape[:axis], count, *x.shape[axis + 1 :]))

    @rule(*NUMERIC_TYPES, rank=1)
    def add_reduction(self, x):
        axes, keep = tuple({self.choose_axis(x), self.choose_axis(x)}), bool(self.choose_integer(0, 1))
        name = self.choice(["SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN"])
        shape = np.zeros(x.shape).sum(axes, keepdims=keep).shape
        terms = math.prod(x.shape) / math.prod(shape) if name == "SUM" else 1
        exact = x.exact and (x.dtype in INTEGER_TYPES or name.startswith("REDUCE"))
        return x.derive(Op(name, x.node, axes, keep_dims=keep), shape, exact=exact, bound=x.bound * terms)

    @rule("float32", "int32", *QUANTIZED_TYPES, rank=1, exact=True)
    def add_arg_max(self, x):
        axis = self.choose_axis(x)
        node = Op("ARG_MAX", x.node, axis, out=tensor_type("int32"), output_type=2)
        return Value(node, (*x.shape[:axis], *x.shape[axis + 1 :]), "int32", bound=x.shape[axis])

    @rule(*FLOAT_TYPES, rank=1)
    def add_softmax(self, x):
        return x.derive(Op("SOFTMAX", x.node, beta=1.0), exact=False, bound=1)

    @rule(*FLOAT_TYPES, rank=1)
    def add_fully_connected(self, x):
        outputs, inputs = self.choose_extent(), x.shape[-1]
        matrix = self.choice(
            [
                make_weights(outputs, inputs),
                Op("DEQUANTIZE", make_per_channel_weights(outputs, inputs), out=tensor_type("float32")),
            ]
        )
        node = Op("FULLY_CONNECTED", x.node, matrix, self.choice([None, make_weights(outputs)]), keep_num_dims=True)
        return x.derive(node, (*x.shape[:-1], outputs), exact=False, bound=x.bound * math.sqrt(inputs))

    @rule(*FLOAT_TYPES, rank=2)
    def add_batch_matmul(self, x):
        def is_compatible(shape):
            return len(shape) >= 2 and shape[-1] == x.shape[-1] and shape[:-2] in ((), x.shape[:-2])

        y = self.choose_operand(x, is_compatible, (*x.shape[:-2], self.choose_extent(), x.shape[-1]))
        bound = x.bound * y.bound * math.sqrt(x.shape[-1])
        return x.derive(
            Op("BATCH_MATMUL", x.node, y.node, adj_y=True), (*x.shape[:-1], y.shape[-2]), exact=False, bound=bound
        )

    @rule(*FLOAT_TYPES, rank=3)
    def add_spatial_op(self, x):
        batch, height, width, channels = math.prod(x.shape[:-3]), *x.shape[-3:]
        node = x.node if len(x.shape) == 4 else Op("RESHAPE", x.node, [batch, height, width, channels])
        size, stride = [self.choice([1, 1, 2, 3]) for _ in "hw"], [self.choice([1, 1, 2]) for _ in "hw"]
        options = make_window_options(stride, padding=SAME, activation=self.choice([0, RELU, RELU6]))
        extents = [-(-height // stride[0]), -(-width // stride[1])]
        others = ["TRANSPOSE_CONV", "MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_BILINEAR"]
        name = self.choice(["CONV_2D"] * 3 + ["DEPTHWISE_CONV_2D"] * 2 + others)
        if name == "CONV_2D":
            inputs, channels = channels, self.choose_extent()
            node = Op(name, node, make_weights(channels, *size, inputs), make_weights(channels), **options)
        elif name == "DEPTHWISE_CONV_2D":
            node = Op(
                name, node, make_weights(1, *size, channels), make_weights(channels), depth_multiplier=1, **options
            )
        elif name == "TRANSPOSE_CONV":
            inputs, channels, extents = channels, self.choose_extent(), [height * stride[0], width * stride[1]]
            node = Op(name, [batch, *extents, channels], make_weights(channels, *size, inputs), node, like=2, **options)
        elif name == "RESIZE_BILINEAR":
            extents = [height * size[0], self.choose_extent()]
            node = Op(name, node, extents, half_pixel_centers=True)
        else:
            node = Op(name, node, filter_height=size[0], filter_width=size[1], **options)
        return x.derive(node, (batch, *extents, channels), exact=False, bound=2 * x.bound)

    def add_random_op(self):
        x = self.choice([self.values[-1], self.values[-1], self.choice(self.values)])
        rules = [method for method in vars(Generator).values() if hasattr(method, "accepts") and method.accepts(x)]
        common = [method for method in rules if method in (Generator.add_arithmetic, Generator.add_spatial_op)]
        result = self.choice(rules + 2 * common)(self, x)
        if result is None or math.prod(result.shape) > MAX_ELEMENTS:
            return
        x.used = True
        # Small numbers keep integers from overflowing, and the errors of floats small.
        if result.bound > 50:
            result = (
                self.add_modulo(result)
                if result.dtype in INTEGER_TYPES
                else result.derive(Op("TANH", result.node), exact=False, bound=1)
            )
        self.values.append(result)


def generate_random_case(seed):
    generator = Generator(seed)
    sources = len(generator.values)
    for _ in range(generator.choose_integer(3, 12)):
        generator.add_random_op()
    while len(generator.values) == sources:
        generator.add_random_op()
    outputs = [x.node for x in generator.values[sources:] if not x.used or generator.choose_integer(0, 4) == 0]
    return Case(*outputs, *generator.terminal_ops, name=f"graph {seed}", typical=1.0)
