"""Prints a run's measurements as they arrive, with their ratios to the peers on the same kind of device."""

from bench.markdown import format_header, format_number, format_row
from bench.peers.baselines import get_baseline
from bench.results import DeviceResults, Record, compute_ratio
from bench.runs.command import Report
from bench.runs.goals import Goal, format_summary
from bench.runs.recording import normalize_device_name


class ComparisonTable:
    def __init__(self, title: str, formats: dict[str, str], goals: list[Goal], baselines: list[Record]) -> None:
        """Prints the header. `formats` gives the format specification of each metric to print."""
        self._formats, self._goals, self._baselines = formats, goals, baselines
        self._ratios: list[dict[str, float]] = [{} for _ in goals]
        self._device = "no device"
        print(f"\n### {title}\n\n{format_header(['model', *formats, *(goal.heading for goal in goals)])}", flush=True)

    def print_row(self, model: str, report: Report) -> None:
        if "failure" in report:
            print(format_row([model, f"FAILED: {report['failure']}"]), flush=True)
            return
        self._device = normalize_device_name(report["device"])
        results = DeviceResults(self._baselines, self._device)
        cells = [format(report[metric], format_spec) for metric, format_spec in self._formats.items()]
        for goal, ratios in zip(self._goals, self._ratios, strict=True):
            ratio = compute_ratio(get_baseline(results, model, goal.baseline), report[goal.metric])
            cells.append(format_number(ratio, ".2f"))
            if ratio is not None:
                ratios[model] = ratio
        print(format_row([model, *cells]), flush=True)

    def print_summary(self) -> None:
        print(f"\nOn {self._device}.\n", *map(format_summary, self._goals, self._ratios), sep="\n", flush=True)
