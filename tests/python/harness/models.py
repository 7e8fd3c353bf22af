"""Test models as expressions: `Op("ADD", real(2, 3), real(3))`. A node used twice is one tensor."""

import dataclasses
import zlib
from collections.abc import Callable

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

# The CPU interpreter's three sets of kernels.
REFERENCE, PLAIN, XNNPACK = "BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "AUTO"
SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)

# The options table of an op, where it is not named after the op.
OPTION_TABLES = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Reducer": "SUM MEAN REDUCE_PROD REDUCE_MIN REDUCE_MAX REDUCE_ALL REDUCE_ANY",
    "L2Norm": "L2_NORMALIZATION",
    "Conv3D": "CONV_3D_TRANSPOSE",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
}


@dataclasses.dataclass(eq=False)
class Tensor:
    """An input, a constant, a variable or an op's result. `values` is an array, or a function of (rng, shape)."""

    shape: tuple = ()
    dtype: str = "float32"
    scale: object = None
    zero: object = 0
    axis: int = 0
    values: object = None
    role: str = "input"
    # Takes the schema's TensorT and the array. Modifies the TensorT, and returns the array to store.
    edit: Callable | None = None
    blocks: tuple | None = None

    def replace(self, **changes):
        return dataclasses.replace(self, **changes)

    @property
    def const(self):
        return self.replace(role="constant")

    @property
    def variable(self):
        return self.replace(role="variable")

    def generate_values(self, rng):
        values = self.values(rng, self.shape) if callable(self.values) else self.values
        return np.asarray(values).astype("int8" if self.dtype == "int4" else self.dtype).reshape(self.shape)


def real(*shape, low=-2.0, high=2.0, dtype="float32"):
    return Tensor(shape, dtype, values=lambda rng, shape: rng.uniform(low, high, shape))


def integer(*shape, low=-9, high=9, dtype="int32"):
    return Tensor(shape, dtype, values=lambda rng, shape: rng.integers(low, high, shape, endpoint=True))


def boolean(*shape):
    return integer(*shape, low=0, high=1, dtype="bool")


def quantized(*shape, dtype="int8", scale=0.05, zero=None, axis=0, low=None, high=None):
    limit = {"int4": (-7, 7), "int8": (-127, 127), "uint8": (0, 255), "int16": (-32767, 32767)}[dtype]
    zero = {"int8": -3, "uint8": 121}.get(dtype, 0) if zero is None else zero
    low, high = limit[0] if low is None else low, limit[1] if high is None else high
    return integer(*shape, low=low, high=high, dtype=dtype).replace(scale=scale, zero=zero, axis=axis)


def const(values, dtype=None):
    array = np.asarray(values)
    dtype = dtype or {"f": "float32", "i": "int32", "b": "bool"}.get(array.dtype.kind, array.dtype.name)
    return Tensor(array.shape, dtype, values=array, role="constant")


def tensor_type(dtype, scale=None, zero=0, shape=()):
    """The type of a result. Its shape is left stale on purpose, since both sides must infer it."""
    return Tensor(shape, dtype, scale, zero)


class Op:
    """The outputs have the type of input `like` unless `out` is given. Lists and numbers become constants."""

    def __init__(self, name, /, *inputs, out=None, like=0, count=1, intermediates=(), custom=None, **options):
        self.name = name
        self.inputs = [x if x is None or isinstance(x, Tensor | Op | Result) else const(x) for x in inputs]
        if out is None:
            out = [get_declared_type(self.inputs[like]).replace(shape=(), edit=None) for _ in range(count)]
        self.out = [x.replace(role="result") for x in (out if isinstance(out, list) else [out])]
        self.intermediates, self.custom, self.options = intermediates, custom, options

    def __getitem__(self, index):
        return Result(self, range(len(self.out))[index])


@dataclasses.dataclass(frozen=True)
class Result:
    op: Op
    index: int


def get_declared_type(node):
    if isinstance(node, Op):
        return node.out[0]
    return node.op.out[node.index] if isinstance(node, Result) else node


class Subgraph:
    """`body` takes one node for each of `parameters`, and returns its roots."""

    def __init__(self, parameters, body):
        self.parameters = [get_declared_type(x).replace(role="result") for x in parameters]
        roots = body(*self.parameters)
        self.roots = roots if isinstance(roots, list) else [roots]


class Case:
    """`roots` are the outputs and side-effect ops, in execution order. Quantized outputs may differ by `steps`.

    `reference` replaces a missing CPU kernel: a NumPy function, or another case with the same inputs.
    `typical` is the magnitude of the summed terms, for float results that may cancel to zero.
    `tolerance` overrides the precision's default; 0 requires exact equality.
    """

    def __init__(
        self, *roots, reference=None, runs=2, steps=1, name=None, kernels=REFERENCE, typical=0.0, tolerance=None
    ):
        self.roots, self.reference, self.runs, self.steps, self.name = roots, reference, runs, steps, name
        self.kernels, self.typical, self.tolerance = kernels, typical, tolerance

    def list_ops(self):
        """Returns every op, including those of subgraphs."""
        found, pending = {}, list(self.roots)
        while pending:
            node = pending.pop()
            node = node.op if isinstance(node, Result) else node
            if isinstance(node, Op) and id(node) not in found:
                found[id(node)] = node
                pending += [*node.inputs, *node.options.values()]
            elif isinstance(node, Subgraph | list):
                pending += node.roots if isinstance(node, Subgraph) else node
        return list(found.values())

    def create_rng(self, purpose):
        return np.random.default_rng(zlib.crc32(f"{self.name} {purpose}".encode()))


def to_camel_case(name):
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def pack_model(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class ModelWriter:
    """Writes independent cases into one model. `case_io` holds each case's input specs and output count."""

    def __init__(self, cases):
        self.model = schema.ModelT()
        self.model.version = 3
        self.model.buffers = [schema.BufferT()]
        self.model.operatorCodes, self.model.subgraphs = [], []
        self.case_io = []
        main = GraphWriter(self)
        for case in cases:
            self.rng = case.create_rng("constants")
            main.written, inputs, outputs = {}, len(main.inputs), len(main.graph.outputs)
            main.add_roots(case.roots)
            self.case_io.append((main.inputs[inputs:], len(main.graph.outputs) - outputs))

    def add_operator_code(self, name):
        builtin = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code = schema.OperatorCodeT()
        code.builtinCode, code.deprecatedBuiltinCode = builtin, min(builtin, 127)
        code.customCode = name if builtin == schema.BuiltinOperator.CUSTOM else None
        code.version = 2 if name == "BROADCAST_TO" else 1  # The CPU does not register version 1.
        self.model.operatorCodes.append(code)
        return len(self.model.operatorCodes) - 1

    def add_subgraph(self, subgraph):
        writer = GraphWriter(self)
        writer.graph.inputs = [writer.add(parameter) for parameter in subgraph.parameters]
        writer.add_roots(subgraph.roots)
        return writer.index

    def serialize(self):
        return pack_model(self.model)


class GraphWriter:
    def __init__(self, owner):
        self.owner, self.written, self.inputs = owner, {}, []
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.inputs, self.graph.outputs, self.graph.operators = [], [], [], []
        self.index = len(owner.model.subgraphs)
        owner.model.subgraphs.append(self.graph)

    def add_roots(self, roots):
        for root in roots:
            self.graph.outputs += self.add_op(root) if isinstance(root, Op) else [self.add(root)]

    def add(self, node):
        if node is None:
            return -1
        if not isinstance(node, Tensor):
            return self.add_op(node)[0] if isinstance(node, Op) else self.add_op(node.op)[node.index]
        if node not in self.written:
            self.written[node] = self.add_tensor(node)
        return self.written[node]

    def add_tensor(self, spec):
        tensor = schema.TensorT()
        tensor.shape, tensor.type = list(spec.shape), getattr(schema.TensorType, spec.dtype.upper())
        tensor.isVariable = spec.role == "variable"
        if spec.scale is not None or spec.blocks:
            tensor.quantization = self.build_quantization(spec)
        if spec.role == "constant":
            array = spec.generate_values(self.owner.rng)
            array = spec.edit(tensor, array) if spec.edit else array
            if spec.dtype == "int4":
                nibbles = np.append(array.ravel(), np.int8(0)).view("uint8") & 15
                array = nibbles[:-1:2] | nibbles[1::2] << 4
            buffer = schema.BufferT()
            buffer.data = np.frombuffer(array.tobytes(), "uint8")
            tensor.buffer = len(self.owner.model.buffers)
            self.owner.model.buffers.append(buffer)
        index = len(self.graph.tensors)
        tensor.name = f"t{index}"
        self.graph.tensors.append(tensor)
        if spec.role == "input":
            self.inputs.append(spec)
            self.graph.inputs.append(index)
        return index

    def build_quantization(self, spec):
        table = schema.QuantizationParametersT()
        if spec.blocks:
            table.detailsType = schema.QuantizationDetails.BlockwiseQuantization
            table.details = schema.BlockwiseQuantizationT()
            table.details.scales, table.details.zeroPoints = self.add(spec.blocks[0]), -1
            table.details.blockSize = spec.blocks[1]
            return table
        table.scale = np.atleast_1d(spec.scale).astype("float32")
        table.zeroPoint = np.broadcast_to(spec.zero, table.scale.shape).astype("int64")
        table.quantizedDimension = spec.axis
        return table

    def add_op(self, op):
        if op not in self.written:
            table = schema.OperatorT()
            table.inputs = [self.add(x) for x in op.inputs]
            table.outputs = self.written[op] = [self.add(x) for x in op.out]
            table.intermediates = [self.add(x.replace(role="result")) for x in op.intermediates]
            table.opcodeIndex = self.owner.add_operator_code(op.name)
            if op.custom is not None:
                raw = flexbuffers.Dumps(op.custom) if isinstance(op.custom, dict) else np.int32(op.custom).tobytes()
                table.customOptions = np.frombuffer(bytes(raw), "uint8")
            self.set_options(table, op)
            self.graph.operators.append(table)
        return self.written[op]

    def set_options(self, table, op):
        aliases = [key for key, ops in OPTION_TABLES.items() if op.name in ops.split()]
        table_name = (aliases[0] if aliases else op.name).replace("_", "").lower() + "options"
        for union, field in ((schema.BuiltinOptions, "builtinOptions"), (schema.BuiltinOptions2, "builtinOptions2")):
            for name, code in vars(union).items():
                if name.lower() == table_name:
                    options = getattr(schema, name + "T")()
                    for key, value in op.options.items():
                        assert hasattr(options, to_camel_case(key)), f"{name} has no {key}"
                        setattr(options, to_camel_case(key), self.convert_option_value(value))
                    setattr(table, field + "Type", code)
                    setattr(table, field, options)
                    return
        assert not op.options, f"{op.name} has no options"

    def convert_option_value(self, value):
        if isinstance(value, list):
            return [self.convert_option_value(item) for item in value]
        return self.owner.add_subgraph(value) if isinstance(value, Subgraph) else value


def serialize_ops(*roots):
    return ModelWriter([Case(*roots)]).serialize()
