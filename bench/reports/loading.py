"""The tables of `bench.runs.start_up`, `bench.runs.load_growth` and `bench.runs.planning`."""

from bench.markdown import format_header, format_number, format_row
from bench.models.catalog import SUITE_MODELS
from bench.reports.table import Column, format_mean, format_table, select_baseline, select_metric, select_ratio
from bench.results import DeviceResults

START_UP_CONFIGURATIONS = {
    "CUDA": "cuda fp32",
    "OpenCL": "opencl fp32",
    "Vulkan": "vulkan fp32",
    "OpenGL ES": "gles fp32",
    "Delegate, CUDA": "cuda fp32 delegate",
}


def format_start_up(results: DeviceResults) -> str:
    """Each cell is "cold / warm"."""
    metrics = "cold_ms", "warm_ms"
    stock_getters = [select_baseline(f"stock_{metric}") for metric in metrics]
    tflare_getters = [
        [select_metric("start_up", configuration, metric) for metric in metrics]
        for configuration in START_UP_CONFIGURATIONS.values()
    ]
    columns = [stock_getters, *tflare_getters, [select_metric("start_up", "cuda fp32", "run_ms")]]
    lines = [format_header(["Model", "Stock OpenCL", *START_UP_CONFIGURATIONS, "Process"])]
    for model in SUITE_MODELS:
        cells = [" / ".join(format_number(getter(results, model), ".0f") for getter in column) for column in columns]
        lines.append(format_row([model, *cells]))
    means = [
        " / ".join(format_mean(results, ratio, SUITE_MODELS, ".2f") for ratio in map(select_ratio, stock_getters, pair))
        for pair in tflare_getters
    ]
    lines.append(format_row(["**Stock over tflare, geometric mean**", "", *(f"**{mean}**" for mean in means), ""]))
    return "\n".join(lines)


def format_load_growth(results: DeviceResults) -> str:
    kinds = {"float32": "float32", "uint8": "uint8", "matmul": "float32 in `BATCH_MATMUL`"}
    labels = {f"{kind}_{size}mb": f"{label}, {size:,} MB" for kind, label in kinds.items() for size in (100, 1000)}
    columns = [
        Column("Cold, ms", select_metric("load_growth", "cuda fp32", "cold_ms"), ".0f"),
        Column("Warm, ms", select_metric("load_growth", "cuda fp32", "warm_ms"), ".0f"),
        Column("Cold peak", select_metric("load_growth", "cuda fp32", "cold_peak"), ".2f"),
        Column("Warm peak", select_metric("load_growth", "cuda fp32", "warm_peak"), ".2f"),
    ]
    return format_table(results, columns, labels, "Weights")


def format_planning(results: DeviceResults) -> str:
    labels = {
        "elementwise_chain": "A chain of elementwise ops",
        "residual_blocks": "Residual blocks of convolutions",
        "parallel_branches": "Parallel branches, concatenated",
        "summed_branches": "Parallel branches, summed",
    }
    columns = [
        Column("1,000 ops", select_metric("planning", "sm_90", "seconds_1000_ops"), ".2f"),
        Column("10,000 ops", select_metric("planning", "sm_90", "seconds_10000_ops"), ".2f"),
        Column("Ratio", select_metric("planning", "sm_90", "ratio"), ".1f"),
    ]
    return format_table(results, columns, labels)
