"""A subgraph of a model on a device: the implementation that `Interpreter`, `SignatureRunner` and `Function` share."""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tflare import _native
from tflare._options import Option, format_options

Array = NDArray[Any]
Details = dict[str, Any]
Source = str | os.PathLike[str] | bytes | bytearray | memoryview

# The dtypes that LiteRT reports for tensor types that NumPy lacks.
_SUBSTITUTE_DTYPES = {
    "string": np.bytes_,
    "resource": np.object_,
    "variant": np.object_,
    "int4": np.int8,
    "int2": np.int8,
}


class Device(NamedTuple):
    backend: str
    number: int
    name: str
    is_gpu: bool


def warn_if_no_gpu(device: Device, options: Mapping[str, Option], stacklevel: int) -> None:
    """Warns if the automatically selected device is a CPU. `stacklevel` is relative to the caller."""
    if not device.is_gpu and options.get("backend") in (None, "auto"):
        warnings.warn(f"tflare found no GPU, and runs on the CPU through {device.backend}", stacklevel=stacklevel + 1)


def _get_numpy_type(name: str) -> type:
    return _SUBSTITUTE_DTYPES.get(name) or np.sctypeDict.get(name, np.void)


def _create_views(tensors: list[tuple[NDArray[np.uint8], str, list[int]]]) -> list[Array]:
    if any(dtype == "int4" for _, dtype, _ in tensors):
        raise RuntimeError("NumPy has no type for this model's int4 inputs or outputs")
    return [data.view(dtype).reshape(shape) for data, dtype, shape in tensors]


def _is_convertible_builtin(value: object, array: Array, dtype: np.dtype[Any]) -> bool:
    """Whether `value` is a Python number or sequence that `dtype` can represent. `array` is `np.asarray(value)`."""
    if not isinstance(value, int | float | list | tuple) or array.dtype.kind not in "iuf":
        return False
    return dtype.kind == "f" or (array.dtype.kind != "f" and np.array_equal(array.astype(dtype), array))


def _get_sparsity_details(sparsity: Details) -> Details:
    if not sparsity:
        return {}
    levels = [
        {"format": 0, "dense_size": size}
        if dense
        else {"format": 1, "array_segments": np.array(segments, np.int32), "array_indices": np.array(indices, np.int32)}
        for dense, size, segments, indices in sparsity["levels"]
    ]
    return {key: np.array(sparsity[key], np.int32) for key in ("traversal_order", "block_map")} | {
        "dim_metadata": levels
    }


def get_tensor_details(model: _native.Model, subgraph: int, index: int, shape: Sequence[int] | None = None) -> Details:
    """Returns a detail dict in LiteRT's format. `shape` defaults to the one that the file declares."""
    tensor = model.get_tensor(subgraph, index)
    shape = tensor["shape"] if shape is None else shape
    scales, zero_points = tensor["scales"], tensor["zero_points"]
    return {
        "name": tensor["name"],
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(tensor["shape_signature"] or shape, np.int32),
        "dtype": _get_numpy_type(tensor["type"]),
        "quantization": (scales[0], zero_points[0]) if len(scales) == 1 and zero_points else (0.0, 0),
        "quantization_parameters": {
            "scales": np.array(scales, np.float32),
            "zero_points": np.array(zero_points if scales else [], np.int32),
            "quantized_dimension": tensor["axis"] if scales else 0,
            "block_size": tensor["block_size"],
        },
        "sparsity_parameters": _get_sparsity_details(tensor["sparsity"]),
    }


class Graph:
    """`call` and `reset` acquire `lock`, which all graphs of a model share. Callers hold it to resize, prepare or run.

    A position is an index into `input_indices` or `output_indices`; an index is a tensor index.
    """

    def __init__(self, model: _native.Model, runner: _native.Runner, subgraph: int, lock: threading.Lock) -> None:
        self.model, self.runner, self.subgraph, self.lock = model, runner, subgraph, lock
        self.input_indices, self.output_indices = model.get_input_indices(subgraph), model.get_output_indices(subgraph)
        declared = [get_tensor_details(model, subgraph, index) for index in self.input_indices]
        self.input_names: list[str] = [details["name"] for details in declared]
        self.input_dtypes = [np.dtype(details["dtype"]) for details in declared]
        self._dtype_names = [dtype.name for dtype in self.input_dtypes]
        self.input_shapes: list[tuple[int, ...]] = [tuple(details["shape"].tolist()) for details in declared]
        self.shape_signatures: list[list[int]] = [details["shape_signature"].tolist() for details in declared]
        # Views of pinned memory, for the current shapes if `is_prepared`.
        self.is_prepared = False
        self.inputs: list[Array] = []
        self.outputs: list[Array] = []
        # The application's live views, by tensor index and id.
        self._exported_views: dict[int, weakref.WeakValueDictionary[int, Array]] = defaultdict(
            weakref.WeakValueDictionary
        )
        self._has_retained_memory = False

    @classmethod
    def open(cls, source: Source, options: Mapping[str, Option], tied_state: Mapping[str, str] | None = None) -> Graph:
        """Opens the main graph of the model whose path or contents is `source`."""
        if isinstance(source, str | os.PathLike):
            model = _native.Model.from_path(os.fsencode(source))
        else:
            model = _native.Model.from_contents(memoryview(source))
        if tied_state:
            model = model.tie_state(list(tied_state.items()))
        runner = _native.create_runner(model, format_options(options))
        graph = cls(model, runner, 0, threading.Lock())
        warn_if_no_gpu(graph.get_device(), options, stacklevel=3)
        return graph

    def get_device(self) -> Device:
        return Device(*self.runner.get_device())

    def open_signature(self, key: str) -> Graph:
        runner = self.runner.open_signature(key)
        return Graph(self.model, runner, self.model.get_signatures()[key][0], self.lock)

    def get_details(self, index: int) -> Details:
        shape = None
        if index in self.input_indices:
            shape = self.input_shapes[self.input_indices.index(index)]
        elif index in self.output_indices and self.outputs:
            shape = self.outputs[self.output_indices.index(index)].shape
        return get_tensor_details(self.model, self.subgraph, index, shape)

    def matches_shape_signature(self, position: int, shape: tuple[int, ...]) -> bool:
        shape_signature = self.shape_signatures[position]
        return len(shape) == len(shape_signature) and all(
            a in (-1, s) for a, s in zip(shape_signature, shape, strict=True)
        )

    def require_shape_signature(self, position: int, shape: tuple[int, ...]) -> None:
        if shape == self.input_shapes[position] or self.matches_shape_signature(position, shape):
            return
        shape_signature = self.shape_signatures[position]
        hint = (
            "; `resizable=True` or `strict=False` permits other extents" if len(shape) == len(shape_signature) else ""
        )
        raise ValueError(
            f"input '{self.input_names[position]}' takes the shape {shape_signature}, not {list(shape)}{hint}"
        )

    def resize_all(self, shapes: list[tuple[int, ...]], strict: bool) -> None:
        """Validates every shape first, because a resize resets the variable tensors."""
        if shapes == self.input_shapes:
            return
        for position, shape in enumerate(shapes if strict else []):
            self.require_shape_signature(position, shape)
        for position, shape in enumerate(shapes):
            self.resize(position, shape)

    def resize(self, position: int, shape: tuple[int, ...], strict: bool = False) -> None:
        """If `strict`, only dynamic dimensions may change."""
        if strict:
            self.require_shape_signature(position, shape)
        if shape == self.input_shapes[position]:
            return
        self.runner.resize(position, shape)
        self.input_shapes[position], self.is_prepared = shape, False

    def prepare(self) -> None:
        if self.is_prepared:
            return
        # The runner preserves the inputs in its own memory, but does not know about retained memory.
        input_values = [array.copy() for array in self.inputs] if self._has_retained_memory else []
        self.runner.prepare()
        inputs, outputs = _create_views(self.runner.get_inputs()), _create_views(self.runner.get_outputs())
        # Each set of shapes has its own pinned memory. A tensor that the application has a view of keeps its memory
        # while its own shape is unchanged, and runs copy from or to that.
        self._has_retained_memory = False
        for indices, current, previous in (
            (self.input_indices, inputs, self.inputs),
            (self.output_indices, outputs, self.outputs),
        ):
            for position, array in enumerate(previous):
                views = list(self._exported_views[indices[position]].values())
                if views and array.shape == current[position].shape:
                    current[position], self._has_retained_memory = array, True
                    continue
                self._exported_views[indices[position]].clear()
                for view in views:
                    view.flags.writeable = False
        for array, value in zip(inputs, input_values, strict=False):
            if array.shape == value.shape:
                array[...] = value
        self.inputs, self.outputs, self.is_prepared = inputs, outputs, True

    def get_tensor(self, index: int) -> Array:
        """Returns the array of an input or output, without a copy."""
        if index not in self.input_indices and index not in self.output_indices:
            raise ValueError(f"tensor {index} is not an input or an output")
        if not self.is_prepared:
            raise ValueError("call allocate_tensors() first")
        if index in self.input_indices:
            return self.inputs[self.input_indices.index(index)]
        return self.outputs[self.output_indices.index(index)]

    def export_view(self, index: int) -> Array:
        """Returns a view of an input or output that stays connected to it until its shape changes."""
        tensor = self.get_tensor(index)
        # NumPy makes an array over a memoryview the base of its slices, so `view` lives as long as they do.
        view = np.asarray(tensor.data)
        self._exported_views[index][id(view)] = view
        return view

    def run(self) -> None:
        """Runs from `inputs` to `outputs`."""
        if self._has_retained_memory:
            self.runner.run_on_buffers(self.inputs, self.outputs)
        else:
            self.runner.run()

    def require_dtype(self, position: int, dtype: str) -> None:
        """`dtype` is a name, so either byte order matches."""
        if dtype != self._dtype_names[position]:
            raise ValueError(f"input '{self.input_names[position]}' takes {self.input_dtypes[position]}, not {dtype}")

    def call(self, values: Sequence[Any], strict: bool, update_tensors: bool = False) -> list[Array]:
        """Resizes to `values`, runs the graph, and returns new arrays.

        If `update_tensors`, `inputs` and `outputs` hold this run's values afterwards. Otherwise they are undefined.
        """
        arrays = [np.asarray(value, order="C") for value in values]
        for position, array in enumerate(arrays):
            if array.dtype != self.input_dtypes[position]:
                if not _is_convertible_builtin(values[position], array, self.input_dtypes[position]):
                    self.require_dtype(position, array.dtype.name)
                arrays[position] = array.astype(self.input_dtypes[position])
        with self.lock:
            self.resize_all([array.shape for array in arrays], strict)
            self.prepare()
            if update_tensors:
                for tensor, array in zip(self.inputs, arrays, strict=True):
                    tensor[...] = array
                self.run()
                return [output.copy() for output in self.outputs]
            results = [np.empty_like(output) for output in self.outputs]
            self.runner.run_on_buffers(arrays, results)
        return results

    def reset(self) -> None:
        with self.lock:
            self.runner.reset()
