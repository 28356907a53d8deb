"""One rank of `wiresum bench`. Rank 0 prints a line of JSON for each collective and size."""

import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import wiresum

from .drops import ask_for_drops
from .libraries import Library, Wiresum
from .peers import PEERS, Peer, needs_barrier
from .stopwatch import Effort, measure
from .sweep import Sweep
from .workloads import Case

_TIMEOUT = 600  # seconds: ranks wait for each other to import torch, and for peers on slow links


def _rows(
    comm: wiresum.Communicator, peers: Sequence[Peer], sweep: Sweep, case: Case
) -> Iterator[dict[str, Any]]:
    algorithms = sweep.algorithms_for(case.collective)
    libraries: list[Library] = [*(Wiresum(comm, name) for name in algorithms), *peers]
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


def run_sweep(comm: wiresum.Communicator, sweep: Sweep) -> None:
    peers = [PEERS[name](comm.rank, comm.size) for name in sweep.against]
    data = sweep.data(comm.size)
    for collective, size in sweep.cases(comm.size):
        rows = list(_rows(comm, peers, sweep, Case(collective, size, data, comm.rank)))
        if comm.rank == 0:
            print(json.dumps({"rows": rows}), flush=True)
    for peer in peers:
        peer.close()


if __name__ == "__main__":
    try:
        with wiresum.init(timeout=_TIMEOUT) as communicator:
            run_sweep(communicator, Sweep(**json.loads(sys.argv[1])))
    except wiresum.Error as error:
        sys.exit(f"{type(error).__name__}: {error}")
