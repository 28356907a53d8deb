import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from wiresum._bootstrap.rendezvous import World
from wiresum._communicator import Communicator


@pytest.fixture
def master():
    """An address for rank 0, which stays this test's own.

    The kernel gives nobody a port that is bound. But while its holder does not listen, whoever asks
    for it by number with SO_REUSEADDR may, as rank 0 and torch's store do.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("", 0))
        yield "127.0.0.1", holder.getsockname()[1]


@pytest.fixture
def on_ranks(master):
    """Runs `work(comm)` on each of `size` ranks over loopback. Gives each one's value or error.

    `hosts` has a letter for each rank. Ranks with different ones talk over TCP.
    """

    def run(size, work, timeout=20.0, ranks=None, hosts=None, tunings=None):
        def as_rank(rank):
            try:
                world = World(rank, size, master, hosts[rank] if hosts else "a")
                with Communicator(world, timeout, tunings and tunings[rank]) as comm:
                    return work(comm)
            except Exception as error:
                return error

        with ThreadPoolExecutor(size) as pool:
            return list(pool.map(as_rank, ranks or range(size)))

    return run
