"""Formats Markdown tables."""

from collections.abc import Iterable, Sequence


def format_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def format_header(headings: Sequence[str], label_count: int = 1) -> str:
    """The first `label_count` columns are left-aligned, and the others right-aligned."""
    return f"{format_row(headings)}\n|{'---|' * label_count}{'--:|' * (len(headings) - label_count)}"


def format_number(value: float | None, format_spec: str) -> str:
    """Returns "-" for a value that was not measured."""
    return "-" if value is None else format(value, format_spec)
