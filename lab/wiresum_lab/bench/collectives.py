"""Times a sweep's collectives, on one of its ranks."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import wiresum

from ..model.workloads import Case
from .libraries import Library, Wiresum
from .peers import Peer, ThroughTorch, needs_barrier
from .stopwatch import Effort, measure
from .sweep import Sweep
from .table import Row


def _rows(
    comm: wiresum.Communicator,
    own: Mapping[str, Library],
    peers: Sequence[Peer],
    sweep: Sweep,
    case: Case,
    effort: Effort,
) -> Iterator[Row]:
    algorithms = sweep.algorithms_for(case.collective)
    libraries: list[Library] = [*(own[name] for name in algorithms), *peers]
    with_barrier = needs_barrier(case.collective.name, case.size)
    for peer in peers:
        peer.with_barrier = with_barrier
    counts_drops = case.collective.name == "alltoallv" and effort.drops is not int
    if not counts_drops:
        effort = dataclasses.replace(effort, drops=int)
    for index, measured in enumerate(measure(comm, libraries, case, effort)):
        ours = index < len(algorithms)
        yield {
            "collective": case.collective.name,
            "library": libraries[index].name,
            "algorithm": algorithms[index] if ours else None,
            "choice": measured.choice,
            "with_barrier": with_barrier and not ours,
            "bytes": case.size,
            "count": case.count,
            "calls": measured.calls,
            "seconds": measured.seconds,
            "sent_ratio": measured.sent / case.size if case.size else None,
            "received_ratio": measured.received / case.size if case.size else None,
            "wrong": measured.wrong,
            "drops": measured.drops if counts_drops else None,
        }


def time_collectives(
    comm: wiresum.Communicator, peers: Sequence[Peer], sweep: Sweep, effort: Effort
) -> Iterator[list[Row]]:
    """The rows of each collective and size."""
    own: dict[str, Library] = {
        name: (ThroughTorch if sweep.torch else Wiresum)(comm, name, sweep.precision)
        for name in dict.fromkeys(["auto", *sweep.algorithms])
    }
    data = sweep.data(comm.size)
    for collective, size in sweep.cases(comm.size):
        yield list(_rows(comm, own, peers, sweep, Case(collective, size, data, comm.rank), effort))
