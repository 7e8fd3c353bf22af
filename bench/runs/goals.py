"""tflare's performance goals relative to the peers, and the summary of a run against them."""

import statistics
from dataclasses import dataclass, field

from bench.models.catalog import BATCH_32_MODELS


@dataclass(frozen=True)
class Goal:
    """Lower bounds on `baseline` (a key of BASELINES) divided by tflare's `metric`. Zero is no bound."""

    metric: str
    baseline: str
    # Over the batch-1 models.
    min_mean_ratio: float = 0
    min_ratio: float = 0
    # By model name.
    min_batched_ratios: dict[str, float] = field(default_factory=dict)

    @property
    def heading(self) -> str:
        return f"{self.baseline} / {self.metric}"


GOALS = {
    ("cuda", "fp16"): [
        Goal("stream_us", "best_peer_us", 2, 1.5, {"mobilenet_v2_batch32": 2, "resnet50_batch32": 1}),
        Goal("host_us", "stock_host_us", 4),
    ],
    ("cuda", "fp32"): [
        Goal("stream_us", "stock_cl_us", 4, 2, dict.fromkeys(BATCH_32_MODELS, 1.3)),
        Goal("intermediate_mb", "stock_intermediate_mb", 0, 1, dict.fromkeys(BATCH_32_MODELS, 1)),
    ],
    ("opencl", "fp32"): [Goal("stream_us", "stock_cl_us", 2.5, 1.5, dict.fromkeys(BATCH_32_MODELS, 1))],
    ("gles", "fp16"): [Goal("stream_us", "stock_gl_us", 3, 1.5)],
    ("vulkan", "fp16"): [Goal("stream_us", "best_peer_us", 1)],
}
START_UP_GOALS = [Goal("cold_ms", "stock_cold_ms", 2), Goal("warm_ms", "stock_warm_ms", 1)]


def get_goals(backend: str, precision: str) -> list[Goal]:
    default = Goal("stream_us", "best_peer_us" if precision == "fp16" else "stock_cl_us")
    return [*GOALS.get((backend, precision), [default]), Goal("host_us", f"litert_{precision}_us")]


def format_verdict(ratio: float, bound: float) -> str:
    return f"{ratio:.2f}" + (f" (goal {bound:g}: {'met' if ratio >= bound else 'MISSED'})" if bound else "")


def format_summary(goal: Goal, ratios: dict[str, float]) -> str:
    """`ratios` is by model name."""
    batch_1 = {name: ratio for name, ratio in ratios.items() if "_batch" not in name}
    clauses = []
    if batch_1:
        worst_model = min(batch_1, key=lambda name: batch_1[name])
        mean = statistics.geometric_mean(batch_1.values())
        clauses.append(f"geometric mean of {len(batch_1)} batch-1 models {format_verdict(mean, goal.min_mean_ratio)}")
        clauses.append(f"minimum {worst_model} {format_verdict(batch_1[worst_model], goal.min_ratio)}")
    for name in (name for name in ratios if name not in batch_1):
        clauses.append(f"{name} {format_verdict(ratios[name], goal.min_batched_ratios.get(name, 0))}")
    if len(ratios) > len(batch_1):
        clauses.append(f"geometric mean of all {len(ratios)} {statistics.geometric_mean(ratios.values()):.2f}")
    return f"- `{goal.heading}`: " + ("; ".join(clauses) or "no baseline on this device")
