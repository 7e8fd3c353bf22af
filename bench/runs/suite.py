"""Times the suite with `tflare bench`, checks the timed runs' outputs, and prints a Markdown table.

Each ratio is a peer's measurement on the same kind of device divided by tflare's: above 1, tflare is faster. The exit
status is 1 if a model fails or its error exceeds the tolerance, regardless of speed. Such a model is not recorded.
"""

import argparse
import itertools
import json
import os
import shlex
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.models.inflate import prepare_models
from bench.peers.baselines import get_error_tolerance
from bench.results import read_records
from bench.runs import options
from bench.runs.command import Report, check_error, run_bench_on_case
from bench.runs.comparison import ComparisonTable
from bench.runs.goals import get_goals
from bench.runs.recording import add_record_arguments, record_metrics

METRIC_FORMATS = {
    "stream_us": ".1f",
    "latency_us": ".1f",
    "host_us": ".1f",
    "kernels": ".0f",
    "intermediate_mb": ".2f",
    "error": ".1e",
}


@dataclass(frozen=True)
class Configuration:
    backend: str
    precision: str
    extra_flags: list[str]

    @property
    def name(self) -> str:
        """Includes `extra_flags`, so that such a run never replaces the records of the default configuration."""
        return " ".join([self.backend, self.precision, *self.extra_flags])

    def get_flags(self, seconds: float) -> list[str]:
        return ["--backend", self.backend, "--precision", self.precision, *self.extra_flags, "--seconds", str(seconds)]


def list_configurations(args: argparse.Namespace) -> list[Configuration]:
    combinations = itertools.product(*(text.split(",") for text in (args.backend, args.precision, args.target)))
    return [
        Configuration(backend, precision, [*(["--target", target] if target else []), *shlex.split(args.flags)])
        for backend, precision, target in combinations
    ]


def fill_cache(executable: Path, model_paths: list[Path], configuration: Configuration) -> None:
    """Compiles the models in parallel. A failure is reported later, when that model is timed."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for model_path in model_paths:
            pool.submit(run_bench_on_case, executable, model_path, configuration.get_flags(0))


def time_suite(args: argparse.Namespace, model_paths: list[Path], configuration: Configuration) -> list[Report]:
    baselines = read_records(args.baselines)
    goals = get_goals(configuration.backend, configuration.precision)
    table = ComparisonTable(configuration.name, METRIC_FORMATS, goals, baselines)
    reports = []
    for model_path in model_paths:
        model = model_path.stem
        report = run_bench_on_case(args.tflare, model_path, configuration.get_flags(args.seconds))
        report = check_error(report, get_error_tolerance(baselines, model, configuration.precision))
        if "failure" not in report:
            report["intermediate_mb"] = report["intermediate_bytes"] / 1e6
            metrics = {metric: report[metric] for metric in METRIC_FORMATS}
            record_metrics(args, "suite", report["device"], configuration.name, model, metrics)
        table.print_row(model, report)
        reports.append({"model": model, "configuration": configuration.name} | report)
    table.print_summary()
    return reports


def main() -> int:
    parser = options.create_parser(__doc__)
    options.add_suite_arguments(parser, ["suite"])
    parser.add_argument("--backend", default="cuda", help="comma-separated back ends (default: cuda)")
    parser.add_argument("--precision", default="fp16", help="comma-separated precisions (default: fp16)")
    parser.add_argument("--target", default="", help="comma-separated targets, such as sm_75,sm_86")
    parser.add_argument("--flags", default="", help="extra flags for `tflare bench`, as in --flags=--no-fusion")
    parser.add_argument("--seconds", type=float, default=0.6, help="timing duration per model (default: 0.6)")
    options.add_tflare_argument(parser)
    options.add_baselines_argument(parser)
    options.add_json_argument(parser)
    add_record_arguments(parser)
    args = parser.parse_args()

    model_paths = prepare_models(args.suite, args.data, args.names)
    reports = []
    # An empty cache guarantees that no tuned plan is loaded.
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["TFLARE_CACHE_DIR"] = cache_directory
        for configuration in list_configurations(args):
            fill_cache(args.tflare, model_paths, configuration)
            reports += time_suite(args, model_paths, configuration)
            if args.json:
                args.json.write_text(json.dumps(reports, indent=1))
    return int(not reports or any("failure" in report for report in reports))


if __name__ == "__main__":
    sys.exit(main())
