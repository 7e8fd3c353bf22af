"""Draws the CUDA fp16 table as an SVG bar chart: tflare's time for each model beside the best peer's."""

import statistics
from html import escape

from bench.models.catalog import BATCH_1_MODELS
from bench.reports.suite import get_fp16_speedup, select_fp16
from bench.reports.table import collect_values, select_baseline
from bench.results import DeviceResults

# In pixels.
WIDTH, MARGIN, LABEL_WIDTH, MAX_BAR_LENGTH = 760, 16, 200, 420
HEADER_HEIGHT, ROW_HEIGHT, BAR_HEIGHT, FOOTER_HEIGHT = 84, 32, 11, 36
# The chart has its own background, because a page's theme can differ from the browser's.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.background { fill: #fff } .tflare { fill: #0969da } .peer { fill: #afb8c1 }
.strong { font-weight: 600 } .small { font-size: 11px }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .background { fill: #0d1117 } .tflare { fill: #4493f8 } .peer { fill: #59636e }
}
"""


def draw_text(x: float, y: float, text: str, css_class: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{css_class}" text-anchor="{anchor}">{escape(text)}</text>'


def draw_bar(x: float, y: float, length: float, css_class: str, label: str) -> str:
    bar = f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.1f}" height="{BAR_HEIGHT}" rx="2" class="{css_class}"/>'
    return bar + draw_text(x + length + 5, y + BAR_HEIGHT - 1, label, "small")


def draw_chart(results: DeviceResults) -> str:
    """Shows the batch-1 models, so that the mean is the table's and the README's."""
    speedups = collect_values(results, get_fp16_speedup, BATCH_1_MODELS)
    tflare_us = collect_values(results, select_fp16("stream_us"), speedups)
    peer_us = collect_values(results, select_baseline("best_peer_us"), speedups)
    scale = MAX_BAR_LENGTH / max(*tflare_us.values(), *peer_us.values())
    title = f"Microseconds per inference, fp16, batch 1, on {results.device}; shorter is faster"
    elements = [
        draw_text(MARGIN, 26, title, "strong"),
        draw_bar(MARGIN, 42, BAR_HEIGHT, "tflare", "tflare, cuda"),
        draw_bar(LABEL_WIDTH, 42, BAR_HEIGHT, "peer", "Best of PyTorch cuDNN, PyTorch Inductor and XLA"),
        draw_text(WIDTH - MARGIN, HEADER_HEIGHT - 10, "Speedup", "strong", "end"),
    ]
    for i, (model, speedup) in enumerate(speedups.items()):
        y = HEADER_HEIGHT + i * ROW_HEIGHT
        elements += [
            draw_text(LABEL_WIDTH - 10, y + BAR_HEIGHT + 5, model, anchor="end"),
            draw_bar(LABEL_WIDTH, y, tflare_us[model] * scale, "tflare", f"{tflare_us[model]:.0f}"),
            draw_bar(LABEL_WIDTH, y + BAR_HEIGHT + 1, peer_us[model] * scale, "peer", f"{peer_us[model]:.0f}"),
            draw_text(WIDTH - MARGIN, y + BAR_HEIGHT + 5, f"{speedup:.2f}\N{MULTIPLICATION SIGN}", anchor="end"),
        ]
    height = HEADER_HEIGHT + len(speedups) * ROW_HEIGHT + FOOTER_HEIGHT
    footer = f"Geometric mean: {statistics.geometric_mean(speedups.values()):.2f}\N{MULTIPLICATION SIGN}"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}" role="img">',
            f"<title>{escape(title)}</title><style>{STYLE}</style>",
            '<rect width="100%" height="100%" rx="6" class="background"/>',
            *elements,
            draw_text(WIDTH - MARGIN, height - MARGIN, footer, "strong", "end"),
            "</svg>\n",
        ]
    )
