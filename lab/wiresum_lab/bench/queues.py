"""Times `pingpong` and `halo` on one rank: a loop in a queue, beside the same in plain calls."""

import statistics
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

import wiresum

from .libraries import Wiresum
from .loops import LOOPS, Loop, Messenger, Run
from .stopwatch import Effort, span, time_calls
from .sweep import Sweep

# The ways take turns, a batch each in every round, so that noise strikes them alike.
_ROUNDS = 7
_TRIAL_STEPS, _MOST_STEPS = 4, 2000


class Way(NamedTuple):
    messenger: Messenger
    mode: str | None
    prepare: Callable[[int], Run]


def _batch(
    comm: wiresum.Communicator, loop: Loop, way: Way, steps: int, effort: Effort
) -> tuple[float, int]:
    """The seconds of a step, and what was wrong."""
    started, ended = time_calls(comm, [way.prepare(steps)])
    comm.barrier()  # before `settle`, in which Open MPI would spin beside ranks that still work
    way.messenger.settle()
    own = np.array([started, ended, loop.wrong(steps)])
    starts, ends, wrong = comm.allgather(np.empty((comm.size, 3)), own).T
    return span(starts, ends, effort.one_clock) / steps, int(wrong.sum())


def _rows(
    comm: wiresum.Communicator, loop: Loop, peers: Sequence[Messenger], effort: Effort
) -> list[dict[str, Any]]:
    own = Wiresum(comm)
    ways = [Way(own, mode, partial(loop.queued, mode)) for mode in loop.queued_modes]
    ways.append(Way(own, "blocking", partial(loop.plain, own)))
    ways += [Way(peer, None, partial(loop.plain, peer)) for peer in peers]

    trials = [_batch(comm, loop, way, effort.warmup or _TRIAL_STEPS, effort) for way in ways]
    typical = statistics.median(seconds for seconds, _ in trials)
    steps = effort.calls or max(1, min(_MOST_STEPS, int(effort.budget / _ROUNDS / typical)))
    batches: list[list[tuple[float, int]]] = [[] for _ in ways]
    order = deque(range(len(ways)))
    for _ in range(_ROUNDS):
        order.rotate(-1)
        for index in order:
            batches[index].append(_batch(comm, loop, ways[index], steps, effort))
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


def time_loops(
    comm: wiresum.Communicator, peers: Sequence[Messenger], sweep: Sweep, effort: Effort
) -> Iterator[list[dict[str, Any]]]:
    """The rows of each loop and size."""
    kernels = str(files("wiresum_lab") / "liblife.so")
    for name in sweep.collectives:
        for size in dict.fromkeys(map(LOOPS[name].rounded, sweep.sizes)):
            rows = _rows(comm, LOOPS[name](comm, size, sweep.seed, kernels), peers, effort)
            yield [{"collective": name, "bytes": size, **row} for row in rows]
