"""What WIRESUM_TRACE costs: `python benchmarks/tracing.py`, on a machine that does nothing else.

Two ranks have three communicators, of which one is traced. They time short runs of calls on each in
turn, so whatever else happens to the machine happens to all three. The second untraced one shows
how large a difference is only noise.
"""

import argparse
import os
import socket
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from wiresum._bootstrap.rendezvous import World
from wiresum._communicator import Communicator

SIZES = 8, 1 << 10, 64 << 10, 1 << 20, 16 << 20  # bytes
HOSTS = {"shared memory": "aa", "TCP": "ab"}  # a letter for each rank
RUN = 0.02  # seconds; each has its share of the trace's writes
PARTS = 3
GOAL = 0.03

# A trace gives each of its first calls a slice, however short. This measures what comes after.
WARM_UP_CALLS, WARM_UP_RUNS = 3000, 20

Times = list[list[float]]  # for each round, a call's seconds: untraced, traced, untraced


def _seconds_per_call(comm: Communicator, x: np.ndarray, calls: int) -> float:
    comm.barrier()
    began = time.perf_counter()
    for _ in range(calls):
        comm.allreduce(x, "max")
    return (time.perf_counter() - began) / calls


def _measure(world: Communicator, size: int, seconds: float, folder: str) -> Times:
    """Each part has new communicators, since where their memory lies makes a difference too."""
    x = np.random.default_rng(world.rank).random(size // 4, np.float32)
    times: Times = []
    for _ in range(PARTS):
        comms = []
        for trace in "", folder, "":
            os.environ["WIRESUM_TRACE"] = trace
            comm = world.split(0)
            assert comm is not None
            comms.append(comm)
        once = np.array([min(_seconds_per_call(comm, x, 5) for comm in comms * 3)])
        calls = max(1, round(RUN / world.allreduce(once, "max")[0]))
        _seconds_per_call(comms[1], x, min(WARM_UP_CALLS, WARM_UP_RUNS * calls))
        until = time.monotonic() + seconds / PARTS
        while world.allreduce(np.array([time.monotonic() < until], np.uint8), "min")[0]:
            order = np.roll(range(3), len(times))
            taken = {int(each): _seconds_per_call(comms[each], x, calls) for each in order}
            times.append([taken[each] for each in range(3)])
        for comm in comms:
            comm.close()
    return times


def _as_rank(rank: int, hosts: str, port: int, seconds: float) -> list[Times]:
    os.environ["WIRESUM_TRACE"] = ""
    with Communicator(World(rank, len(hosts), ("127.0.0.1", port), hosts[rank]), 60) as world:
        results = []
        for size in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                results.append(_measure(world, size, seconds, folder))
        return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4.5, help="for each row")
    seconds = parser.parse_args().seconds
    print(f"{'through':14} {'bytes':>10} {'untraced, us':>13} {'traced':>8} {'noise':>7}")
    for transport, hosts in HOSTS.items():
        with socket.socket() as holder, ProcessPoolExecutor(2, get_context("spawn")) as pool:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            port = holder.getsockname()[1]
            ranks = [pool.submit(_as_rank, rank, hosts, port, seconds) for rank in range(2)]
            results, _ = (rank.result() for rank in ranks)
        for size, times in zip(SIZES, results, strict=True):
            plain = statistics.median(first for first, _, _ in times)
            cost = statistics.median(2 * traced / (a + b) for a, traced, b in times) - 1
            noise = statistics.median(b / a for a, _, b in times) - 1
            verdict = f"  over the goal of {GOAL:.0%}" * (cost > GOAL)
            figures = f"{plain * 1e6:13,.1f} {cost:+8.1%} {noise:+7.1%}"
            print(f"{transport:14} {size:10,} {figures}{verdict}")


if __name__ == "__main__":
    main()
