"""Calls on the CUDA tensors of PyTorch or CuPy, through DLPack. Only the caller imports either library."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tflare._graph import Array, Graph

_DLPACK_CUDA = 2
# Tells `__dlpack__` that the caller synchronizes the streams.
_NO_STREAM = -1


class _TorchAdapter:
    def __init__(self, torch: Any) -> None:
        self._torch, self.tensor_type = torch, torch.Tensor
        # Cached, because `dtype.name` takes microseconds.
        self._get_torch_dtype = functools.cache(lambda dtype: getattr(torch, dtype.name))
        # `torch.accelerator.current_stream` is several times faster than `torch.cuda`'s.
        self._get_current_stream = getattr(torch, "accelerator", torch.cuda).current_stream

    def get_dtype_name(self, tensor: Any) -> str:
        return str(tensor.dtype).removeprefix("torch.")

    def make_contiguous(self, tensor: Any) -> Any:
        return (tensor.detach() if tensor.requires_grad else tensor).resolve_neg().contiguous()

    def allocate_like(self, template: Array, device_tensor: Any) -> Any:
        return device_tensor.new_empty(*template.shape or [()], dtype=self._get_torch_dtype(template.dtype))

    def synchronize(self, tensor: Any) -> None:
        self._get_current_stream(tensor.get_device()).synchronize()

    def to_dlpack(self, tensor: Any) -> Any:
        """`tensor.__dlpack__` spends microseconds on checks that a contiguous tensor always passes."""
        return self._torch.to_dlpack(tensor)


class _CuPyAdapter:
    def __init__(self, cupy: Any) -> None:
        self._cupy, self.tensor_type = cupy, cupy.ndarray

    def get_dtype_name(self, tensor: Any) -> str:
        return str(tensor.dtype)

    def make_contiguous(self, tensor: Any) -> Any:
        with tensor.device:
            return self._cupy.asarray(tensor, order="C")

    def allocate_like(self, template: Array, device_tensor: Any) -> Any:
        with device_tensor.device:
            return self._cupy.empty(template.shape, template.dtype)

    def synchronize(self, tensor: Any) -> None:
        with tensor.device:
            self._cupy.cuda.get_current_stream().synchronize()

    def to_dlpack(self, tensor: Any) -> Any:
        return tensor.__dlpack__(stream=_NO_STREAM)


def is_cuda_tensor(value: Any) -> bool:
    """Whether `value` is in CUDA device memory."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return False
    # PyTorch's `is_cuda` is much faster than `__dlpack_device__`.
    return bool(getattr(value, "is_cuda", False) or value.__dlpack_device__()[0] == _DLPACK_CUDA)


@functools.cache
def _find_library(tensor_type: type) -> _TorchAdapter | _CuPyAdapter | None:
    for name, adapter_class in (("torch", _TorchAdapter), ("cupy", _CuPyAdapter)):
        if name in sys.modules and issubclass(tensor_type, (library := adapter_class(sys.modules[name])).tensor_type):
            return library
    return None


def _require_library(values: Sequence[Any]) -> _TorchAdapter | _CuPyAdapter:
    tensor_type: type = type(values[0])
    library = _find_library(tensor_type)
    if library is None or not all(isinstance(value, library.tensor_type) and is_cuda_tensor(value) for value in values):
        raise ValueError("if one input is on the GPU, all must be CUDA tensors of PyTorch, or all of CuPy")
    return library


def call_graph(graph: Graph, values: Sequence[Any], strict: bool) -> list[Any]:
    """Like `Graph.call`. The tensors' library allocates the results, so that it manages their lifetime."""
    library = _require_library(values)
    backend = graph.get_device().backend
    if backend != "cuda":
        raise ValueError(f"CUDA tensors need the cuda back end, but the model runs on {backend}")
    inputs = [library.make_contiguous(value) for value in values]
    for position, tensor in enumerate(inputs):
        graph.require_dtype(position, library.get_dtype_name(tensor))
    with graph.lock:
        graph.resize_all([tuple(tensor.shape) for tensor in inputs], strict)
        graph.prepare()
        results = [library.allocate_like(output, inputs[0]) for output in graph.outputs]
        # Work in the stream may still be writing the inputs, or using memory that was reallocated for the results.
        library.synchronize(inputs[0])
        graph.runner.run_on_cuda_arrays(list(map(library.to_dlpack, inputs)), list(map(library.to_dlpack, results)))
    return results
