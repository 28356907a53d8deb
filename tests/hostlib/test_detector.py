"""When a call fails, and when it must not. Most cases run on the simulated network's clock."""

import itertools
import threading
import time

import numpy as np
import pytest

import wiresum
from tests.lossy_network import MILLISECOND, LossyNetwork
from wiresum._engine import ANY_RANK, Dtype, Status, Transfer
from wiresum._planning.planner import without_data

TIMEOUT = 200 * MILLISECOND
BARRIER = without_data("barrier").call(None, None)


class Job:
    """Ranks whose calls, waits and deaths are set for given milliseconds."""

    def __init__(self, size):
        self.network = LossyNetwork(f"star:hosts={size}", timeout=TIMEOUT / 1e9)
        self.network.ticking = False
        self.tickets = itertools.count()
        self.tensors = []  # which the engine does not keep alive
        self.word = np.zeros(1, np.uint8)

    def at(self, millisecond, rank, action):
        def act():
            action(self.network.cores[rank], self.network.now)
            self.network.advance(rank)

        self.network.after(millisecond * MILLISECOND, act)

    def call(self, millisecond, rank, call):
        ticket = next(self.tickets)
        self.at(millisecond, rank, lambda core, now: core.submit(ticket, call, now))
        return rank, ticket

    def transfer(self, millisecond, rank, sending, peer, tag=0):
        return self.call(
            millisecond, rank, Transfer("", Dtype.uint8, self.word, sending, peer, tag)
        )

    def chat(self, sender, receiver, until):
        for millisecond in range(0, until, 20):
            self.transfer(millisecond, sender, True, receiver, tag=9)

    def wait_to_receive(self, rank, peer, until):
        for millisecond in range(0, until, 5):
            self.at(millisecond, rank, lambda core, now: core.watch(peer, 0, TIMEOUT, now))
        return self.transfer(0, rank, False, peer)

    def end(self, millisecond, rank):
        """Its process ends, with no word to the others."""
        for other in set(range(len(self.network.cores))) - {rank}:
            self.at(millisecond, other, lambda core, now: core.disconnected(rank, now))

    def outcome(self, call):
        """The status, the ranks that it names, and the millisecond."""
        rank, ticket = call
        outcomes = self.network.outcomes[rank]
        self.network.run_until(lambda: ticket in dict(outcomes), seconds=3)
        outcome = dict(outcomes)[ticket]
        return outcome.status, outcome.ranks, self.network.now // MILLISECOND


def test_a_collective_outwaits_ranks_that_are_busy_sending():
    job = Job(3)
    job.chat(0, 1, until=1000)
    early, *_ = (job.call(at, rank, BARRIER) for rank, at in [(2, 0), (0, 1000), (1, 1000)])
    assert job.outcome(early) == (Status.DONE, [], 1000)


def test_traffic_among_those_who_made_the_call_does_not_hide_who_has_not():
    job = Job(3)
    job.chat(0, 1, until=1000)
    first, _ = (job.call(0, rank, BARRIER) for rank in (0, 1))
    assert job.outcome(first) == (Status.TIMEOUT, [2], 200)


def test_traffic_with_others_does_not_hide_a_silent_sender():
    job = Job(3)
    job.chat(1, 0, until=1000)
    assert job.outcome(job.wait_to_receive(0, 2, until=1000)) == (Status.TIMEOUT, [2], 200)


@pytest.mark.parametrize(("chat_ends", "status"), [(900, Status.DONE), (300, Status.TIMEOUT)])
def test_a_chain_of_ranks_waits_for_as_long_as_its_head_is_busy(chat_ends, status):
    job = Job(6)
    job.chat(5, 4, until=chat_ends)
    last, *_ = [job.wait_to_receive(rank, rank + 1, until=900) for rank in range(4)]
    job.transfer(900, 1, True, 0)
    found, _, millisecond = job.outcome(last)
    assert found == status
    assert millisecond > chat_ends - 20


@pytest.mark.parametrize("delay", [1, 30])
def test_ranks_that_wait_for_each_other_time_out(delay):
    job = Job(2)
    job.network.frame_delay = delay * MILLISECOND
    job.chat(0, 1, until=50)
    first, _ = (job.wait_to_receive(rank, 1 - rank, until=1000) for rank in (0, 1))
    status, _, millisecond = job.outcome(first)
    assert status == Status.TIMEOUT
    assert 200 <= millisecond < 350


def test_a_rank_that_ends_after_its_call_fails_nobody_who_is_slow_to_finish():
    job = Job(3)
    job.network.slow_frames[0, 2] = 180 * MILLISECOND
    *_, slow = (job.call(0, rank, BARRIER) for rank in range(3))
    job.end(1, rank=1)
    assert job.outcome(slow) == (Status.DONE, [], 180)


def test_a_rank_that_fails_after_a_collective_lets_the_others_finish_it():
    job = Job(3)
    job.network.slow_frames[0, 2] = 100 * MILLISECOND
    *_, slow = (job.call(0, rank, BARRIER) for rank in range(3))
    later = job.call(0, 2, BARRIER)
    for millisecond in range(10, 15):  # rank 1 waits a millisecond for a message from rank 0
        job.at(millisecond, 1, lambda core, now: core.watch(0, 0, MILLISECOND, now))
    assert job.outcome(slow) == (Status.DONE, [], 100)
    assert job.outcome(later) == (Status.TIMEOUT, [0], 100)


def test_a_death_is_seen_though_rank_0_has_not_made_the_call():
    job = Job(3)
    waiting = job.call(0, 2, BARRIER)
    job.end(10, rank=1)
    assert job.outcome(waiting) == (Status.PEER_LOST, [1], 110)


@pytest.mark.parametrize("algorithm", ["network", "ring"])
def test_a_death_in_mid_call_is_seen_without_waiting(algorithm):
    job = Job(3)
    for rank in range(3):
        x = np.ones(1 << 18, np.int32)
        job.network.start(rank, "allreduce", len(x), x, x, algorithm, "sum")
        job.tensors.append(x)
    job.network.frame_delay = 5 * MILLISECOND
    job.network.run_until(lambda: job.network.now > 12 * MILLISECOND)
    job.network.tamper = lambda sender, receiver, frame: None if sender == 1 else frame
    job.end(6, rank=1)
    job.network.run_until(lambda: job.network.outcomes[0] and job.network.outcomes[2])
    for rank in 0, 2:
        ((_, outcome),) = job.network.outcomes[rank]
        assert (outcome.status, outcome.ranks) == (Status.PEER_LOST, [1])
    assert job.network.now < 50 * MILLISECOND


def test_a_receive_from_any_rank_is_lost_only_with_the_last_of_them():
    job = Job(3)
    first, second = (job.transfer(0, 0, False, ANY_RANK) for _ in range(2))
    job.end(10, rank=1)
    job.transfer(20, 2, True, 0)
    job.end(30, rank=2)
    assert job.outcome(first) == (Status.DONE, [2], 20)
    assert job.outcome(second) == (Status.PEER_LOST, [1], 30)


def test_a_lost_receive_harms_no_other_call_until_it_is_waited_for(on_ranks):
    def work(comm):
        if comm.rank == 0:
            return None
        never = comm.recv(np.zeros(1), 0, async_op=True)
        while not never.is_completed():
            time.sleep(0.01)
        comm.send(np.array([comm.rank]), 3 - comm.rank)
        if comm.rank == 2:
            return comm.recv(np.zeros(1, int), 1)[0]
        comm.recv(np.zeros(1, int), 2)
        for call in never.wait, lambda: comm.send(np.zeros(1), 1):
            with pytest.raises(wiresum.PeerLostError, match="lost rank 0: it closed"):
                call()
        return "named"

    assert on_ranks(3, work)[:2] == [None, "named"]


def test_a_wait_that_has_returned_leaves_no_timeout_running(on_ranks):
    def work(comm):
        comm._set_timeout(0.1)
        receive = comm.recv(y := np.zeros(1), 0, async_op=True)
        comm._set_timeout(20)
        with pytest.raises(TimeoutError, match="still under way"):
            receive.wait(0.001)
        time.sleep(0.4)
        comm.send(np.ones(1), 0)
        receive.wait()
        return y[0]

    assert on_ranks(1, work) == [1]


def test_a_subgroup_names_the_global_rank_and_the_timeout_that_ran_out(on_ranks):
    over = threading.Event()

    def work(comm):
        group = comm.split(0 if comm.rank else None)
        if comm.rank != 1:
            return over.wait(20)
        group._set_timeout(0.25)
        try:
            return group.barrier()
        finally:
            over.set()

    assert "after 0.25 s waiting for rank 1 (global rank 2)," in str(on_ranks(3, work)[1])
