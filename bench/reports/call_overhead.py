"""The table of `bench.runs.call_overhead`."""

from bench.markdown import format_header, format_number, format_row
from bench.models.catalog import CALL_OVERHEAD_MODELS
from bench.results import DeviceResults

ROW_LABELS = {
    "load_overhead_us": "`tflare.load(path)(x)`",
    "load_cuda_tensors_overhead_us": "The same, on PyTorch's CUDA tensors",
    "interpreter_invoke_overhead_us": "`tflare.Interpreter`: `invoke`",
    "interpreter_set_invoke_get_overhead_us": "The same with `set_tensor` and `get_tensor`",
    "delegate_invoke_overhead_us": "LiteRT with the delegate: `invoke`",
    "delegate_set_invoke_get_overhead_us": "The same with `set_tensor` and `get_tensor`",
    "host_copies_us": "Those two calls alone, in LiteRT with no delegate (total time)",
}


def format_call_overhead(results: DeviceResults) -> str:
    lines = [format_header(["Call", *(f"`{model}`" for model in CALL_OVERHEAD_MODELS)])]
    for metric, label in ROW_LABELS.items():
        values = [results.get_metric("call_overhead", "cuda fp16", model, metric) for model in CALL_OVERHEAD_MODELS]
        format_spec = "+.1f" if metric.endswith("_overhead_us") else ".1f"
        lines.append(format_row([label, *(format_number(value, format_spec) for value in values)]))
    return "\n".join(lines)
