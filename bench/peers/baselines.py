"""Looks up the peers' recorded measurements, and derives tflare's error tolerance from them."""

from bench.results import DeviceResults, Record

FRAMEWORK_PEERS = ["cudnn", "inductor", "xla"]
LITERT_PEERS = ["litert_fp16", "litert_fp32"]
# A baseline is the minimum of one metric over the listed peers. "stock" is the TFLite GPU delegate.
BASELINES = {
    "best_peer_us": (FRAMEWORK_PEERS, "stream_us"),
    "stock_cl_us": (["stock_opencl"], "stream_us"),
    "stock_gl_us": (["stock_opengl"], "stream_us"),
    "stock_host_us": (["stock_best"], "host_us"),
    "stock_intermediate_mb": (["stock_opencl"], "intermediate_mb"),
    "stock_cold_ms": (["stock_opencl"], "cold_ms"),
    "stock_warm_ms": (["stock_opencl"], "warm_ms"),
    **{f"{peer}_us": ([peer], "host_us") for peer in LITERT_PEERS},
}

# Tolerances on each output's relative L2 error.
FP32_TOLERANCE = 1e-4
DEFAULT_FP16_TOLERANCE = 1e-2
PEER_ERROR_FACTOR = 3


def get_baseline(results: DeviceResults, model: str, baseline: str) -> float | None:
    """Returns None unless every peer of `baseline` was measured on `results.device`."""
    peers, metric = BASELINES[baseline]
    values = [value for peer in peers if (value := results.get_metric("peers", peer, model, metric)) is not None]
    return min(values) if len(values) == len(peers) else None


def get_error_tolerance(records: list[Record], model: str, precision: str) -> float:
    """In fp16, a multiple of Inductor's error on `model`, on any device: the error depends mostly on the model."""
    if precision == "fp32":
        return FP32_TOLERANCE
    peer_errors = [
        record.metrics["error"]
        for record in records
        if (record.benchmark, record.configuration, record.model) == ("peers", "inductor", model)
    ]
    return PEER_ERROR_FACTOR * min(peer_errors) if peer_errors else DEFAULT_FP16_TOLERANCE
