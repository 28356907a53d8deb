"""examples/elastic.py, with deaths at fixed steps, where a fault's time could come too early."""

import os
import signal
import time

from examples import elastic

SIZE = int(os.environ["WORLD_SIZE"])
DEATHS = {"0": 10, "2": 30}  # by the rank that a worker was started as
WAITS = 20, 40  # the job stays at these steps until it is whole again

_next_state = elastic.next_state


def next_state(comm, state, steps):
    if os.environ["WIRESUM_RESTARTS"] == "0" and DEATHS.get(os.environ["RANK"]) == state.step:
        os.kill(os.getpid(), signal.SIGKILL)
    if state.step in WAITS and comm.size < SIZE:
        time.sleep(0.05)
        return state
    blocks = comm.stats()["blocks"]
    following = _next_state(comm, state, steps)
    assert comm.stats()["blocks"] > blocks, "the switches did not sum"
    return following


if __name__ == "__main__":
    elastic.next_state = next_state
    elastic.main()
