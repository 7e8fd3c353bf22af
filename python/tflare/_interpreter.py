"""LiteRT's `Interpreter` API, on tflare's engine."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tflare._graph import Array, Details, Device, Graph, Source, get_tensor_details
from tflare._options import Option


class SignatureRunner:
    """Runs one signature. It takes the inputs as keyword arguments, resizes to them, and returns a dict of outputs."""

    def __init__(self, graph: Graph, key: str) -> None:
        self._graph = graph
        _, inputs, outputs = graph.model.get_signatures()[key]
        self._inputs, self._outputs = dict(sorted(inputs.items())), dict(sorted(outputs.items()))
        names_by_index = {index: name for name, index in inputs.items()}
        if not names_by_index.keys() >= set(graph.input_indices):
            raise ValueError(f"signature '{key}' does not name all of its graph's inputs")
        self._input_order = [names_by_index[index] for index in graph.input_indices]
        self._output_positions = {name: graph.output_indices.index(index) for name, index in self._outputs.items()}

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, Array]:
        if inputs.keys() != self._inputs.keys():
            raise ValueError(f"the signature takes the inputs {list(self._inputs)}, not {sorted(inputs)}")
        # The interpreter can read and rerun the main graph's tensors. Other graphs take the faster path.
        values = [inputs[name] for name in self._input_order]
        results = self._graph.call(values, strict=False, update_tensors=self._graph.subgraph == 0)
        return {name: results[position] for name, position in self._output_positions.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._graph.get_details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._graph.get_details(index) for name, index in self._outputs.items()}


class Interpreter:
    """Has the methods and detail dicts of LiteRT's `Interpreter`.

    `options` are `backend`, `device`, `precision`, `fp32_ops`, `rounding`, `storage`, `target`, `fusion`, `tuning`,
    `cache` and `cache_dir`, as for the command. LiteRT's arguments that only configure its CPU kernels are
    accepted and have no effect. Compiling and running release the GIL.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | bytearray | memoryview | None = None,
        experimental_delegates: Iterable[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: object = None,
        experimental_preserve_all_tensors: bool = False,
        **options: Option,
    ) -> None:
        sources: list[Source] = [] if model_path is None else [os.fsdecode(model_path)]
        sources += [] if model_content is None else [memoryview(model_content)]
        if len(sources) != 1:
            raise ValueError("specify exactly one of model_path or model_content")
        if experimental_preserve_all_tensors:
            raise ValueError(
                "experimental_preserve_all_tensors is unsupported: fused kernels do not store intermediate tensors"
            )
        options = {key: value for key, value in options.items() if not key.startswith("experimental_")}
        self._graph = Graph.open(sources[0], options)
        # As in LiteRT, a subgraph has one set of shapes and tensors, which the interpreter and its runners share.
        self._graphs = {0: self._graph}
        self._input_positions = {index: position for position, index in enumerate(self._graph.input_indices)}

    @property
    def device(self) -> Device:
        return self._graph.get_device()

    def allocate_tensors(self) -> None:
        """Compiles the model for the current input shapes, unless a plan for them is loaded.

        After a change of shape, variable tensors restart from their initial values.
        """
        with self._graph.lock:
            self._graph.prepare()

    def resize_tensor_input(self, input_index: int, tensor_size: Iterable[int], strict: bool = False) -> None:
        """`input_index` is a tensor index. If `strict`, only dimensions that are -1 in `shape_signature` may change."""
        shape = tuple(map(operator.index, tensor_size))
        with self._graph.lock:
            self._graph.resize(self._get_input_position(input_index), shape, strict)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        position, array = self._get_input_position(tensor_index), np.asarray(value)
        target = self._graph.get_tensor(tensor_index)
        if array.dtype != target.dtype:
            self._graph.require_dtype(position, array.dtype.name)
        if array.shape != target.shape:
            name = self._graph.input_names[position]
            raise ValueError(f"input '{name}' has the shape {list(target.shape)}, not {list(array.shape)}")
        target[...] = array

    def invoke(self) -> None:
        with self._graph.lock:
            if not self._graph.is_prepared:
                raise RuntimeError("call allocate_tensors() first")
            try:
                self._graph.run()
            except ValueError as error:  # LiteRT raises RuntimeError for an index that is out of range.
                raise RuntimeError(str(error)) from None

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """Returns a copy of an input, an output or a constant."""
        graph = self._graph
        if subgraph_index == 0 and (tensor_index in graph.output_indices or tensor_index in graph.input_indices):
            return graph.get_tensor(tensor_index).copy()
        model = graph.model
        if not 0 <= tensor_index < model.get_tensor_count(self._validate_subgraph_index(subgraph_index)):
            raise ValueError(f"the model has no tensor {tensor_index}")
        details = get_tensor_details(model, subgraph_index, tensor_index)
        data = model.get_constant_data(subgraph_index, tensor_index)
        if not data or len(data) != np.prod(details["shape"], dtype=np.int64) * np.dtype(details["dtype"]).itemsize:
            raise ValueError(
                f"tensor {tensor_index} is not an input, an output or a plain constant, so it cannot be read"
            )
        return np.frombuffer(data, details["dtype"]).reshape(details["shape"]).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """Returns a function that returns a view of an input or output in pinned memory, which runs use without a copy.

        A view may be kept. When the tensor's shape changes, it becomes a read-only array of the old shape.
        """
        return lambda: self._graph.export_view(tensor_index)

    def reset_all_variables(self) -> None:
        """As in LiteRT, resets the variable tensors of every signature, but not resource variables."""
        with self._graph.lock:
            for graph in self._graphs.values():
                graph.runner.reset_variable_tensors()

    def reset(self) -> None:
        """Resets all state to its initial values: resource variables, and the variable tensors of every signature."""
        self._graph.reset()

    def get_input_details(self) -> list[Details]:
        return [self._graph.get_details(index) for index in self._graph.input_indices]

    def get_output_details(self) -> list[Details]:
        return [self._graph.get_details(index) for index in self._graph.output_indices]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        """Inputs and outputs have their current shapes; other tensors have those that the file declares."""
        model, graph = self._graph.model, self._graphs.get(subgraph_index)
        indices = range(model.get_tensor_count(self._validate_subgraph_index(subgraph_index)))
        return [graph.get_details(i) if graph else get_tensor_details(model, subgraph_index, i) for i in indices]

    def num_subgraphs(self) -> int:
        return self._graph.model.get_subgraph_count()

    def get_signature_list(self) -> dict[str, dict[str, Any]]:
        signatures = self._graph.model.get_signatures().items()
        return {key: {"inputs": sorted(inputs), "outputs": sorted(outputs)} for key, (_, inputs, outputs) in signatures}

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """All of a model's signatures share its weights and its state."""
        keys = list(self._graph.model.get_signatures())
        if signature_key is None and len(keys) == 1:
            signature_key = keys[0]
        if signature_key is None or signature_key not in keys:
            raise ValueError(f"signature_key is {signature_key!r}, but the model's signatures are {keys}")
        subgraph = self._graph.model.get_signatures()[signature_key][0]
        if subgraph not in self._graphs:
            self._graphs[subgraph] = self._graph.open_signature(signature_key)
        return SignatureRunner(self._graphs[subgraph], signature_key)

    def _validate_subgraph_index(self, index: int) -> int:
        if not 0 <= index < self.num_subgraphs():
            raise ValueError(f"the model has no subgraph {index}")
        return index

    def _get_input_position(self, index: int) -> int:
        try:
            return self._input_positions[index]
        except KeyError:
            raise ValueError(f"tensor {index} is not an input; the inputs are {self._graph.input_indices}") from None
