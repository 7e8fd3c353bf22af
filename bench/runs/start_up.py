"""Times how long the suite's models take to load, each in a new process, and checks the outputs.

cold_ms has tflare's cache empty and the driver's disabled. second_ms has the plan in tflare's cache and the driver's
empty, and warm_ms is the next load. All run from opening the file to being ready, excluding the creation of the
driver's context. run_ms is the whole process of a warm `tflare run`.
Each ratio is the TFLite GPU delegate's time (OpenCL, on the same kind of device) divided by tflare's.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.models.cases import compute_max_error, load_case_arrays
from bench.models.inflate import prepare_models
from bench.models.layer_stack import build_layer_stack
from bench.peers.baselines import get_error_tolerance
from bench.results import read_records
from bench.runs import options
from bench.runs.command import Report, check_error, run_bench, run_bench_on_case, save_inputs
from bench.runs.comparison import ComparisonTable
from bench.runs.goals import START_UP_GOALS
from bench.runs.recording import add_record_arguments, record_metrics

LOAD_METRICS = ["cold_ms", "second_ms", "warm_ms"]


def configure_driver_caches(directory: Path, enabled: bool) -> None:
    """Mesa returns no program binaries without its cache, so that cache is only redirected, never disabled."""
    directory.mkdir(exist_ok=True)
    for variable in ("CUDA_CACHE_PATH", "__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "POCL_CACHE_DIR"):
        os.environ[variable] = str(directory)
    os.environ["CUDA_CACHE_DISABLE"] = str(int(not enabled))
    os.environ["__GL_SHADER_DISK_CACHE"] = os.environ["POCL_KERNEL_CACHE"] = str(int(enabled))


def time_delegate_load(library_path: Path, model_path: Path, delegate_options: dict[str, str]) -> Report:
    """Under LiteRT's interpreter, from the file to allocated tensors."""
    from ai_edge_litert.interpreter import Interpreter, load_delegate  # noqa: PLC0415 - only this needs LiteRT

    # Loading a tiny model first creates the driver's context.
    uncached_delegate = load_delegate(str(library_path), delegate_options | {"cache": "false"})
    Interpreter(model_content=build_layer_stack(1, 16), experimental_delegates=[uncached_delegate])
    start = time.perf_counter()
    delegate = load_delegate(str(library_path), delegate_options)
    interpreter = Interpreter(str(model_path), experimental_delegates=[delegate])
    interpreter.allocate_tensors()
    load_ms = (time.perf_counter() - start) * 1e3
    if not any(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details()):
        return {"failure": "no op was delegated"}
    for details, array in zip(interpreter.get_input_details(), load_case_arrays(model_path, "in"), strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    outputs = [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]
    return {"load_ms": load_ms, "error": compute_max_error(outputs, model_path)}


def query_device_name(executable: Path, backend: str) -> str:
    """Returns the default device of `backend`. The delegate uses it, but does not report its name."""
    with tempfile.NamedTemporaryFile(suffix=".tflite") as file:
        Path(file.name).write_bytes(build_layer_stack(1, 16))
        report = run_bench(executable, Path(file.name), ["--backend", backend, "--no-cache", "--seconds", "0"], [])
    if "failure" in report:
        sys.exit(f"--backend {backend}: {report['failure']}")
    return str(report["device"])


def time_loads(args: argparse.Namespace, model_path: Path, backend: str, cache_directory: Path) -> Report:
    flags = ["--backend", backend, "--precision", args.precision, "--cache-dir", str(cache_directory)]
    report: Report = {"error": 0}
    for metric in LOAD_METRICS:
        is_cold = metric == "cold_ms"
        configure_driver_caches(cache_directory / ("cold" if is_cold else "warm"), enabled=not is_cold)
        if args.delegate:
            delegate_options = {"backend": backend, "precision": args.precision, "cache_dir": str(cache_directory)}
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                load = pool.apply(time_delegate_load, (args.delegate, model_path, delegate_options))
        else:
            load = run_bench_on_case(args.tflare, model_path, [*flags, "--seconds", "0"])
        if "failure" in load:
            return load
        if not is_cold and load.get("loaded_from", "cache") != "cache":
            return {"failure": f"{metric}: loaded_from is {load['loaded_from']}; expected cache"}
        report |= {metric: load["load_ms"], "error": max(report["error"], load["error"])}
    if args.process:
        input_flags = save_inputs(load_case_arrays(model_path, "in"), cache_directory)
        start = time.perf_counter()
        subprocess.run([args.tflare, "run", model_path, *flags, *input_flags], capture_output=True, check=True)
        report["run_ms"] = (time.perf_counter() - start) * 1e3
    return report


def time_suite(args: argparse.Namespace, model_paths: list[Path], backend: str, device: str) -> list[Report]:
    formats = dict.fromkeys([*LOAD_METRICS, *(["run_ms"] if args.process else [])], ".1f")
    configuration = f"{backend} {args.precision}{' delegate' if args.delegate else ''}"
    baselines = read_records(args.baselines)
    table = ComparisonTable(configuration, formats, START_UP_GOALS, baselines)
    reports = []
    for model_path in model_paths:
        model = model_path.stem
        with tempfile.TemporaryDirectory() as cache_directory:
            report = time_loads(args, model_path, backend, Path(cache_directory)) | {"device": device}
        report = check_error(report, get_error_tolerance(baselines, model, args.precision))
        if "failure" not in report:
            record_metrics(args, "start_up", device, configuration, model, {key: report[key] for key in formats})
        table.print_row(model, report)
        reports.append({"model": model, "configuration": configuration} | report)
    table.print_summary()
    return reports


def main() -> int:
    parser = options.create_parser(__doc__)
    options.add_suite_arguments(parser, ["suite"])
    parser.add_argument("--backend", default="cuda", help="comma-separated back ends (default: cuda)")
    parser.add_argument("--precision", default="fp32", choices=["fp32", "fp16"])
    parser.add_argument("--process", action="store_true", help="also measure run_ms")
    parser.add_argument("--delegate", type=Path, help="time this libtflare_delegate.so instead; needs ai-edge-litert")
    options.add_tflare_argument(parser)
    options.add_baselines_argument(parser)
    options.add_json_argument(parser)
    add_record_arguments(parser)
    args = parser.parse_args()

    os.environ.pop("TFLARE_CACHE_MB", None)
    model_paths, reports = prepare_models(args.suite, args.data, args.names), []
    devices = {backend: query_device_name(args.tflare, backend) for backend in args.backend.split(",")}
    for backend, device in devices.items():
        reports += time_suite(args, model_paths, backend, device)
        if args.json:
            args.json.write_text(json.dumps(reports, indent=1))
    return int(not reports or any("failure" in report for report in reports))


if __name__ == "__main__":
    sys.exit(main())
