"""LiteRT's own GPU accelerator (ML Drift on WebGPU), which needs ai-edge-litert and a Vulkan driver."""

import importlib
from pathlib import Path

import numpy as np

from bench.models.cases import Array
from bench.peers.frameworks import Prepared


def compile_model(path: Path, inputs: list[Array], expected: list[Array], precision: str) -> Prepared:
    """A launch goes from host memory to host memory. An unsupported op is an error."""
    api = importlib.import_module("ai_edge_litert.compiled_model")
    gpu_options = api.GpuOptions(enforce_f32=precision == "fp32")
    options = api.Options(hardware_accelerators=api.HardwareAccelerator.GPU, gpu_options=gpu_options)
    model = api.CompiledModel.from_file(str(path), options=options)
    input_buffers, output_buffers = model.create_input_buffers(0), model.create_output_buffers(0)
    outputs: list[Array] = []

    def launch() -> None:
        for buffer, array in zip(input_buffers, inputs, strict=True):
            buffer.write(array)
        model.run_by_index(0, input_buffers, output_buffers)
        outputs[:] = [
            buffer.read(array.size, array.dtype.type) for buffer, array in zip(output_buffers, expected, strict=True)
        ]

    launch()
    return launch, lambda: None, lambda: [np.reshape(a, b.shape) for a, b in zip(outputs, expected, strict=True)]
