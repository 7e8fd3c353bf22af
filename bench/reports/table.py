"""Formats a table with one row per model, and the caption that states where its values were measured."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from bench.markdown import format_header, format_number, format_row
from bench.models.catalog import BATCH_1_MODELS
from bench.peers.baselines import get_baseline
from bench.results import DeviceResults, Record, compute_ratio

# Returns a model's value, or None if it was not measured.
Getter = Callable[[DeviceResults, str], float | None]


def select_metric(benchmark: str, configuration: str, metric: str) -> Getter:
    return lambda results, model: results.get_metric(benchmark, configuration, model, metric)


def select_baseline(baseline: str) -> Getter:
    return lambda results, model: get_baseline(results, model, baseline)


def select_ratio(numerator: Getter, denominator: Getter) -> Getter:
    return lambda results, model: compute_ratio(numerator(results, model), denominator(results, model))


def collect_values(results: DeviceResults, getter: Getter, models: Iterable[str]) -> dict[str, float]:
    return {model: value for model in models if (value := getter(results, model)) is not None}


def format_mean(results: DeviceResults, getter: Getter, models: Sequence[str], format_spec: str) -> str:
    """Returns the geometric mean, followed by the model count if some of `models` were not measured."""
    values = collect_values(results, getter, models)
    if not values:
        return "-"
    mean = format(statistics.geometric_mean(values.values()), format_spec)
    return mean if len(values) == len(models) else f"{mean} ({len(values)} of {len(models)})"


@dataclass(frozen=True)
class Column:
    heading: str
    get_value: Getter
    format_spec: str
    # How the row of geometric means shows this column.
    mean_style: Literal["omitted", "plain", "bold"] = "omitted"


def make_ratio_column(heading: str, baseline: str, get_tflare_value: Getter) -> Column:
    return Column(heading, select_ratio(select_baseline(baseline), get_tflare_value), ".2f", "bold")


def format_table(results: DeviceResults, columns: list[Column], labels: dict[str, str], heading: str = "Model") -> str:
    """`labels` gives each row's label by model name."""
    lines = [format_header([heading, *(column.heading for column in columns)])]
    for model, label in labels.items():
        cells = [format_number(column.get_value(results, model), column.format_spec) for column in columns]
        lines.append(format_row([label, *cells]))
    if any(column.mean_style != "omitted" for column in columns):
        cells = [_format_mean_cell(results, column) for column in columns]
        lines.append(format_row(["**Geometric mean, batch 1**", *cells]))
    return "\n".join(lines)


def _format_mean_cell(results: DeviceResults, column: Column) -> str:
    if column.mean_style == "omitted":
        return ""
    mean = format_mean(results, column.get_value, BATCH_1_MODELS, column.format_spec)
    return f"**{mean}**" if column.mean_style == "bold" else mean


def _describe_sessions(records: Iterable[Record]) -> str:
    sessions = {", ".join(filter(None, [each.driver and f"driver {each.driver}", each.date])) for each in records}
    return " and ".join(sorted(sessions - {""}))


def format_caption(results: DeviceResults) -> str:
    """Names the device, and the drivers, dates and notes of the values that have been read from `results`."""
    accessed = results.accessed.values()
    tflare_sessions = _describe_sessions(record for record, _ in accessed if record.benchmark != "peers")
    peer_sessions = _describe_sessions(record for record, _ in accessed if record.benchmark == "peers")
    details = [tflare_sessions, f"peers: {peer_sessions}" if peer_sessions not in ("", tflare_sessions) else ""]
    suffix = f" ({'; '.join(filter(None, details))})" if any(details) else ""
    notes = sorted({record.notes[metric] for record, metric in accessed if metric in record.notes})
    return " ".join([f"Measured on {results.device}{suffix}.", *notes])
