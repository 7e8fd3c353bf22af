"""Implements `--record`: adds the device, driver and date to measurements, and merges them into a results file."""

import argparse
import datetime
import functools
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from bench.results import Record, merge_records, read_records

SIGNIFICANT_DIGITS = 6


def parse_record_path(text: str) -> Path:
    """Validates the path before any time is spent on measuring."""
    path = Path(text)
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"the directory {path.parent} does not exist")
    if path.exists():
        read_records(path)
    return path


def add_record_arguments(parser: argparse.ArgumentParser) -> None:
    help_text = "merge the valid measurements into this results file, such as bench/results.json"
    parser.add_argument("--record", type=parse_record_path, metavar="FILE", help=help_text)
    parser.add_argument("--driver", help="the driver version to record (default: from nvidia-smi, for its devices)")


def normalize_device_name(name: str) -> str:
    """NVIDIA's OpenGL driver appends the bus and the host's instruction set, as in "NVIDIA H200/PCIe/SSE2"."""
    return re.sub(r"/PCIe.*", "", name)


@functools.cache
def query_nvidia_drivers() -> dict[str, str]:
    """Returns the driver version by device name; empty if nvidia-smi is missing or fails."""
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return {}
    return dict(re.findall(r"(.+), (.+)", output))


def record_metrics(
    args: argparse.Namespace, benchmark: str, device: str, configuration: str, model: str, metrics: Mapping[str, float]
) -> None:
    """Writes to `args.record`, if set. Each model is written at once, so an interrupted run keeps its results."""
    if args.record is None:
        return
    device = normalize_device_name(device)
    driver = args.driver or query_nvidia_drivers().get(device)
    rounded = {name: float(f"{value:.{SIGNIFICANT_DIGITS}g}") for name, value in metrics.items()}
    date = datetime.date.today().isoformat()
    merge_records(args.record, [Record(benchmark, device, configuration, model, driver, date, rounded)])
