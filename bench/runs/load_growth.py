"""Measures how load time and peak host memory grow with a model's size, on stacks of large layers.

A peak is the process's peak resident memory minus a tiny model's, divided by the file's size. With a driver that runs
on the CPU, it includes the device's copy of the weights.
"""

import argparse
import json
import os
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench.markdown import format_header, format_row
from bench.models.layer_stack import build_layer_stack
from bench.runs import options
from bench.runs.command import Report
from bench.runs.recording import add_record_arguments, record_metrics

LAYER_WIDTH = 2048
KINDS = ["float32", "uint8", "matmul"]
METRIC_FORMATS = {"file_mb": ".0f", "cold_ms": ".0f", "warm_ms": ".0f", "cold_peak": ".2f", "warm_peak": ".2f"}


def write_model(path: Path, megabytes: int, kind: str) -> None:
    layer_count = round(megabytes * 1e6 / ((1 if kind == "uint8" else 4) * LAYER_WIDTH**2))
    path.write_bytes(
        build_layer_stack(layer_count, LAYER_WIDTH, kind) if layer_count else build_layer_stack(1, 16, kind)
    )


def measure_load(command: list[str]) -> Report:
    """Returns the report of `command`, with the process's peak resident memory as `peak_bytes`."""
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{' '.join(command)} failed with exit status {os.waitstatus_to_exitcode(status)}")
    return dict(json.loads(output), peak_bytes=usage.ru_maxrss * 1024)


def measure_cold_and_warm(args: argparse.Namespace, megabytes: int, kind: str) -> tuple[int, dict[str, Report]]:
    """Returns the file's size in bytes, and the reports of the "cold" and "warm" loads."""
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model.tflite")
        # Written by another process, because a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_model, model_path, megabytes, kind).result()
        command = [str(args.tflare), "bench", str(model_path), "--json", "--seconds", "0", "--cache-dir", directory]
        command += ["--backend", args.backend, "--precision", args.precision]
        return model_path.stat().st_size, {state: measure_load(command) for state in ("cold", "warm")}


def main() -> None:
    parser = options.create_parser(__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[100, 1000], help="in MB (default: %(default)s)")
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument(
        "--kind",
        choices=KINDS,
        help="FULLY_CONNECTED layers of that type, or BATCH_MATMUL, whose weights must be transposed (default: all)",
    )
    options.add_tflare_argument(parser)
    add_record_arguments(parser)
    args = parser.parse_args()

    print(format_header(["model", *METRIC_FORMATS]))
    for kind in [args.kind] if args.kind else KINDS:
        _, tiny_reports = measure_cold_and_warm(args, 0, kind)
        for megabytes in args.sizes:
            file_bytes, reports = measure_cold_and_warm(args, megabytes, kind)
            metrics = {"file_mb": file_bytes / 1e6}
            for state, report in reports.items():
                metrics[f"{state}_ms"] = report["load_ms"]
                metrics[f"{state}_peak"] = (report["peak_bytes"] - tiny_reports[state]["peak_bytes"]) / file_bytes
            model, device = f"{kind}_{megabytes}mb", reports["cold"]["device"]
            record_metrics(args, "load_growth", device, f"{args.backend} {args.precision}", model, metrics)
            print(
                format_row([model, *(format(metrics[key], spec) for key, spec in METRIC_FORMATS.items())]), flush=True
            )


if __name__ == "__main__":
    main()
