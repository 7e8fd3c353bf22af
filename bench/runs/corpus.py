"""Times each model of the corpus host to host, and LiteRT's XNNPACK on one thread, and prints a Markdown table.

Both get the same random inputs. xnnpack_us is `invoke` alone, with the inputs already set; host_us includes tflare's
copies. speedup is xnnpack_us / host_us. Outputs are not checked here: tests/python/test_corpus.py does that.
"""

import argparse
import json
import shlex
import sys
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from bench.markdown import format_header, format_number, format_row
from bench.models.cases import Array
from bench.models.inflate import add_data_argument
from bench.reports.corpus import METRIC_FORMATS, summarize_corpus
from bench.runs import options
from bench.runs.command import Report, run_bench
from bench.runs.recording import add_record_arguments, record_metrics
from bench.runs.timing import measure_median_us


def generate_input(details: dict[str, Any], rng: np.random.Generator) -> Array:
    dtype = np.dtype(details["dtype"])
    # 32-bit and 64-bit integers are mostly indices, and small values are valid in any table.
    high = 1 if dtype.kind == "f" else 2 if dtype.kind == "b" else 100 if dtype.itemsize < 4 else 8
    return np.asarray(rng.uniform(0, high, details["shape"])).astype(dtype)


def time_xnnpack(interpreter: Any, inputs: list[Array], seconds: float) -> float | None:
    """Returns the median in microseconds, or None for a model that the CPU interpreter cannot run."""
    try:
        interpreter.allocate_tensors()
        for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], array)
        return measure_median_us(interpreter.invoke, seconds, min_call_count=3)
    except RuntimeError:
        return None


def time_model(args: argparse.Namespace, model_path: Path) -> Report:
    interpreter = Interpreter(model_path=str(model_path), num_threads=1)
    rng = np.random.default_rng(0)
    inputs = [generate_input(details, rng) for details in interpreter.get_input_details()]
    xnnpack_us = time_xnnpack(interpreter, inputs, args.seconds / 2)
    # --no-cache makes load_ms include compilation, and excludes tuned plans.
    flags = ["--backend", args.backend, "--precision", args.precision, "--seconds", str(args.seconds)]
    flags += ["--no-cache", *shlex.split(args.flags)]
    # `tflare bench` assigns positional inputs in the signature's order, which can differ from the graph's.
    input_names = [details["name"] for details in interpreter.get_input_details() if interpreter.get_signature_list()]
    report: Report = {"model": model_path.stem} | run_bench(args.tflare, model_path, flags, inputs, input_names)
    if "failure" not in report and xnnpack_us is not None:
        report |= {"xnnpack_us": xnnpack_us, "speedup": xnnpack_us / report["host_us"]}
    return report


def main() -> int:
    parser = options.create_parser(__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="default: corpus/*.tflite in the data directory")
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--flags", default="", help="extra flags for `tflare bench`, as in --flags=--no-fusion")
    parser.add_argument("--seconds", type=float, default=0.4, help="timing duration per model (default: 0.4)")
    add_data_argument(parser)
    options.add_tflare_argument(parser)
    options.add_json_argument(parser)
    add_record_arguments(parser)
    args = parser.parse_args()
    model_paths = args.models or sorted(args.data.glob("corpus/*.tflite") if args.data else [])
    if not model_paths:
        parser.error(f"no models given, and --data={args.data} contains no corpus/*.tflite")

    print(format_header(["model", *METRIC_FORMATS]))
    reports, metrics_by_model, device = [], {}, "no device"
    for model_path in model_paths:
        reports.append(report := time_model(args, model_path))
        if "failure" in report:
            cells = [f"FAILED: {report['failure']}"]
        else:
            device = report["device"]
            metrics = metrics_by_model[model_path.stem] = {key: report[key] for key in METRIC_FORMATS if key in report}
            configuration = " ".join([args.backend, args.precision, *shlex.split(args.flags)])
            record_metrics(args, "corpus", device, configuration, model_path.stem, metrics)
            cells = [format_number(metrics.get(key), spec) for key, spec in METRIC_FORMATS.items()]
        print(format_row([model_path.stem, *cells]), flush=True)
        if args.json:
            args.json.write_text(json.dumps(reports, indent=1))
    print(f"\nOn {device}. {summarize_corpus(metrics_by_model)}")
    return int(len(metrics_by_model) < len(reports))


if __name__ == "__main__":
    sys.exit(main())
