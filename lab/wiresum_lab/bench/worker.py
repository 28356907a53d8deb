"""One rank of `wiresum bench`. Rank 0 prints a line of JSON for each collective and size."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import wiresum

from ..emulator.drops import ask_for_drops
from ..model.workloads import Case
from .libraries import Library, Wiresum
from .peers import PEERS, Peer, needs_barrier
from .stopwatch import Effort, measure
from .sweep import Sweep
from .table import Row

_TIMEOUT = 600  # seconds: ranks wait for each other to import torch, and for peers on slow links


def _rows(
    comm: wiresum.Communicator, peers: Sequence[Peer], sweep: Sweep, case: Case
) -> Iterator[dict[str, Any]]:
    algorithms = sweep.algorithms_for(case.collective)
    libraries: list[Library] = [
        *(Wiresum(comm, name, sweep.precision) for name in algorithms),
        *peers,
    ]
    with_barrier = needs_barrier(case.collective.name, case.size)
    for peer in peers:
        peer.with_barrier = with_barrier
    uneven = case.collective.name == "alltoallv"
    effort = Effort(sweep.budget, sweep.iterations, sweep.warmup, ask_for_drops if uneven else int)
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
            "drops": measured.drops if uneven else None,
        }


def _collectives(
    comm: wiresum.Communicator, peers: Sequence[Peer], sweep: Sweep
) -> Iterator[list[Row]]:
    data = sweep.data(comm.size)
    for collective, size in sweep.cases(comm.size):
        yield list(_rows(comm, peers, sweep, Case(collective, size, data, comm.rank)))


def serve(cases: Callable[[wiresum.Communicator, Any, Sweep], Iterator[list[Row]]]) -> None:
    """A worker's whole life. `cases` takes the peers too, and gives the rows of each size."""
    sweep = Sweep(**json.loads(sys.argv[-1]))
    try:
        with wiresum.init(timeout=_TIMEOUT) as comm:
            peers = [PEERS[name](comm.rank, comm.size) for name in sweep.against]
            for rows in cases(comm, peers, sweep):
                if comm.rank == 0:
                    print(json.dumps({"rows": rows}), flush=True)
            for peer in peers:
                peer.close()
    except wiresum.Error as error:
        sys.exit(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    serve(_collectives)
