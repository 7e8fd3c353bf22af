"""The order and names under which a `Function` takes its inputs and returns its outputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tflare import _cuda, _native
from tflare._graph import Graph


class Outputs(tuple[Any, ...]):
    """A model's outputs: a tuple whose elements are also accessible by name, as `outputs["boxes"]`."""

    _names: Sequence[str]

    def __new__(cls, values: Sequence[Any], names: Sequence[str] = ()) -> Outputs:
        outputs = super().__new__(cls, values)
        outputs._names = names
        return outputs

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self._names:
                raise KeyError(f"the model has no output '{key}'; its outputs are {self.keys()}")
            key = self._names.index(key)
        return super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("_names", ()):
            raise AttributeError(f"the model has no output '{name}'")
        return self[name]

    def keys(self) -> list[str]:
        """The names in order, so that `dict(outputs)` maps each to its array."""
        return list(self._names)

    def items(self) -> Iterator[tuple[str, Any]]:
        return zip(self._names, self, strict=True)


class _ValueType(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    # Python's numbers and lists convert to the input's dtype.
    is_builtin: bool


def _get_value_type(value: Any) -> _ValueType:
    if _cuda.is_cuda_tensor(value):
        return _ValueType(str(value.dtype).removeprefix("torch."), tuple(value.shape), False)
    array = np.asarray(value)
    return _ValueType(_get_dtype_name(array.dtype), array.shape, isinstance(value, int | float | list | tuple))


@functools.cache
def _get_dtype_name(dtype: np.dtype[Any]) -> str:
    """Cached, because `dtype.name` takes microseconds."""
    return dtype.name


def _has_cycle(successors: Mapping[int, set[int]]) -> bool:
    remaining = set(successors)
    while sinks := {node for node in remaining if not successors[node] & remaining}:
        remaining -= sinks
    return bool(remaining)


def _order_ports(
    tensor_indices: list[int], ports: Mapping[str, int], sort_numbered: Callable[[list[str]], list[int]]
) -> tuple[list[tuple[str | None, int]], int]:
    """Returns (signature name, position in `tensor_indices`) for each port, and the count of numbered ports.

    Numbered ports come first, by number. The others follow in the graph's order.
    """
    names = [name for name, index in ports.items() if index in tensor_indices]
    numbered = [names[i] for i in sort_numbered(names)]
    unused_positions = list(range(len(tensor_indices)))

    def assign_position(name: str) -> tuple[str | None, int]:
        # A model may return one tensor under several names, and list it once or for each name.
        positions = [position for position in unused_positions if tensor_indices[position] == ports[name]]
        if not positions:
            return name, tensor_indices.index(ports[name])
        unused_positions.remove(positions[0])
        return name, positions[0]

    ordered = [assign_position(name) for name in numbered]
    others = [assign_position(name) for name in names if name not in numbered]
    others += [(None, position) for position in unused_positions]
    return ordered + sorted(others, key=lambda port: port[1]), len(numbered)


class Signature:
    """Maps a call's arguments to the graph's inputs, and the graph's outputs to the call's result.

    A position is an index into the graph's own list of inputs or outputs.
    """

    def __init__(self, graph: Graph, key: str | None, strict: bool) -> None:
        """With no `key`, it uses the graph's first signature, if any. `strict` is as for `Graph.resize`."""
        self._graph, self._strict = graph, strict
        signatures = graph.model.get_signatures()
        candidates = (entry for name, entry in signatures.items() if key in (None, name) and entry[0] == graph.subgraph)
        _, input_ports, output_ports = next(candidates, (0, {}, {}))
        inputs, numbered_count = _order_ports(graph.input_indices, input_ports, _native.sort_numbered_inputs)
        outputs, _ = _order_ports(graph.output_indices, output_ports, _native.sort_numbered_outputs)

        self.input_positions = [position for _, position in inputs]
        self.output_positions = [position for _, position in outputs]
        self.input_names = tuple(name or graph.input_names[position] for name, position in inputs)
        self.output_names = tuple(
            name or graph.get_details(graph.output_indices[position])["name"] for name, position in outputs
        )
        self._positions_by_name = {name: position for position, name in enumerate(graph.input_names)}
        self._positions_by_name |= zip(self.input_names, self.input_positions, strict=True)
        # Without a signature, the graph's order is the exporter's.
        self._unordered_positions = self.input_positions[numbered_count:] if input_ports else []
        self._is_graph_order = self.input_positions == list(range(len(graph.input_indices)))
        self._last_unambiguous_types: dict[int, _ValueType] = {}

    def bind_inputs(self, positional: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        """Returns the values in the graph's order."""
        count = len(self._graph.input_indices)
        if self._is_graph_order and len(self._unordered_positions) < 2 and len(positional) == count and not named:
            return positional
        by_order = dict(zip(self.input_positions, positional, strict=False))
        values = by_order | {self._positions_by_name.get(name, -1): value for name, value in named.items()}
        if len(positional) + len(named) != count or sorted(values) != list(range(count)):
            raise ValueError(
                f"the model takes the inputs {list(self.input_names)}, but got {len(positional)} positional arguments "
                f"and the keywords {list(named)}"
            )
        unordered = [position for position in self._unordered_positions if position in by_order]
        if len(unordered) > 1:
            self._reject_ambiguous({position: _get_value_type(values[position]) for position in unordered})
        return [values[position] for position in range(count)]

    def pack_outputs(self, results: Sequence[Any]) -> Any:
        """`results` are in the graph's order."""
        if len(self.output_positions) == 1:
            return results[0]
        return Outputs([results[position] for position in self.output_positions], self.output_names)

    def _reject_ambiguous(self, types: dict[int, _ValueType]) -> None:
        """Raises if the inputs at these positions would also accept their values in another order."""
        if types == self._last_unambiguous_types:
            return
        alternatives = {
            position: {other for other in types if other != position and self._accepts(other, value_type)}
            for position, value_type in types.items()
        }
        if _has_cycle(alternatives):
            names = [self.input_names[self.input_positions.index(position)] for position in types]
            raise ValueError(
                f"the positional arguments are ambiguous, because the model does not record the order of its inputs "
                f"{names}; pass them as keywords"
            )
        self._last_unambiguous_types = types

    def _accepts(self, position: int, value_type: _ValueType) -> bool:
        dtype = self._graph.input_dtypes[position]
        converts = value_type.is_builtin and np.can_cast(
            value_type.dtype, "int64" if dtype.kind in "iu" else dtype, "same_kind"
        )
        if value_type.dtype != dtype.name and not converts:
            return False
        return not self._strict or self._graph.matches_shape_signature(position, value_type.shape)
