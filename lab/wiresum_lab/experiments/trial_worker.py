"""One rank of one job of an experiment: sums, checks every sum, and notes its progress."""

import contextlib
import json
import sys
import time
from pathlib import Path

import numpy as np

import wiresum

_SAMPLE = 0.1  # seconds


def wait_for_start(signal: Path) -> None:
    """So that all jobs, and the faults' clock, start together however long each took to load."""
    print("ready", flush=True)
    while not signal.exists():
        time.sleep(0.005)


def main() -> None:
    start, size, calls, seed = Path(sys.argv[1]), *map(int, sys.argv[2:])
    with wiresum.init() as comm:
        # Whole numbers, so that the sum is exact. Offset by the call, so that a stale one is wrong.
        generators = [np.random.default_rng([seed, rank]) for rank in range(comm.size)]
        expected = np.zeros(size // 4, np.float32)
        for rank, generator in enumerate(generators):
            values = generator.integers(1024, size=size // 4, dtype=np.int16)
            expected += values
            if rank == comm.rank:
                own = values.astype(np.float32)
        x = own.copy()
        wait_for_start(start)

        progress, durations, wrong = [(time.time(), 0)], [], 0
        for call in range(calls):
            np.add(own, call % 1024, out=x)
            comm.barrier()
            began = time.time()
            work = comm.allreduce(x, algorithm="network", async_op=True)
            while not work.is_completed():
                with contextlib.suppress(wiresum.TimeoutError):
                    work.wait(_SAMPLE)
                if time.time() > progress[-1][0] + _SAMPLE / 2:
                    progress.append((time.time(), comm.stats()["blocks"]))
            work.wait()
            durations.append(time.time() - began)
            comm.barrier()  # or checking would take the cores from ranks that still sum
            x -= call % 1024 * comm.size
            wrong += int(np.count_nonzero(x != expected))
        stats = comm.stats()
        if progress[-1][1] != stats["blocks"]:
            progress.append((time.time(), stats["blocks"]))
    print(json.dumps({"progress": progress, "calls": durations, "wrong": wrong, "stats": stats}))


if __name__ == "__main__":
    main()
