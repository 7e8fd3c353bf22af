"""Converts keyword options to the strings that the engine and the delegate parse."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

Option = str | int | bool | os.PathLike[str] | Sequence[str | int] | None


def format_options(options: Mapping[str, Option]) -> dict[str, str]:
    """Omits options whose value is None, which keep their defaults. Joins the entries of a list with commas."""
    return {
        key: ",".join(map(str, value)) if isinstance(value, Sequence) and not isinstance(value, str) else str(value)
        for key, value in options.items()
        if value is not None
    }
