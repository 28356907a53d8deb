"""What it costs to outlive a rank. The argument names a part, and rank 0 prints its seconds."""

import contextlib
import json
import os
import signal
import sys
import threading
import time

import numpy as np

import wiresum

STEP, FIRST_SUM = 1 << 20, 1 << 14  # elements of float32
STEPS = 4  # that are timed together
ROUNDS = 5


def seconds_a_step(comm: wiresum.Communicator, guarded: bool = False) -> float:
    x = np.random.default_rng(comm.rank).standard_normal(STEP, np.float32)
    comm.barrier()
    began = time.monotonic()
    for _ in range(STEPS):
        comm.allreduce(x, algorithm="network")
        if guarded and not (comm.agree(True) and comm.grow() is comm):
            sys.exit("the job was not quiet")
    return slowest(comm, time.monotonic() - began) / STEPS


def slowest(comm: wiresum.Communicator, seconds: float) -> float:
    return float(comm.allreduce(np.array([seconds]), "max")[0])


def typical_step(comm: wiresum.Communicator) -> float:
    return float(np.median([seconds_a_step(comm) for _ in range(ROUNDS)]))


def outlive(comm: wiresum.Communicator, victim: int) -> tuple[wiresum.Communicator, float]:
    """The survivors, and the time from a death in mid-call to the end of their first sum."""
    x = np.random.default_rng(comm.rank).standard_normal(STEP, np.float32)
    comm.allreduce(x, algorithm="network")
    death = slowest(comm, time.monotonic()) + 0.15  # the hosts share this clock
    if comm.rank == victim:
        threading.Timer(death - time.monotonic(), os.kill, [os.getpid(), signal.SIGKILL]).start()
    with contextlib.suppress(wiresum.PeerLostError):
        while True:
            comm.allreduce(x, algorithm="network")
    comm.agree(False)
    comm = comm.shrink()
    first = comm.allreduce(np.full(FIRST_SUM, comm.rank, np.float32), algorithm="network")
    took = time.monotonic() - death
    assert (first == sum(range(comm.size))).all()
    return comm, slowest(comm, took)


def main() -> None:
    comm = wiresum.init().grow()
    figures: object
    match sys.argv[1]:
        case "quiet":  # in turn, so that a change in the machine's speed meets both
            rounds = [[seconds_a_step(comm), seconds_a_step(comm, True)] for _ in range(ROUNDS)]
            figures = np.median(rounds, axis=0).tolist()
        case "kill-first":
            comm, recovery = outlive(comm, 0)
            figures = recovery, typical_step(comm)
        case "kill-last":
            comm, figures = outlive(comm, comm.size - 1)
        case _:
            figures = typical_step(comm)
    if comm.rank == 0:
        print(json.dumps(figures))
    comm.close()


if __name__ == "__main__":
    main()
