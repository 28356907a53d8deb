"""The processor time of many calls that are under way at once, and of ten times as many."""

import json
import time
from collections.abc import Callable

import numpy as np
import numpy.typing as npt

import wiresum

Rows = npt.NDArray[np.float64]


def sends(comm: wiresum.Communicator, rows: Rows) -> None:
    """All wait before the first receive is posted, and are taken in the opposite order."""
    tagged = list(enumerate(rows))
    works = [comm.send(row, 1, tag, async_op=True) for tag, row in tagged if comm.rank == 0]
    comm.barrier()
    if comm.rank == 1:
        works = [comm.recv(row, 0, tag, async_op=True) for tag, row in reversed(tagged)]
    for work in works:
        work.wait()


def persistent_sums(comm: wiresum.Communicator, rows: Rows) -> None:
    requests = [comm.allreduce_init(row, algorithm="network") for row in rows]
    comm.match(requests)
    queue = comm.queue()
    queue.enqueue_start(requests)
    queue.enqueue_wait(requests)
    queue.wait()


def cost(
    comm: wiresum.Communicator, run: Callable[[wiresum.Communicator, Rows], None], count: int
) -> float:
    began = time.process_time()
    run(comm, np.ones((count, 4)))
    return float(comm.allreduce(np.array([time.process_time() - began]), "max")[0])


if __name__ == "__main__":
    with wiresum.init() as comm:
        counts = {sends: 5000, persistent_sums: 1000}
        costs = {
            run.__name__: [cost(comm, run, count), cost(comm, run, 10 * count)]
            for run, count in counts.items()
        }
        if comm.rank == 0:
            print(json.dumps(costs))
