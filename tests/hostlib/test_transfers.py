"""send and recv."""

import sys
import threading
import time

import numpy as np
import pytest

import wiresum
from tests.tensors import random_tensor


@pytest.mark.parametrize("hosts", ["aaa", "abc"])
@pytest.mark.parametrize("count", [0, 1, 16_384, 16_385, 1_500_001])
def test_round_a_ring_and_to_oneself(on_ranks, count, hosts):
    inputs = [random_tensor("int32", count, rank) for rank in range(3)]

    def work(comm):
        arrived, own = np.zeros(2 * count, np.int32)[::-2], np.zeros(count, np.int32)
        works = [
            comm.send(inputs[comm.rank], (comm.rank + 1) % 3, async_op=True),
            comm.send(inputs[comm.rank], comm.rank, async_op=True),
        ]
        assert comm.recv(arrived, (comm.rank - 1) % 3) is arrived
        comm.recv(own, comm.rank)
        for each in works:
            each.wait()
        return np.array_equal(arrived, inputs[comm.rank - 1]), np.array_equal(
            own, inputs[comm.rank]
        )

    assert on_ranks(3, work, hosts=hosts) == [(True, True)] * 3


def test_one_tag_keeps_its_order_and_others_overtake(on_ranks):
    """Together these are far more than a sender may push unasked."""
    messages = [random_tensor("int16", [3, 30_000, 90_000][i % 3], i) for i in range(120)]

    def work(comm):
        if comm.rank == 0:
            works = [comm.send(x, 1, tag=i % 2, async_op=True) for i, x in enumerate(messages)]
            comm.barrier()
            return all(each.wait() is x for each, x in zip(works, messages, strict=True))
        comm.barrier()
        return all(
            np.array_equal(comm.recv(np.empty_like(x), 0, tag), x)
            for tag in (1, 0)
            for x in messages[tag::2]
        )

    assert on_ranks(2, work) == [True, True]


def test_a_burst_of_outcomes_leaves_no_table_for_later_calls_to_scan(on_ranks):
    def work(comm):
        rows = np.zeros((500, 1))
        receives = [comm.recv(row, 0, async_op=True) for row in rows]
        for value in range(500):
            comm.send(np.array([float(value)]), 0)
        receives[-1].wait()
        return rows.sum(), sys.getsizeof(comm._calls._arrived)

    assert on_ranks(1, work) == [(sum(range(500)), sys.getsizeof({}))]


def test_short_sends_never_wait_while_they_are_received(on_ranks):
    def work(comm):
        x, total = np.full(8192, comm.rank + 1), 0
        for _ in range(100):
            comm.send(x, 1 - comm.rank)
            total += comm.recv(np.empty_like(x), 1 - comm.rank)[-1]
        return total

    assert on_ranks(2, work, timeout=5) == [200, 100]


def test_from_any_rank(on_ranks):
    def work(comm):
        if comm.rank:
            return comm.send(np.full(100_000, comm.rank), 0, tag=5)[0]
        works = [comm.recv(np.empty(100_000, int), None, tag=5, async_op=True) for _ in range(3)]
        return sorted((each.wait()[-1], each.source) for each in works)

    assert on_ranks(4, work) == [[(1, 1), (2, 2), (3, 3)], 1, 2, 3]


def test_a_transfer_passes_a_collective_that_waits(on_ranks):
    def work(comm):
        if comm.rank == 0:
            barrier = comm.barrier(async_op=True)
            comm.send(np.ones(100_000), 1)
            return barrier.wait()
        comm.recv(np.empty(100_000), 0)
        return comm.barrier()

    assert on_ranks(2, work, timeout=5) == [None, None]


@pytest.mark.parametrize("count", [10, 100_000])
def test_a_receive_that_does_not_fit_is_left_alone(on_ranks, count):
    def work(comm):
        x, error = np.full(count + comm.rank, comm.rank), None
        try:
            comm.recv(x, 0) if comm.rank else comm.send(x, 1)
        except wiresum.MismatchError as mismatch:
            error = str(mismatch)
        later = comm.recv(np.zeros(3), 0) if comm.rank else comm.send(np.ones(3), 1)
        return error, set(x), later.sum()

    message = (
        f"the ranks disagree: rank 0 sends {count:,} int64 to rank 1, "
        f"which expects {count + 1:,} int64"
    )
    assert on_ranks(2, work) == [(message if count > 10 else None, {0}, 3), (message, {1}, 3)]


@pytest.mark.parametrize("source", [1, None])
def test_a_sender_that_left_is_named(on_ranks, source):
    error, _ = on_ranks(2, lambda comm: None if comm.rank else comm.recv(np.empty(1), source))
    assert isinstance(error, wiresum.PeerLostError)
    assert "rank 1: it closed" in str(error)


def test_what_was_sent_before_closing_arrives(on_ranks):
    def work(comm):
        if comm.rank:
            return comm.send(np.ones(5), 0).sum()
        time.sleep(0.2)
        return comm.recv(np.empty(5), 1).sum()

    assert on_ranks(2, work) == [5, 5]


def test_only_a_transfer_that_is_awaited_times_out(on_ranks):
    done = threading.Event()

    def work(comm):
        early = comm.recv(np.empty(1), 1, async_op=True) if comm.rank == 0 else None
        time.sleep(1.3)
        if early is None:
            comm.send(np.ones(1), 0)
            return done.wait()
        try:
            return comm.recv(np.empty(1), 1, tag=int(early.wait()[0]))
        finally:
            done.set()

    error, _ = on_ranks(2, work, timeout=1)
    assert isinstance(error, wiresum.TimeoutError)
    assert "waiting for rank 1" in str(error)
