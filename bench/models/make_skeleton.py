"""Turns the TensorFlow converter's float32 output into skeletons/NAME.tflite (see inflate.py)."""

import argparse
import copy
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from bench.models.cases import Array
from bench.models.inflate import SKELETON_DIRECTORY, generate_weights
from bench.models.tflite_schema import pack_model, schema, unpack_model

OPS = schema.BuiltinOperator
# Calibration uses noise at several resolutions, so that the statistics also hold for natural images.
NOISE_RESOLUTIONS = (224, 112, 56, 28, 14, 7, 4, 2)
# A constant ADD operand with more elements, such as a position embedding, is replaced by scales, like weights.
MAX_STORED_ADDEND_SIZE = 100_000


def run_op(model: Any, op: Any, values: dict[int, Array]) -> Array:
    """Runs `op` on each calibration sample of its inputs in `values`."""
    main_graph, ids = model.subgraphs[0], [int(i) for i in (*op.inputs, *op.outputs) if i >= 0]
    single_op_model, graph, op = copy.copy(model), schema.SubGraphT(), copy.copy(op)
    graph.tensors = [copy.copy(main_graph.tensors[i]) for i in ids]
    single_op_model.buffers = [schema.BufferT()] + [model.buffers[t.buffer] for t in graph.tensors]
    for k, tensor in enumerate(graph.tensors):
        tensor.buffer = k + 1
    op.inputs, op.outputs = [ids.index(i) if i >= 0 else -1 for i in op.inputs], [len(ids) - 1]
    graph.operators, graph.inputs, graph.outputs = [op], [ids.index(i) for i in ids[:-1] if i in values], op.outputs
    (
        single_op_model.subgraphs,
        single_op_model.metadata,
        single_op_model.signatureDefs,
        single_op_model.metadataBuffer,
    ) = [graph], None, None, None
    interpreter = Interpreter(model_content=pack_model(single_op_model))
    interpreter.allocate_tensors()
    results = []
    for sample in range(len(NOISE_RESOLUTIONS)):
        for k in graph.inputs:
            interpreter.set_tensor(k, values[ids[k]][sample])
        interpreter.invoke()
        results.append(interpreter.get_tensor(op.outputs[0]))
    return np.stack(results)


def generate_samples(tensor: Any, rng: np.random.Generator) -> Array:
    if tensor.type == schema.TensorType.INT32:
        return rng.integers(0, 2000, (len(NOISE_RESOLUTIONS), *tensor.shape), np.int32)
    _, height, width, channels = map(int, tensor.shape)

    def generate_plane(resolution: int) -> Array:
        noise = Image.fromarray(rng.random((resolution, resolution), np.float32))
        return np.asarray(noise.resize((width, height), Image.Resampling.BILINEAR))

    return np.stack(
        [np.dstack([generate_plane(resolution) for _ in range(channels)])[None] for resolution in NOISE_RESOLUTIONS]
    )


def make_skeleton(path: Path) -> None:
    model = unpack_model(path)
    main_graph, rng, scales = model.subgraphs[0], np.random.default_rng(0), {}
    values = {int(index): generate_samples(main_graph.tensors[index], rng) for index in main_graph.inputs}
    use_counts = Counter(main_graph.tensors[i].buffer for op in main_graph.operators for i in op.inputs if i >= 0)

    def set_constant(index: int, array: Array) -> None:
        model.buffers[main_graph.tensors[index].buffer].data = (
            np.ascontiguousarray(array, np.float32).ravel().view(np.uint8)
        )

    for op in main_graph.operators:
        code = model.operatorCodes[op.opcodeIndex].builtinCode
        if code in (OPS.CONV_2D, OPS.DEPTHWISE_CONV_2D, OPS.TRANSPOSE_CONV, OPS.FULLY_CONNECTED, OPS.GATHER):
            index = int(op.inputs[0 if code == OPS.GATHER else 1])
            shape = tuple(main_graph.tensors[index].shape)
            channels = shape[3 if code == OPS.DEPTHWISE_CONV_2D else 0]
            scale = np.full(channels, (3 if code == OPS.GATHER else 3 * channels / np.prod(shape)) ** 0.5, np.float32)
            if code in (OPS.CONV_2D, OPS.DEPTHWISE_CONV_2D) and main_graph.tensors[op.outputs[0]].shape[1] > 1:
                set_constant(index, generate_weights(index, shape, scale))
                set_constant(op.inputs[2], np.zeros(channels))
                linear = copy.deepcopy(op)
                linear.builtinOptions.fusedActivationFunction = 0
                y = run_op(model, linear, values).reshape(-1, channels)
                gain = (rng.uniform(0.5, 1, channels) / np.maximum(y.std(0), 0.2 * y.std())).astype(np.float32)
                # Convolutions without a bias share one tensor of zeros.
                if use_counts[main_graph.tensors[op.inputs[2]].buffer] == 1:
                    set_constant(op.inputs[2], rng.normal(0.5, 0.3, channels) - y.mean(0) * gain)
                scale *= gain
            set_constant(index, generate_weights(index, shape, scale))
            scales[index] = scale
        elif code == OPS.ADD and (index := int(op.inputs[1])) not in values:
            shape = tuple(main_graph.tensors[index].shape)
            if np.prod(shape) > MAX_STORED_ADDEND_SIZE:
                scales[index] = np.ones(shape[-1], np.float32)
                set_constant(index, generate_weights(index, shape, scales[index]))
        values[int(op.outputs[0])] = run_op(model, op, values)
    for index, scale in scales.items():
        set_constant(index, scale)
    (SKELETON_DIRECTORY / path.name).write_bytes(pack_model(model))
    y = values[int(main_graph.outputs[0])]
    print(path.stem, "output std", y.std(), "std across samples", y.std(0).mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    for model_path in parser.parse_args().models:
        make_skeleton(model_path)
