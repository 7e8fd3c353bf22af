"""Builds stacks of square matrix multiplications, whose size is almost all weights."""

import numpy as np

from bench.models.tflite_schema import pack_model, schema


def build_layer_stack(layer_count: int, width: int, kind: str = "float32") -> bytes:
    """`kind` is "float32" or "uint8" for FULLY_CONNECTED layers, or "matmul" for float32 BATCH_MATMUL layers."""

    def make_tensor(shape: list[int], buffer_index: int) -> object:
        if kind != "uint8":
            return schema.TensorT(shape=shape, type=schema.TensorType.FLOAT32, buffer=buffer_index)
        quantization = schema.QuantizationParametersT(scale=[1 / 4096 if buffer_index else 1.0], zeroPoint=[128])
        return schema.TensorT(shape=shape, type=schema.TensorType.UINT8, buffer=buffer_index, quantization=quantization)

    noise = np.random.default_rng(0).random((width, width), np.float32)
    weights = (noise * 256).astype(np.uint8) if kind == "uint8" else (noise - 0.5) * (12 / width) ** 0.5
    graph = schema.SubGraphT(tensors=[make_tensor([1, width], 0)], inputs=[0], outputs=[2 * layer_count], operators=[])
    buffers = [schema.BufferT()]
    no_bias = [] if kind == "matmul" else [-1]
    for i in range(layer_count):
        buffers.append(schema.BufferT(data=np.roll(weights, i).ravel().view(np.uint8)))
        graph.tensors += [make_tensor([width, width], i + 1), make_tensor([1, width], 0)]
        graph.operators.append(schema.OperatorT(inputs=[2 * i, 2 * i + 1, *no_bias], outputs=[2 * i + 2]))
    code = schema.BuiltinOperator.BATCH_MATMUL if kind == "matmul" else schema.BuiltinOperator.FULLY_CONNECTED
    codes = [schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)]
    return pack_model(schema.ModelT(version=3, operatorCodes=codes, subgraphs=[graph], buffers=buffers))
