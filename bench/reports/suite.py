"""The tables of `bench.runs.suite`, and the README's headline."""

import statistics
from collections.abc import Sequence

from bench.markdown import format_header, format_row
from bench.models.catalog import BATCH_1_MODELS, EXTRA_MODELS, SUITE_MODELS
from bench.reports.table import (
    Column,
    Getter,
    collect_values,
    format_mean,
    format_table,
    make_ratio_column,
    select_baseline,
    select_metric,
    select_ratio,
)
from bench.results import DeviceResults


def select_fp16(metric: str) -> Getter:
    return select_metric("suite", "cuda fp16", metric)


def select_fp32(metric: str) -> Getter:
    return select_metric("suite", "cuda fp32", metric)


get_fp16_speedup = select_ratio(select_baseline("best_peer_us"), select_fp16("stream_us"))


def format_suite_table(results: DeviceResults, columns: list[Column], models: Sequence[str] = SUITE_MODELS) -> str:
    return format_table(results, columns, {model: model for model in models})


def format_cuda_fp16(results: DeviceResults) -> str:
    columns = [
        Column("Kernels", select_fp16("kernels"), ".0f"),
        Column("`stream_us`", select_fp16("stream_us"), ".1f", "plain"),
        Column("`latency_us`", select_fp16("latency_us"), ".1f", "plain"),
        Column("Best peer", select_baseline("best_peer_us"), ".0f", "plain"),
        Column("Ratio", get_fp16_speedup, ".2f", "bold"),
        Column("Error", select_fp16("error"), ".1e"),
    ]
    return format_suite_table(results, columns)


def format_extra_models(results: DeviceResults) -> str:
    columns = [
        Column("Kernels", select_fp16("kernels"), ".0f"),
        Column("`stream_us`", select_fp16("stream_us"), ".1f"),
        Column("Best peer", select_baseline("best_peer_us"), ".0f"),
        Column("Ratio", get_fp16_speedup, ".2f"),
        Column("Error", select_fp16("error"), ".1e"),
    ]
    return format_suite_table(results, columns, EXTRA_MODELS)


def format_cuda_fp32(results: DeviceResults) -> str:
    columns = [
        Column("`stream_us`", select_fp32("stream_us"), ".1f", "plain"),
        Column("Stock OpenCL", select_baseline("stock_cl_us"), ".0f", "plain"),
        make_ratio_column("Ratio", "stock_cl_us", select_fp32("stream_us")),
        Column("Intermediate MB", select_fp32("intermediate_mb"), ".2f"),
        Column("Stock MB", select_baseline("stock_intermediate_mb"), ".2f"),
        Column("Error", select_fp32("error"), ".1e"),
    ]
    return format_suite_table(results, columns)


def format_host_to_host(results: DeviceResults) -> str:
    columns = [
        Column("fp16 `host_us`", select_fp16("host_us"), ".0f", "plain"),
        Column("fp32 `host_us`", select_fp32("host_us"), ".0f", "plain"),
        Column("Stock", select_baseline("stock_host_us"), ".0f", "plain"),
        make_ratio_column("Ratio, fp16", "stock_host_us", select_fp16("host_us")),
        Column("LiteRT GPU", select_baseline("litert_fp16_us"), ".0f"),
        make_ratio_column("Ratio, fp16", "litert_fp16_us", select_fp16("host_us")),
    ]
    return format_suite_table(results, columns)


def format_other_backends(results: DeviceResults) -> str:
    columns = []
    for heading, configuration, ratio_heading, baseline in [
        ("OpenCL fp32", "opencl fp32", "Over stock OpenCL", "stock_cl_us"),
        ("OpenGL ES fp16", "gles fp16", "Over stock OpenGL", "stock_gl_us"),
        ("Vulkan fp16", "vulkan fp16", "Over best peer", "best_peer_us"),
    ]:
        get_stream_us = select_metric("suite", configuration, "stream_us")
        columns += [Column(heading, get_stream_us, ".0f"), make_ratio_column(ratio_heading, baseline, get_stream_us)]
    return format_suite_table(results, columns)


def format_headline(results: DeviceResults) -> str:
    speedups = collect_values(results, get_fp16_speedup, BATCH_1_MODELS).values()
    if not speedups:
        raise SystemExit(f"{results.device} has no batch-1 model with records of cuda fp16, cudnn, inductor and xla")
    sentences = (
        f"On an {results.device}, in fp16 and with no tuning, tflare runs {len(speedups)} vision and language models "
        f"at batch 1 **{statistics.geometric_mean(speedups):.1f} times as fast as\n"
        f"the best of `torch.compile`, XLA and cuDNN** (geometric mean; from {min(speedups):.1f} to "
        f"{max(speedups):.1f} times). TensorRT was not measured."
    )
    if batched_speedup := get_fp16_speedup(results, "resnet50_batch32"):
        sentences += f"\nLarge convolutions gain less: {batched_speedup:.1f} times for ResNet-50 at batch 32."

    metrics = "stream_us", "latency_us", "host_us"
    rows: dict[str, Sequence[Getter | None]] = {
        "tflare, fp16": [select_fp16(metric) for metric in metrics],
        "tflare, fp32 (the default)": [select_fp32(metric) for metric in metrics],
        "Best of the three, fp16": [select_baseline("best_peer_us"), None, None],
        "TFLite GPU delegate": [select_baseline("stock_cl_us"), None, select_baseline("stock_host_us")],
    }
    headings = "Geometric mean, µs", "Back to back (`stream_us`)", "One run (`latency_us`)", "Host to host (`host_us`)"
    lines = [sentences, "", format_header(headings)]
    for label, getters in rows.items():
        cells = [format_mean(results, getter, BATCH_1_MODELS, ".0f") if getter else "-" for getter in getters]
        lines.append(format_row([label, *cells]))
    return "\n".join(lines)
