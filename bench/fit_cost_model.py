#!/usr/bin/env python3
"""Fits the weights of a `CostProfile` to the files that `tflare tune --samples` writes.

It prints them as designated initializers for src/target/cost_profile.cc, with the names and order of the samples.

The fit is by non-negative least squares of the relative error, with outliers damped. Launches overlap, so a launch also
slows its two neighbours: those effects are fitted too, and charged to the launch that causes them.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

# The cost features that also slow the adjacent launches.
NEIGHBOUR_FEATURES = ["mean_prefetched_bytes", "active_units", "occupancy"]
# Shorter times come from a neighbour that started late, and do not measure the launch itself.
MIN_LAUNCH_US = 0.6
# The Huber threshold: larger relative errors are penalized linearly, not quadratically.
HUBER_THRESHOLD = 0.15
REWEIGHTING_ITERATIONS = 4

Floats = NDArray[np.float64]


def read_rounds(path: Path) -> list[list[dict[str, Any]]]:
    rounds: dict[int, list[dict[str, Any]]] = {}
    for line in path.read_text(encoding="utf-8-sig").splitlines():
        sample = json.loads(line)
        rounds.setdefault(sample["round"], []).append(sample)
    return list(rounds.values())


def fit_weights(terms: Floats, times: Floats, sample_weights: Floats) -> Floats:
    scale = sample_weights / times
    for _ in range(REWEIGHTING_ITERATIONS):
        weights: Floats = nnls(terms * scale[:, None], times * scale)[0]
        predicted = terms @ weights
        scale = sample_weights / np.sqrt(
            times * predicted * np.maximum(np.abs(np.log(predicted / times)) / HUBER_THRESHOLD, 1)
        )
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("samples", nargs="+", type=Path, help="one file for each model")
    files = [read_rounds(path) for path in parser.parse_args().samples]
    names = list(files[0][0][0]["terms"])
    if missing := [name for name in NEIGHBOUR_FEATURES if name not in names]:
        parser.error(f"NEIGHBOUR_FEATURES has {missing}; the samples have only {names}")
    neighbour_indices = [names.index(name) for name in NEIGHBOUR_FEATURES]

    rows, times, sample_weights = [], [], []
    for rounds in files:
        launch_count = sum(map(len, rounds))
        for launches in rounds:
            terms = np.array([[launch["terms"][name] for name in names] for launch in launches])
            for i, launch in enumerate(launches):
                if launch["members"] == launches[i - 1]["members"] == 1 and launch["us"] > MIN_LAUNCH_US:
                    rows.append(
                        [
                            *terms[i],
                            *terms[i - 1, neighbour_indices],
                            *terms[(i + 1) % len(launches), neighbour_indices],
                        ]
                    )
                    times.append(launch["us"])
                    sample_weights.append(launch_count**-0.25)
    weights = fit_weights(np.array(rows), np.array(times), np.array(sample_weights))
    error = np.abs(np.log(np.array(rows) @ weights / times)).mean()
    weights[neighbour_indices] += weights[len(names) :].reshape(2, -1).sum(0)
    print(f"// {len(times)} launches, mean error {error:.0%}")
    for name, weight in zip(names, weights, strict=False):
        print(f".{name} = {weight:.3g},")


if __name__ == "__main__":
    main()
