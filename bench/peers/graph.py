"""A float .tflite model as a plain function over any array library (see frameworks.py)."""

import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench.models.cases import Array
from bench.models.tflite_schema import schema, unpack_model
from bench.peers.frameworks import Pair, Step

OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
DTYPES = {0: np.float32, 1: np.float16, 2: np.int32, 4: np.int64}
BINARY_OPS: dict[str, Step] = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "DIV": operator.truediv,
    "SQUARED_DIFFERENCE": lambda a, b: (a - b) * (a - b),
}
UNARY_OPS = {"LOGISTIC", "TANH", "RSQRT", "GELU", "SOFTMAX", "HARD_SWISH", "RELU", "RELU6"}
FUSED_ACTIVATIONS = {1: "RELU", 3: "RELU6", 4: "TANH"}


def compute_same_padding(x_shape: list[int], out_shape: list[int], window: Sequence[int], stride: Pair) -> list[Pair]:
    totals = [max((out_shape[1 + i] - 1) * stride[i] + window[i] - x_shape[1 + i], 0) for i in (0, 1)]
    return [(t // 2, t - t // 2) for t in totals]


class Graph:
    def __init__(self, path: Path) -> None:
        model = unpack_model(path)
        main_graph = model.subgraphs[0]
        self.shapes = [[] if t.shape is None else [int(d) for d in t.shape] for t in main_graph.tensors]
        self.inputs, self.outputs = [int(i) for i in main_graph.inputs], [int(i) for i in main_graph.outputs]
        self.constants: dict[int, Array] = {}
        self.ops: list[tuple[str, Any, list[int], int]] = []
        for i, t in enumerate(main_graph.tensors):
            data = model.buffers[t.buffer].data
            if data is not None and len(data):
                self.constants[i] = np.frombuffer(bytes(data), DTYPES[t.type]).reshape(self.shapes[i])
        for op in main_graph.operators:
            code = model.operatorCodes[op.opcodeIndex]
            opcode = max(code.builtinCode, code.deprecatedBuiltinCode)
            name = code.customCode.decode() if code.customCode else OP_NAMES[opcode]
            input_ids, output_id = [int(i) for i in op.inputs if i >= 0], int(op.outputs[0])
            if name == "TRANSPOSE_CONV":  # To the custom op's order: input, weights, bias.
                input_ids = [input_ids[2], input_ids[1], input_ids[3]]
            if name == "DEQUANTIZE":
                self.constants[output_id] = self.constants[input_ids[0]].astype(np.float32)
            else:
                self.ops.append((name, op.builtinOptions, input_ids, output_id))

    def build_function(self, framework: Any) -> Step:
        """Returns f(*inputs) -> outputs, with every constant already on the device."""
        steps = []
        values: dict[int, Any] = {}
        for name, options, input_ids, output_id in self.ops:
            step, operands = self._lower_op(framework, name, options, input_ids, self.shapes[output_id])
            values |= {i: framework.upload_array(self.constants[i]) for i in operands if i in self.constants}
            steps.append((step, operands, output_id))
            if fused := FUSED_ACTIVATIONS.get(getattr(options, "fusedActivationFunction", 0)):
                steps.append((framework.unary[fused], [output_id], output_id))
        inputs, outputs = self.inputs, self.outputs

        def run_graph(*args: Any) -> list[Any]:
            env = values | dict(zip(inputs, args, strict=True))
            for step, operands, output_id in steps:
                env[output_id] = step(*[env[i] for i in operands])
            return [env[i] for i in outputs]

        return run_graph

    def _lower_op(
        self, framework: Any, name: str, options: Any, input_ids: list[int], shape: list[int]
    ) -> tuple[Step, list[int]]:
        x_shape = self.shapes[input_ids[0]]

        def get_constant(k: int) -> Array:
            return self.constants[input_ids[k]]

        if name in BINARY_OPS:
            return BINARY_OPS[name], input_ids
        if name == "SQUARE":
            return lambda x: x * x, input_ids
        if name in UNARY_OPS:
            return framework.unary[name], input_ids
        if name in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            assert (options.dilationHFactor, options.dilationWFactor) == (1, 1)
            depthwise, stride = name != "CONV_2D", (options.strideH, options.strideW)
            ohwi = get_constant(1).transpose(3, 1, 2, 0) if depthwise else get_constant(1)
            pads = compute_same_padding(x_shape, shape, ohwi.shape[1:3], stride)
            return framework.make_conv(ohwi, get_constant(2), stride, pads, x_shape[3] // ohwi.shape[3]), input_ids[:1]
        if name in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
            window, stride = (options.filterHeight, options.filterWidth), (options.strideH, options.strideW)
            pads = compute_same_padding(x_shape, shape, window, stride)
            assert name == "MAX_POOL_2D" or pads == [(0, 0), (0, 0)]
            return framework.make_pool(name == "MAX_POOL_2D", window, stride, pads), input_ids[:1]
        if name in ("TRANSPOSE_CONV", "Convolution2DTransposeBias"):  # window == stride: a matmul and a pixel shuffle
            co, kh, kw, ci = get_constant(1).shape
            assert shape[1:3] == [x_shape[1] * kh, x_shape[2] * kw]
            w, b = (
                framework.upload_array(get_constant(1).transpose(3, 1, 2, 0).reshape(ci, -1)),
                framework.upload_array(get_constant(2)),
            )
            blocks = [*x_shape[:3], kh, kw, co]
            return (
                lambda x: framework.transpose((x @ w).reshape(blocks), (0, 1, 3, 2, 4, 5)).reshape(shape) + b,
                input_ids[:1],
            )
        if name == "FULLY_CONNECTED":
            linear, input_channels = (
                framework.make_linear(get_constant(1), get_constant(2) if len(input_ids) > 2 else None),
                get_constant(1).shape[1],
            )
            return lambda x: linear(x.reshape(-1, input_channels)).reshape(shape), input_ids[:1]
        if name == "BATCH_MATMUL":
            adj_x, adj_y = bool(options.adjX), bool(options.adjY)
            return lambda a, b: (a.mT if adj_x else a) @ (b.mT if adj_y else b), input_ids
        if name == "PRELU":
            return lambda x, alpha: framework.where(x > 0, x, x * alpha), input_ids
        if name in ("RESHAPE", "SQUEEZE", "EXPAND_DIMS"):
            return lambda x: x.reshape(shape), input_ids[:1]
        if name == "CONCATENATION":
            axis = int(options.axis)
            return lambda *xs: framework.concat(xs, axis), input_ids
        if name == "RESIZE_BILINEAR":
            assert options.halfPixelCenters and not options.alignCorners
            return lambda x: framework.resize(x, shape, "bilinear"), input_ids[:1]
        if name == "RESIZE_NEAREST_NEIGHBOR":
            assert not options.alignCorners and shape[1] % x_shape[1] == 0 and shape[2] % x_shape[2] == 0
            return lambda x: framework.resize(x, shape, "nearest"), input_ids[:1]
        if name == "GATHER":
            assert options.axis == 0
            return lambda table, index: table[index], input_ids
        parameter = get_constant(1).tolist()
        if name == "PAD":
            return lambda x: framework.pad(x, parameter), input_ids[:1]
        if name == "TRANSPOSE":
            return lambda x: framework.transpose(x, parameter), input_ids[:1]
        if name == "STRIDED_SLICE":
            assert not (options.ellipsisMask or options.newAxisMask) and (get_constant(3) == 1).all()
            starts = [0 if options.beginMask >> i & 1 else start for i, start in enumerate(parameter)]
            ends = [None if options.endMask >> i & 1 else end for i, end in enumerate(get_constant(2).tolist())]
            index = tuple(s if options.shrinkAxisMask >> i & 1 else slice(s, ends[i]) for i, s in enumerate(starts))
            return lambda x: x[index], input_ids[:1]
        if name == "MEAN":
            axes = tuple(np.ravel(parameter).tolist())
            return lambda x: x.mean(axes).reshape(shape), input_ids[:1]
        raise NotImplementedError(name)
