"""Ends a stream at a stop sequence. Output that may be the start of one is buffered until it is known not to be."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

_Chunk = TypeVar("_Chunk", str, tuple[int, ...])


def truncate_at_stop(chunks: Iterable[_Chunk], stops: Sequence[_Chunk]) -> Iterator[_Chunk]:
    """Yields the contents of `chunks` before the first occurrence of any of `stops`, in non-empty chunks."""
    buffered: _Chunk | None = None
    for chunk in chunks:
        buffered = chunk if buffered is None else buffered + chunk
        starts = range(len(buffered))
        stop_starts = [start for start in starts for stop in stops if buffered[start : start + len(stop)] == stop]
        if stop_starts:
            buffered = buffered[: stop_starts[0]]
            break
        partial_starts = [
            start for start in starts for stop in stops if buffered[start:] == stop[: len(starts) - start]
        ]
        ready_length = min(partial_starts, default=len(buffered))
        if ready_length:
            yield buffered[:ready_length]
            buffered = buffered[ready_length:]
    if buffered:
        yield buffered
