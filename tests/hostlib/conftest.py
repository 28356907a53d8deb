from concurrent.futures import ThreadPoolExecutor

import pytest

from wiresum._bootstrap.rendezvous import World
from wiresum._communicator import Communicator


@pytest.fixture
def on_ranks(master):
    """Runs `work(comm)` on each of `size` ranks over loopback. Gives each one's value or error.

    `hosts` has a letter for each rank. Ranks with different ones talk over TCP.
    `timeout` holds once the ranks have met, so that a short one cannot run out while they start.
    Where `ranks` lists those that come, it holds for the rendezvous too.
    """

    def run(size, work, timeout=20.0, ranks=None, hosts=None, tunings=None):
        def as_rank(rank):
            try:
                world = World(rank, size, master, hosts[rank] if hosts else "a")
                to_meet = timeout if ranks else max(timeout, 60.0)
                with Communicator(world, to_meet, tunings and tunings[rank]) as comm:
                    comm._set_timeout(timeout)
                    return work(comm)
            except Exception as error:
                return error

        with ThreadPoolExecutor(size) as pool:
            return list(pool.map(as_rank, ranks or range(size)))

    return run
