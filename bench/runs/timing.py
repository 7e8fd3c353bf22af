"""Times Python calls."""

import statistics
import time
from collections.abc import Callable


def measure_median_us(call: Callable[[], object], seconds: float, min_call_count: int = 1) -> float:
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(durations) < min_call_count:
        call()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations) * 1e6
