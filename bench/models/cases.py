"""Reads a model's test case, NAME.npz: inputs in0, in1... and expected outputs out0, out1..."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def load_case_arrays(model_path: Path, prefix: str) -> list[Array]:
    """Returns the inputs if `prefix` is "in", and the expected outputs if it is "out"."""
    with np.load(model_path.with_suffix(".npz")) as case:
        return [case[f"{prefix}{i}"] for i in range(sum(key.startswith(prefix) for key in case))]


def compute_max_error(outputs: list[Array], model_path: Path) -> float:
    """Returns the largest relative L2 error against the expected outputs; infinity for NaNs or mismatched shapes."""
    expected = [array.astype(np.float64) for array in load_case_arrays(model_path, "out")]
    if [output.shape for output in outputs] != [array.shape for array in expected]:
        return np.inf
    errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(outputs, expected, strict=True)]
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))
