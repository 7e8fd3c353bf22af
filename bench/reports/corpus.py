"""The table of `bench.runs.corpus`."""

from collections.abc import Mapping

from bench.reports.table import Column, format_table, select_metric
from bench.results import DeviceResults

METRIC_FORMATS = dict.fromkeys(["kernels", "load_ms", "stream_us", "host_us", "xnnpack_us"], ".0f") | {"speedup": ".2f"}
# The goal is to be faster on every model that takes XNNPACK longer than this.
LARGE_MODEL_MS = 1


def summarize_corpus(metrics_by_model: Mapping[str, Mapping[str, float]]) -> str:
    rows = metrics_by_model.values()
    sentences = []
    if speedups := [row["speedup"] for row in rows if row.get("xnnpack_us", 0) > LARGE_MODEL_MS * 1000]:
        sentences.append(
            f"tflare is faster on {sum(speedup > 1 for speedup in speedups)} of the {len(speedups)} models that take "
            f"XNNPACK over {LARGE_MODEL_MS} ms, with a minimum speedup of {min(speedups):.1f}."
        )
    if rows:
        min_host_us = min(row["host_us"] for row in rows)
        sentences.append(
            f"The shortest call takes {min_host_us:.0f} µs, so the CPU wins on models that it runs faster."
        )
    return "\n".join(sentences)


def format_corpus(results: DeviceResults) -> str:
    getters = {metric: select_metric("corpus", "cuda fp32", metric) for metric in METRIC_FORMATS}
    metrics_by_model = {
        model: {metric: value for metric, getter in getters.items() if (value := getter(results, model)) is not None}
        for model in results.list_models("corpus", "cuda fp32")
    }
    columns = [Column(f"`{metric}`", getter, METRIC_FORMATS[metric]) for metric, getter in getters.items()]
    table = format_table(results, columns, {model: model for model in metrics_by_model})
    return f"{summarize_corpus(metrics_by_model)}\n\n{table}"
