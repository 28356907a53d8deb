"""Rendezvous in a store that earlier attempts have used, as after torchrun's restarts."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import wiresum
from wiresum._bootstrap.messages import Deadline
from wiresum._bootstrap.store import StoreRendezvous
from wiresum._communicator import from_store


class Killed(BaseException):
    pass


class Store:
    """One rank's end of a store. The rank dies in place of its write number `last`."""

    def __init__(self, values, last=None):
        self.values, self.last, self.writes = values, last, itertools.count()
        self.has_looked = threading.Event()

    def set(self, key, value):
        if next(self.writes) == self.last:
            raise Killed
        self.values[key] = value.encode()

    def get(self, key):
        return self.values[key]

    def check(self, keys):
        self.has_looked.set()
        return all(key in self.values for key in keys)


def attempt(values, label, order, size=3, seconds=20.0, deaths=None, global_ranks=()):
    """The ranks in `order` come one after the other. Gives each one's endpoints or error."""

    def as_rank(rank, store):
        with contextlib.suppress(Killed):
            try:
                rendezvous = StoreRendezvous(store, rank, size, global_ranks)
                return rendezvous(f"{label}{rank}", Deadline(seconds))
            except wiresum.Error as error:
                return error
        store.has_looked.set()
        return None

    with ThreadPoolExecutor(len(order)) as pool:
        results = []
        for rank in order:
            store = Store(values, (deaths or {}).get(rank))
            results.append(pool.submit(as_rank, rank, store))
            store.has_looked.wait()
    return [result.result() for result in results]


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0), (2, 0, 1)])
@pytest.mark.parametrize("deaths", [{}, {0: 0}, {0: 1}, {1: 0}, {1: 0, 2: 0}])
def test_no_endpoint_of_an_earlier_attempt_is_believed(order, deaths):
    values = {}
    attempt(values, "first", (0, 1, 2))
    attempt(values, "second", (0, 1, 2), seconds=0.03, deaths=deaths)
    assert attempt(values, "third", order) == [["third0", "third1", "third2"]] * 3


def test_a_job_may_restart_with_another_size():
    values = {}
    for size in 3, 2, 4:
        endpoints = [f"{size}:{rank}" for rank in range(size)]
        assert attempt(values, f"{size}:", range(size)[::-1], size) == [endpoints] * size


def test_a_rank_that_waits_on_meets_a_rank_0_that_has_restarted():
    values = {}
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(attempt, values, "old", [1], size=2)
        assert attempt(values, "old", [0], size=2, deaths={0: 1}) == [None]
        assert attempt(values, "new", [0], size=2) == waiting.result() == [["new0", "old1"]]


@pytest.mark.parametrize(
    ("present", "named"), [((0, 1), "rank 2 (global rank 9)"), ((1, 2), "rank 0 (global rank 4)")]
)
def test_who_came_only_to_an_earlier_attempt_is_named(present, named):
    values = {}
    attempt(values, "first", (0, 1, 2))
    for error in attempt(values, "second", present, seconds=0.5, global_ranks=(4, 6, 9)):
        assert isinstance(error, wiresum.TimeoutError)
        assert f"waiting for {named} to call" in str(error)


def test_a_store_that_has_gone_is_named():
    class Gone(Store):
        def check(self, keys):
            raise RuntimeError("Connection reset by peer\nand a C++ stack")

    with pytest.raises(wiresum.PeerLostError, match=r"lost torch's store.*reset by peer$"):
        StoreRendezvous(Gone({}), 1, 2)("endpoint", Deadline(20))


def test_in_torchs_store_after_an_attempt_that_one_rank_missed():
    dist = pytest.importorskip("torch.distributed", reason="torch is not installed")
    server = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)

    def as_rank(rank, timeout=60):
        with from_store(dist.TCPStore("127.0.0.1", server.port), rank, 2, timeout) as comm:
            return comm.allreduce(np.array([rank + 1]))[0]

    with ThreadPoolExecutor(2) as pool:
        for alone in 0, 1:
            with pytest.raises(wiresum.TimeoutError, match=f"waiting for rank {1 - alone}"):
                as_rank(alone, 0.05)
            assert list(pool.map(as_rank, (1, 0))) == [3, 3]
