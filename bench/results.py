"""Reads, queries and updates a results file: a JSON array with one `Record` per line."""

import fcntl
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Record:
    """One benchmark's measurements of one model, in one configuration, on one kind of device."""

    benchmark: str
    device: str
    # The back end, precision and any other flags, such as "cuda fp16"; or the name of a peer.
    configuration: str
    model: str
    # None if unknown.
    driver: str | None
    date: str | None
    metrics: dict[str, float]
    # A caveat by metric name, printed under each table that shows that metric.
    notes: dict[str, str] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, str, str, str]:
        return self.benchmark, self.device, self.configuration, self.model


def read_records(path: Path) -> list[Record]:
    try:
        return [Record(**fields) for fields in json.loads(path.read_text(encoding="utf-8"))]
    except (OSError, TypeError, ValueError) as error:
        raise SystemExit(f"cannot read the results file {path}: {error}") from error


def merge_records(path: Path, new_records: list[Record]) -> None:
    """Replaces the records that have the keys of `new_records`, and keeps the others. Creates `path` if necessary."""
    # The directory is locked, not the file, because the rename replaces the file's inode.
    directory_descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(directory_descriptor, fcntl.LOCK_EX)
        old_records = read_records(path) if path.exists() else []
        by_key = {record.key: record for record in [*old_records, *new_records]}
        rows = [{name: value for name, value in asdict(by_key[key]).items() if value != {}} for key in sorted(by_key)]
        temporary_path = path.with_name(f"{path.name}.tmp")
        temporary_path.write_text("[\n" + ",\n".join(json.dumps(row, allow_nan=False) for row in rows) + "\n]\n")
        temporary_path.replace(path)
    finally:
        os.close(directory_descriptor)


class DeviceResults:
    """The records of one kind of device. Both operands of a ratio come from one instance, so devices never mix."""

    def __init__(self, records: list[Record], device: str) -> None:
        self.device = device
        self._records = {record.key: record for record in records if record.device == device}
        # The record and metric name of each value returned so far. A table's caption is derived from them.
        self.accessed: dict[tuple[str, ...], tuple[Record, str]] = {}

    def get_metric(self, benchmark: str, configuration: str, model: str, metric: str) -> float | None:
        record = self._records.get((benchmark, self.device, configuration, model))
        if record is None or metric not in record.metrics:
            return None
        self.accessed[(*record.key, metric)] = record, metric
        return record.metrics[metric]

    def list_models(self, benchmark: str, configuration: str) -> list[str]:
        records = self._records.values()
        return sorted(
            each.model for each in records if (each.benchmark, each.configuration) == (benchmark, configuration)
        )


def compute_ratio(numerator: float | None, denominator: float | None) -> float | None:
    """Returns None if either operand was not measured, or `denominator` is 0."""
    return numerator / denominator if numerator is not None and denominator else None
