"""A model as a callable."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tflare import _cuda
from tflare._graph import Details, Device, Graph, Source
from tflare._options import Option
from tflare._signature import Signature


class Function:
    """Takes the model's inputs as positional or keyword arguments. Returns the output, or `Outputs` for several.

    NumPy inputs give NumPy outputs. CUDA tensors of PyTorch or CuPy give tensors of the same library, on the GPU.

    Input shapes may change between calls along the model's dynamic dimensions. It is thread-safe; calls are serialized.
    """

    def __init__(self, graph: Graph, signature_key: str | None, resizable: bool) -> None:
        self._graph, self._strict = graph, not resizable
        self._signature = Signature(graph, signature_key, self._strict)

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        inputs = self._signature.bind_inputs(positional, named)
        if any(map(_cuda.is_cuda_tensor, inputs)):
            results = _cuda.call_graph(self._graph, inputs, self._strict)
        else:
            results = self._graph.call(inputs, self._strict)
        return self._signature.pack_outputs(results)

    @property
    def device(self) -> Device:
        return self._graph.get_device()

    @property
    def input_names(self) -> list[str]:
        """The signature's names, or else the tensors', in the order of the positional arguments."""
        return list(self._signature.input_names)

    @property
    def output_names(self) -> list[str]:
        """The same for the outputs, in the order of the result."""
        return list(self._signature.output_names)

    @property
    def inputs(self) -> list[Details]:
        """Detail dicts as from `Interpreter.get_input_details`, in the order of `input_names`."""
        return [self._graph.get_details(self._graph.input_indices[i]) for i in self._signature.input_positions]

    @property
    def outputs(self) -> list[Details]:
        return [self._graph.get_details(self._graph.output_indices[i]) for i in self._signature.output_positions]

    def reset(self) -> None:
        """Resets the model's variable tensors and resource variables to their initial values."""
        self._graph.reset()


def load(
    model: Source,
    *,
    signature: str | None = None,
    resizable: bool = False,
    tied_state: Mapping[str, str] | None = None,
    **options: Option,
) -> Function:
    """Loads a .tflite or .tflare file, "bundle.task:member.tflite", or their bytes. It is compiled at its first call.

    If `resizable`, input shapes may also change along dimensions that the model declares fixed, such as a batch of 1.
    `tied_state` maps outputs to the inputs that receive them in the next call. Those stay on the device.
    `options` are `backend`, `device`, `precision`, `fp32_ops`, `rounding`, `storage`, `target`, `fusion`, `tuning`,
    `cache` and `cache_dir`, as for the command.
    """
    graph = Graph.open(model, options, tied_state)
    return Function(graph if signature is None else graph.open_signature(signature), signature, resizable)
