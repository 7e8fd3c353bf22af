"""Times one call through each Python API, subtracts `tflare bench`'s host_us, and prints a Markdown table.

The APIs are timed round-robin, so that a change of the GPU's clock affects all of them. Each API's outputs are checked
against the model's test case. The exit status is 1 if an error exceeds the tolerance, regardless of speed.

`host_us` starts from the caller's memory, as the delegate's `invoke` starts from the host's tensors. Writing and
reading those tensors is the host's work, with or without a delegate, and is reported separately as host_copies_us.
"""

import argparse
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tflare
from bench.markdown import format_header, format_row
from bench.models.cases import Array, compute_max_error, load_case_arrays
from bench.models.catalog import CALL_OVERHEAD_MODELS
from bench.models.inflate import prepare_models
from bench.peers.baselines import get_error_tolerance
from bench.results import read_records
from bench.runs import options
from bench.runs.command import run_bench_on_case
from bench.runs.recording import add_record_arguments, record_metrics
from bench.runs.timing import measure_median_us

MAX_OVERHEAD_US = 15
ROUND_COUNT = 5


class ApiCall(NamedTuple):
    run_model: Callable[[], object]
    read_outputs: Callable[[], list[Array]]


def make_interpreter_calls(prefix: str, interpreter: Any, inputs: list[Array]) -> dict[str, ApiCall]:
    interpreter.allocate_tensors()
    bindings = [(details["index"], x) for details, x in zip(interpreter.get_input_details(), inputs, strict=True)]
    output_indices = [details["index"] for details in interpreter.get_output_details()]

    def read_outputs() -> list[Array]:
        return [interpreter.get_tensor(index) for index in output_indices]

    def set_invoke_get() -> list[Array]:
        for index, value in bindings:
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return read_outputs()

    set_invoke_get()
    return {
        f"{prefix}_invoke": ApiCall(interpreter.invoke, read_outputs),
        f"{prefix}_set_invoke_get": ApiCall(set_invoke_get, read_outputs),
    }


def make_function_call(function: tflare.Function, inputs: list[Any], to_numpy: Callable[[Any], Array]) -> ApiCall:
    def read_outputs() -> list[Array]:
        outputs = function(*inputs)
        return [to_numpy(x) for x in (outputs if isinstance(outputs, tuple) else [outputs])]

    return ApiCall(lambda: function(*inputs), read_outputs)


def make_api_calls(model_path: Path, inputs: list[Array], load_options: dict[str, Any]) -> dict[str, ApiCall]:
    function = tflare.load(model_path, **load_options)
    calls = {"load": make_function_call(function, inputs, np.asarray)}
    calls |= make_interpreter_calls("interpreter", tflare.Interpreter(model_path, **load_options), inputs)
    if importlib.util.find_spec("ai_edge_litert"):
        litert = importlib.import_module("ai_edge_litert.interpreter")
        delegated = litert.Interpreter(str(model_path), experimental_delegates=[tflare.load_delegate(**load_options)])
        calls |= make_interpreter_calls("delegate", delegated, inputs)
    if function.device.backend == "cuda" and importlib.util.find_spec("torch"):
        tensors = [importlib.import_module("torch").from_numpy(x).cuda() for x in inputs]
        calls["load_cuda_tensors"] = make_function_call(function, tensors, lambda x: x.cpu().numpy())
    return calls


def measure_host_copies_us(model_path: Path, inputs: list[Array], seconds: float) -> float:
    """Times LiteRT's `set_tensor` and `get_tensor` with no delegate, and no `invoke` between them."""
    interpreter = importlib.import_module("ai_edge_litert.interpreter").Interpreter(str(model_path))
    interpreter.invoke = lambda: None
    return measure_median_us(
        make_interpreter_calls("cpu", interpreter, inputs)["cpu_set_invoke_get"].run_model, seconds
    )


def time_model(args: argparse.Namespace, model_path: Path) -> bool:
    """Prints the model's rows. Returns whether every API's outputs are within tolerance, and records only then."""
    model = model_path.stem
    flags = ["--backend", args.backend, "--precision", args.precision, "--seconds", str(4 * args.seconds)]
    report = run_bench_on_case(args.tflare, model_path, flags)
    if "failure" in report:
        sys.exit(f"{model}: {report['failure']}")
    inputs = load_case_arrays(model_path, "in")
    calls = make_api_calls(model_path, inputs, {"backend": args.backend, "precision": args.precision})
    round_seconds = args.seconds / ROUND_COUNT
    rounds = [[measure_median_us(call.run_model, round_seconds) for call in calls.values()] for _ in range(ROUND_COUNT)]

    tolerance = get_error_tolerance(read_records(args.baselines), model, args.precision)
    metrics, is_correct = {"reference_host_us": report["host_us"]}, True
    print(format_row([model, "host_us", f"{report['host_us']:.1f}", "", ""]))
    for (name, call), call_us in zip(calls.items(), np.median(rounds, axis=0), strict=True):
        overhead_us = metrics[f"{name}_overhead_us"] = call_us - report["host_us"]
        error = compute_max_error(call.read_outputs(), model_path)
        is_correct &= error <= tolerance
        overhead_cell = f"{overhead_us:+.1f}{'' if overhead_us <= MAX_OVERHEAD_US else ' MISSED'}"
        error_cell = f"{error:.1e}{'' if error <= tolerance else f' FAILED: tolerance {tolerance:.1e}'}"
        print(format_row([model, name, f"{call_us:.1f}", overhead_cell, error_cell]), flush=True)
    if "delegate_invoke" in calls:
        metrics["host_copies_us"] = measure_host_copies_us(model_path, inputs, args.seconds)
        print(format_row([model, "host_copies_us", f"{metrics['host_copies_us']:.1f}", "", ""]), flush=True)
    if is_correct:
        record_metrics(args, "call_overhead", report["device"], f"{args.backend} {args.precision}", model, metrics)
    return is_correct


def main() -> int:
    parser = options.create_parser(__doc__)
    options.add_suite_arguments(parser, CALL_OVERHEAD_MODELS)
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--seconds", type=float, default=0.25, help="timing duration per API (default: 0.25)")
    options.add_tflare_argument(parser)
    options.add_baselines_argument(parser)
    add_record_arguments(parser)
    args = parser.parse_args()

    print(format_header(["model", "API", "µs", f"overhead (goal: at most {MAX_OVERHEAD_US})", "error"], label_count=2))
    verdicts = [time_model(args, model_path) for model_path in prepare_models(args.suite, args.data, args.names)]
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
