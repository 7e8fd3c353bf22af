"""Runs `tflare bench`."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench.models.cases import Array, compute_max_error, load_case_arrays

# The fields of `tflare bench --json`, or "failure" and the reason.
Report = dict[str, Any]


def save_inputs(inputs: list[Array], directory: Path, input_names: Sequence[str] = ()) -> list[str]:
    """Returns the `--input` flags for the saved files. Without `input_names`, the flags are positional."""
    flags = []
    for i, array in enumerate(inputs):
        np.save(directory / f"in{i}.npy", array)
        prefix = f"{input_names[i]}=" if input_names else ""
        flags += ["--input", f"{prefix}{directory}/in{i}.npy"]
    return flags


def run_bench(
    executable: Path, model_path: Path, flags: list[str], inputs: list[Array], input_names: Sequence[str] = ()
) -> Report:
    with tempfile.TemporaryDirectory() as directory:
        input_flags = save_inputs(inputs, Path(directory), input_names)
        command = [str(executable), "bench", str(model_path), "--json", *flags, *input_flags]
        process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        return {"failure": process.stderr.strip() or f"exit status {process.returncode}"}
    return dict(json.loads(process.stdout))


def run_bench_on_case(executable: Path, model_path: Path, flags: list[str]) -> Report:
    """Runs on the model's test case, and adds the `error` of the timed runs' outputs to the report."""
    with tempfile.TemporaryDirectory() as directory:
        output_path = f"{directory}/out.npz"
        report = run_bench(
            executable, model_path, [*flags, "--output", output_path], load_case_arrays(model_path, "in")
        )
        if "failure" not in report:
            report["error"] = compute_max_error(list(np.load(output_path).values()), model_path)
    return report


def check_error(report: Report, tolerance: float) -> Report:
    """Returns `report`, with a `failure` if its `error` exceeds `tolerance`."""
    if "failure" in report or report["error"] <= tolerance:
        return report
    return report | {"failure": f"relative error {report['error']:.1e} exceeds tolerance {tolerance:.1e}"}
