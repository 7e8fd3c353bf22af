"""Adds the delegate to a host's `Interpreter`, with a fallback to the CPU that preserves results.

A host's `Interpreter`, its signature runners and its `tensor()` functions all call one native object,
`Interpreter._interpreter`. `_FallbackWrapper` takes that object's place. To fall back, it creates an undelegated one,
and brings it to the same state by replaying runs:

| The model's state | What is replayed | What each run records |
| None | The last run, from the current inputs | Nothing |
| Variable tensors | The last run | Its inputs and variable tensors |
| Opaque, such as resource variables | Every run | The same, up to _MAX_HISTORY_BYTES in total |

Where that cannot reproduce the undelegated result, the call raises.
"""

from __future__ import annotations

import functools
import inspect
import mmap
import sys
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Callable

    from tflare._inject._tflare_model_info import ModelInfo, read_model_info
else:
    # The application's Python need not have tflare installed.
    from _tflare_model_info import ModelInfo, read_model_info

_MAX_HISTORY_BYTES = 64 << 20
# The approximate size of the Python objects in a snapshot, per tensor.
_SNAPSHOT_OVERHEAD_BYTES = 512


class _Snapshot(NamedTuple):
    """Everything readable that determines the next run of a subgraph."""

    subgraph: int
    # By tensor index. `values` is None while the subgraph is not allocated.
    input_shapes: dict[int, Any]
    values: dict[int, Any] | None


def _get_delegate_failure(error: RuntimeError) -> str:
    """Returns the delegate's message in a host's `error`, or an empty string if there is none."""
    return str(error).partition("tflare: ")[2].partition("Node number")[0].strip()


class _FallbackWrapper:
    """Methods in PascalCase are the native object's. Those not defined here are forwarded."""

    def __init__(self, native: Any, model: ModelInfo, create_cpu_interpreter: Callable[[], Any]) -> None:
        self._native, self._model, self._create_cpu_interpreter = native, model, create_cpu_interpreter
        # After the fallback, the `Interpreter` that owns the model's content and the delegates of `_native`.
        self._cpu_interpreter: Any = None
        # For each subgraph that the application has resized or allocated.
        self._is_allocated: dict[int, bool] = {}
        # Only `AllocateTensors()` without a subgraph applies the host's default delegate.
        self._uses_default_delegate = False
        # The runs to replay, oldest first. None after they exceeded _MAX_HISTORY_BYTES.
        self._history: list[_Snapshot] | None = []
        self._history_bytes = 0
        # For the subgraphs whose runs are not recorded: whether the inputs are still those of the last run.
        self._has_last_inputs: dict[int, bool] = {}
        # The subgraphs whose last results could not be reproduced on the CPU.
        self._stale_subgraphs: set[int] = set()
        # The live `tensor()` views of inputs and variable tensors, by id.
        self._writable_views: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("_native"), name)

    def ResizeInputTensor(self, index: int, shape: Any, strict: bool, subgraph_index: int = 0) -> None:
        previous_shape = list(self._native.TensorSize(index, subgraph_index))
        self._native.ResizeInputTensor(index, shape, strict, subgraph_index)
        if list(shape) != previous_shape:
            self._is_allocated[subgraph_index] = False
            self._has_last_inputs.pop(subgraph_index, None)

    def AllocateTensors(self, subgraph_index: int | None = None) -> None:
        arguments = () if subgraph_index is None else (subgraph_index,)
        self._uses_default_delegate |= subgraph_index is None
        self._call_with_fallback(lambda native: native.AllocateTensors(*arguments))
        self._is_allocated[subgraph_index or 0] = True

    def SetTensor(self, index: int, value: Any, subgraph_index: int = 0) -> None:
        self._native.SetTensor(index, value, subgraph_index)
        self._mark_inputs_changed(subgraph_index)

    def Invoke(self, subgraph_index: int = 0) -> None:
        is_stateful = self._model.has_opaque_state or self._model.variables[subgraph_index]
        is_recorded = is_stateful and self._cpu_interpreter is None and self._history is not None
        snapshot = self._take_snapshot(subgraph_index) if is_recorded else None
        self._call_with_fallback(lambda native: native.Invoke(subgraph_index), snapshot)
        self._stale_subgraphs.discard(subgraph_index)
        if snapshot is None:
            self._has_last_inputs[subgraph_index] = True
        elif self._cpu_interpreter is None:
            self._record_run(snapshot)

    def GetTensor(self, index: int, subgraph_index: int = 0) -> Any:
        return self._read_tensor(index, subgraph_index, lambda native: native.GetTensor(index, subgraph_index))

    def tensor(self, base: object, index: int, subgraph_index: int = 0) -> Any:
        # The view keeps `native` alive, which a fallback would otherwise free.
        view = self._read_tensor(
            index, subgraph_index, lambda native: native.tensor((base, native), index, subgraph_index)
        )
        if index in self._get_writable_tensors(subgraph_index):
            self._writable_views[id(view)] = view
            self._mark_inputs_changed(subgraph_index)
        return view

    def _get_writable_tensors(self, subgraph: int) -> list[int]:
        return self._model.inputs[subgraph] + self._model.variables[subgraph]

    def _mark_inputs_changed(self, subgraph: int) -> None:
        if subgraph in self._has_last_inputs:
            self._has_last_inputs[subgraph] = False

    def _take_snapshot(self, subgraph: int) -> _Snapshot:
        shapes = {index: self._native.TensorSize(index, subgraph) for index in self._model.inputs[subgraph]}
        if not self._is_allocated.get(subgraph):
            return _Snapshot(subgraph, shapes, None)
        # Hosts cannot read an empty tensor.
        indices = [i for i in self._get_writable_tensors(subgraph) if all(self._native.TensorSize(i, subgraph))]
        return _Snapshot(subgraph, shapes, {index: self._native.GetTensor(index, subgraph) for index in indices})

    def _restore_snapshot(self, native: Any, snapshot: _Snapshot) -> None:
        subgraph = snapshot.subgraph
        for index, shape in snapshot.input_shapes.items():
            if snapshot.values is None:
                # A resize and its reversal still make the next allocation reset the variable tensors.
                native.ResizeInputTensor(index, np.append(shape, 1).astype("int32"), False, subgraph)
            if list(native.TensorSize(index, subgraph)) != list(shape):
                native.ResizeInputTensor(index, shape, False, subgraph)
        if snapshot.values is not None:
            native.AllocateTensors(*(() if subgraph == 0 and self._uses_default_delegate else (subgraph,)))
            for index, value in snapshot.values.items():
                native.SetTensor(index, value, subgraph)

    def _record_run(self, snapshot: _Snapshot) -> None:
        assert self._history is not None and snapshot.values is not None
        if self._model.has_opaque_state:
            self._history_bytes += _SNAPSHOT_OVERHEAD_BYTES * (1 + len(snapshot.values))
            self._history_bytes += sum(value.nbytes for value in snapshot.values.values())
        else:
            self._history = [run for run in self._history if run.subgraph != snapshot.subgraph]
        self._history.append(snapshot)
        if self._history_bytes > _MAX_HISTORY_BYTES:
            self._history = None

    def _replay_on_cpu(self, reason: str, failed_run: _Snapshot | None = None) -> Any:
        """Returns an undelegated `Interpreter` in this one's state, or in its state before `failed_run`."""
        prefix = f"tflare: the model must fall back to the CPU because {reason}, but"
        if self._history is None:
            raise RuntimeError(
                f"{prefix} its state cannot be transferred after runs with more than {_MAX_HISTORY_BYTES >> 20} MiB of "
                "inputs; run the application without `python -m tflare`"
            )
        if self._writable_views:
            raise RuntimeError(f"{prefix} the application holds a tensor() view of an input; release the view first")
        snapshots = {subgraph: self._take_snapshot(subgraph) for subgraph in sorted(self._is_allocated)}
        if failed_run is not None:
            # The ops before the failure may have updated their variable tensors.
            snapshots[failed_run.subgraph] = failed_run
        last_runs = [snapshot for subgraph, snapshot in snapshots.items() if self._has_last_inputs.get(subgraph)]

        interpreter = self._create_cpu_interpreter()
        for run in self._history + last_runs:
            self._restore_snapshot(interpreter._interpreter, run)
            interpreter._interpreter.Invoke(run.subgraph)
        for snapshot in snapshots.values():
            self._restore_snapshot(interpreter._interpreter, snapshot)
        return interpreter

    def _switch_to_cpu(self, interpreter: Any, reason: str) -> None:
        print(f"tflare: a model goes back to the CPU, as {reason}", file=sys.stderr)
        self._cpu_interpreter, self._native, self._history = interpreter, interpreter._interpreter, None
        self._stale_subgraphs = {subgraph for subgraph, is_current in self._has_last_inputs.items() if not is_current}

    def _call_with_fallback(self, call: Callable[[Any], object], snapshot: _Snapshot | None = None) -> None:
        try:
            call(self._native)
            return
        except RuntimeError as error:
            reason = _get_delegate_failure(error)
            if not reason or self._cpu_interpreter is not None:
                raise
        interpreter = self._replay_on_cpu(reason, snapshot)
        # If the CPU fails too, the input is at fault, and the model stays delegated.
        call(interpreter._interpreter)
        self._switch_to_cpu(interpreter, reason)

    def _read_tensor(self, index: int, subgraph: int, read: Callable[[Any], Any]) -> Any:
        if subgraph in self._stale_subgraphs and index not in self._get_writable_tensors(subgraph):
            raise ValueError(
                f"tflare: tensor {index} cannot be read before the next invoke(), because the model fell back to the "
                "CPU after the inputs of its last run were overwritten"
            )
        try:
            return read(self._native)
        except ValueError:
            if self._cpu_interpreter is not None or not self._is_inner_tensor(index, subgraph):
                raise
        reason = f"its inner tensor {index} is read"
        self._switch_to_cpu(self._replay_on_cpu(reason), reason)
        return self._read_tensor(index, subgraph, read)

    def _is_inner_tensor(self, index: int, subgraph: int) -> bool:
        """Whether it may lack memory because of the delegate, and not because of the application's call."""
        if not self._is_allocated.get(subgraph) or index in self._model.inputs[subgraph]:
            return False
        return 0 <= index < self._model.tensor_counts[subgraph] and index not in self._model.outputs[subgraph]


def add_delegate(host: Any, library_path: str, options: dict[str, Any]) -> None:
    """Patches the `Interpreter` of the module `host`."""
    interpreter_class = host.Interpreter
    original_init = interpreter_class.__init__

    @functools.wraps(original_init)
    def initialize(self: Any, *args: Any, **kwargs: Any) -> None:
        arguments = dict(inspect.signature(original_init).bind(self, *args, **kwargs).arguments)
        del arguments["self"]
        if arguments.get("experimental_preserve_all_tensors"):
            print("tflare: a model stays on the CPU, as all its tensors are to be preserved", file=sys.stderr)
            original_init(self, **arguments)
            return
        own_delegates = list(arguments.pop("experimental_delegates", None) or [])
        delegates = [*own_delegates, host.load_delegate(library_path, options)]
        original_init(self, experimental_delegates=delegates, **arguments)

        content, path = arguments.pop("model_content", None), arguments.pop("model_path", None)
        if path:
            # The mapping outlives a change of directory, and the file's removal or replacement.
            with open(path, "rb") as file:
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        registerers = self._custom_op_registerers

        def create_cpu_interpreter() -> Any:
            interpreter = interpreter_class.__new__(interpreter_class)
            interpreter._custom_op_registerers = registerers
            original_init(interpreter, model_content=content[:], experimental_delegates=own_delegates, **arguments)
            return interpreter

        model = read_model_info(content)
        # The application's own kernels may keep state.
        model = model._replace(has_opaque_state=model.has_opaque_state or bool(registerers))
        self._interpreter = _FallbackWrapper(self._interpreter, model, create_cpu_interpreter)

    interpreter_class.__init__ = initialize
