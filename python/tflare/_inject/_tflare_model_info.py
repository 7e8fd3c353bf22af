"""Reads from a .tflite file what the CPU fallback needs and a host's Python API does not expose."""

from __future__ import annotations

import mmap
import struct
from typing import NamedTuple

# Field indices and enum values of the TFLite schema.
_MODEL_OPERATOR_CODES, _MODEL_SUBGRAPHS = 1, 2
_SUBGRAPH_TENSORS, _SUBGRAPH_INPUTS, _SUBGRAPH_OUTPUTS = 0, 1, 2
_TENSOR_TYPE, _TENSOR_IS_VARIABLE = 1, 5
_OPERATOR_BUILTIN_CODE = 3
_RESOURCE_TYPE = 13
# RANDOM_STANDARD_NORMAL, RANDOM_UNIFORM and MULTINOMIAL keep a generator's state.
_RANDOM_OPERATORS = {146, 148, 149}


class _Table:
    """A table of a FlatBuffer, at the offset stored at `reference`."""

    def __init__(self, content: bytes | mmap.mmap, reference: int) -> None:
        self._content = content
        self._offset = reference + self._read("I", reference)

    def get_scalar(self, field: int, type_code: str) -> int:
        offset = self._find_field(field)
        return self._read(type_code, offset) if offset else 0

    def get_integers(self, field: int) -> list[int]:
        return [self._read("i", offset) for offset in self._find_elements(field)]

    def get_tables(self, field: int) -> list[_Table]:
        return [_Table(self._content, offset) for offset in self._find_elements(field)]

    def _read(self, type_code: str, offset: int) -> int:
        return int(struct.unpack_from("<" + type_code, self._content, offset)[0])

    def _find_field(self, field: int) -> int:
        """Returns the field's offset, or 0 if it is absent."""
        vtable, entry = self._offset - self._read("i", self._offset), 4 + 2 * field
        relative_offset = self._read("H", vtable + entry) if entry < self._read("H", vtable) else 0
        return self._offset + relative_offset if relative_offset else 0

    def _find_elements(self, field: int) -> range:
        """Returns the offsets of a vector's 4-byte elements."""
        reference = self._find_field(field)
        if not reference:
            return range(0)
        vector = reference + self._read("I", reference)
        return range(vector + 4, vector + 4 + 4 * self._read("I", vector), 4)


class ModelInfo(NamedTuple):
    # Tensor indices, by subgraph.
    inputs: list[list[int]]
    outputs: list[list[int]]
    variables: list[list[int]]
    tensor_counts: list[int]
    # Whether the model has state that is not in a readable tensor.
    has_opaque_state: bool


def read_model_info(content: bytes | mmap.mmap) -> ModelInfo:
    """`content` is a model that the host has accepted."""
    model = _Table(content, 0)
    operators = {code.get_scalar(_OPERATOR_BUILTIN_CODE, "i") for code in model.get_tables(_MODEL_OPERATOR_CODES)}
    has_opaque_state = bool(operators & _RANDOM_OPERATORS)
    inputs, outputs, variables, tensor_counts = [], [], [], []
    for subgraph in model.get_tables(_MODEL_SUBGRAPHS):
        tensors = subgraph.get_tables(_SUBGRAPH_TENSORS)
        inputs.append(subgraph.get_integers(_SUBGRAPH_INPUTS))
        outputs.append(subgraph.get_integers(_SUBGRAPH_OUTPUTS))
        tensor_counts.append(len(tensors))
        variables.append([index for index, tensor in enumerate(tensors) if tensor.get_scalar(_TENSOR_IS_VARIABLE, "B")])
        has_opaque_state |= any(tensor.get_scalar(_TENSOR_TYPE, "B") == _RESOURCE_TYPE for tensor in tensors)
    return ModelInfo(inputs, outputs, variables, tensor_counts, has_opaque_state)
