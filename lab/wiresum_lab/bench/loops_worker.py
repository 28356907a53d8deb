"""One rank of `wiresum bench pingpong` or `halo`. Rank 0 prints a line of JSON for each size."""

import statistics
import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import wiresum

from .libraries import Wiresum
from .loops import LOOPS, Loop, Messenger, Run
from .stopwatch import time_calls
from .sweep import Sweep
from .worker import serve

# The ways take turns, a batch each in every round, so that noise strikes them alike.
_ROUNDS = 7
_TRIAL_STEPS, _MOST_STEPS = 4, 2000


class Way(NamedTuple):
    messenger: Messenger
    mode: str | None
    prepare: Callable[[int], Run]


def _batch(comm: wiresum.Communicator, loop: Loop, way: Way, steps: int) -> tuple[float, int]:
    """The seconds of a step, from the first rank's start to the last one's end; what was wrong."""
    started, ended = time_calls(comm, [way.prepare(steps)])
    comm.barrier()  # before `settle`, in which Open MPI would spin beside ranks that still work
    way.messenger.settle()
    own = np.array([started, ended, loop.wrong(steps)])
    starts, ends, wrong = comm.allgather(np.empty((comm.size, 3)), own).T
    return float(ends.max() - starts.min()) / steps, int(wrong.sum())


def _rows(
    comm: wiresum.Communicator, loop: Loop, peers: list[Messenger], sweep: Sweep
) -> list[dict[str, Any]]:
    own = Wiresum(comm)
    ways = [Way(own, mode, partial(loop.queued, mode)) for mode in loop.queued_modes]
    ways.append(Way(own, "blocking", partial(loop.plain, own)))
    ways += [Way(peer, None, partial(loop.plain, peer)) for peer in peers]

    trials = [_batch(comm, loop, way, sweep.warmup or _TRIAL_STEPS) for way in ways]
    typical = statistics.median(seconds for seconds, _ in trials)
    steps = sweep.iterations or max(1, min(_MOST_STEPS, int(sweep.budget / _ROUNDS / typical)))
    batches: list[list[tuple[float, int]]] = [[] for _ in ways]
    order = deque(range(len(ways)))
    for _ in range(_ROUNDS):
        order.rotate(-1)
        for index in order:
            batches[index].append(_batch(comm, loop, ways[index], steps))
    return [
        {
            "library": way.messenger.name,
            "mode": way.mode,
            "calls": steps * _ROUNDS,
            "seconds": statistics.median(seconds for seconds, _ in timed) / loop.laps,
            "wrong": trial[1] + sum(wrong for _, wrong in timed),
        }
        for way, trial, timed in zip(ways, trials, batches, strict=True)
    ]


def _loops(
    kernels: str, comm: wiresum.Communicator, peers: list[Messenger], sweep: Sweep
) -> Iterator[list[dict[str, Any]]]:
    for name in sweep.collectives:
        for size in dict.fromkeys(map(LOOPS[name].rounded, sweep.sizes)):
            rows = _rows(comm, LOOPS[name](comm, size, sweep.seed, kernels), peers, sweep)
            yield [{"collective": name, "bytes": size, **row} for row in rows]


if __name__ == "__main__":
    serve(partial(_loops, sys.argv[1]))
