"""Runs each benchmark in a separate process, so that a peer's crash or hang loses only that measurement."""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

Result = dict[str, Any]  # metrics by name, or "failure" and the reason
Measure = Callable[[], Result]
Setup = Callable[[], Measure]  # picklable; loads and compiles, and returns the timing function

MEASURE_TIMEOUT_S = 20.0


def _run_worker(setup: Setup, parent: Connection) -> None:
    try:
        start = time.perf_counter()
        measure = setup()
        parent.send({"setup_s": time.perf_counter() - start})
        parent.recv()
        parent.send(measure())
    except Exception as error:
        parent.send({"failure": f"{error!r:.300}"})


class _Worker:
    def __init__(self, setup: Setup) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, child_pipe = context.Pipe()
        self.process = context.Process(target=_run_worker, args=(setup, child_pipe))
        self.process.start()
        child_pipe.close()
        self.result: Result = {}

    def receive_result(self, deadline: float, stage: str) -> None:
        try:
            is_ready = self.pipe.poll(max(deadline - time.monotonic(), 0))
            self.result |= self.pipe.recv() if is_ready else {"failure": f"{stage} timed out"}
        except EOFError:
            self.process.join()
            self.result["failure"] = f"{stage} crashed (exit status {self.process.exitcode})"
        if "failure" in self.result:
            self.kill_process()

    def kill_process(self) -> None:
        self.process.kill()
        self.process.join()


def run_in_subprocesses(setups: Sequence[Setup], setup_timeout_s: float) -> Iterator[Result]:
    """Runs all `setups` concurrently, then times them one at a time, and yields the results in order."""
    deadline = time.monotonic() + setup_timeout_s
    workers = [_Worker(setup) for setup in setups]
    try:
        for worker in workers:
            worker.receive_result(deadline, "setup")
        for worker in workers:
            if "failure" not in worker.result:
                worker.pipe.send(None)
                worker.receive_result(time.monotonic() + MEASURE_TIMEOUT_S, "timing")
                worker.kill_process()
            yield worker.result
    finally:
        for worker in workers:
            worker.kill_process()
