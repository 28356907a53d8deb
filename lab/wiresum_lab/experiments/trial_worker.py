"""One rank of one job of an experiment: makes the calls, checks each, and notes its progress.

Its notes are lines of JSON in a file. Each is written at once, so that they outlast a kill.
"""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import wiresum
from wiresum._sizes import WORD_BYTES

from ..model.workloads import COLLECTIVES, ROOT, Array, Data

ORDERS = "trial.json"  # in the fabric's folder

_SAMPLE = 0.1  # seconds


def notes_of(folder: Path, run_id: str, rank: int) -> Path:
    return folder / f"{run_id}-{rank}.jsonl"


def wait_for_start(signal: Path) -> None:
    """So that all jobs, and the faults' clock, start together however long each took to load."""
    print("ready", flush=True)
    while not signal.exists():
        time.sleep(0.005)


class _Buffers:
    """Each call's numbers are less by an offset of its own, so that a stale result is wrong."""

    def __init__(self, comm: wiresum.Communicator, orders: dict[str, Any]) -> None:
        self._comm, self._algorithm = comm, orders["algorithm"]
        self._collective = collective = COLLECTIVES[orders["collective"]]
        data = Data(comm.size, seed=orders["seed"], traffic=orders["traffic"])
        self._workload = collective.workload(
            data, comm.rank, collective.count(orders["size"], data)
        )
        self._x = _like(self._workload.x)
        self._out = self._x if collective.in_place else _like(self._workload.expected)

    def fill(self, offset: int) -> None:
        if self._out is not None and self._out is not self._x:
            self._out.fill(np.nan)
        if self._workload.x is not None:
            np.subtract(self._workload.x, offset, out=self._x)

    def start(self) -> wiresum.Work[Any]:
        collective = self._collective
        arguments: list[object] = [self._x] if collective.in_place else [self._out, self._x]
        if collective.name == "alltoallv":
            arguments += [self._workload.send_counts, self._workload.recv_counts]
        root = {"root": ROOT} if collective.rooted else {}
        call: Callable[..., wiresum.Work[Any]] = getattr(self._comm, collective.name)
        return call(*arguments, **root, algorithm=self._algorithm, async_op=True)

    def count_wrong(self, offset: int) -> int:
        if self._workload.expected is None or self._out is None:
            return 0
        self._out += offset * (self._comm.size if self._collective.reduces else 1)
        return int(np.count_nonzero(self._out != self._workload.expected))


def _like(array: Array | None) -> Array | None:
    return None if array is None else np.empty_like(array)


def _make_calls(
    comm: wiresum.Communicator, buffers: _Buffers, calls: int, note: Callable[..., None]
) -> None:
    def sample() -> None:
        if comm.rank == 0:
            note("progress", at=time.time(), blocks=comm.stats()["blocks"])

    for call in range(calls):
        buffers.fill(call % 1024)
        sample()
        comm.barrier()
        began = time.time()
        work = buffers.start()
        note("began", at=began)
        while not work.is_completed():
            with contextlib.suppress(wiresum.TimeoutError):
                work.wait(_SAMPLE)
            if not work.is_completed():
                sample()
        work.wait()
        ended = time.time()
        sample()
        comm.barrier()  # or checking would take the cores from ranks that still sum
        wrong = buffers.count_wrong(call % 1024)
        note("ended", at=ended, seconds=ended - began, wrong=wrong, stats=comm.stats())


def main() -> None:
    start = Path(sys.argv[1])
    orders = json.loads(start.with_name(ORDERS).read_text())
    path = notes_of(start.parent, os.environ["TORCHELASTIC_RUN_ID"], int(os.environ["RANK"]))
    with path.open("w", buffering=1) as notes:

        def note(kind: str, **values: object) -> None:
            print(json.dumps({"kind": kind, **values}), file=notes)

        try:
            with wiresum.init() as comm:
                buffers, layout = _Buffers(comm, orders), comm._planner.layout
                note("joined", block_bytes=layout.block_words * WORD_BYTES * layout.rails)
                wait_for_start(start)
                _make_calls(comm, buffers, orders["calls"], note)
        except wiresum.Error as error:
            note("failed", at=time.time(), error=(words := f"{type(error).__name__}: {error}"))
            sys.exit(words)


if __name__ == "__main__":
    main()
