"""`agree` and `shrink` among processes that are killed and paused."""

import itertools
import os
import signal
import socket
import threading
import time

import pytest

import wiresum
from tests.elastic.ranks import checked_sum, die
from tests.wide import wide
from wiresum._bootstrap.mesh import Mesh
from wiresum._communicator import Communicator
from wiresum._elastic.consensus import Consensus
from wiresum._elastic.control import Session


def survive(comm, victims, agrees):
    comm.barrier()
    if comm.rank in victims:
        die()
    ok = checked_sum(comm)
    answer = comm.agree(ok) if agrees else ok
    old, comm = comm, comm.shrink()
    yield answer, comm.rank, comm.parent_ranks, checked_sum(comm), comm.agree(True)
    old.barrier()


@pytest.mark.parametrize(
    ("hosts", "victims", "agrees"),
    [("aaaa", {0}, True), ("abab", {0, 2}, False), ("abc", {0, 1}, True), wide("aaaa", {3}, False)],
)
def test_the_survivors_go_on_in_their_old_order(job, hosts, victims, agrees):
    ranks = job.start(hosts, survive, victims, agrees)
    left = tuple(rank for rank in range(len(hosts)) if rank not in victims)
    for new, old in enumerate(left):
        assert ranks[old].next() == (False, new, left, True, True)
        assert "closed" in str(ranks[old].next())


def vote(comm):
    yield [comm.agree(comm.rank != 1), comm.agree(True), comm.agree(0)]
    try:
        comm.barrier() if comm.rank else comm.agree(True)
    except wiresum.MismatchError as error:
        yield str(error)
    comm = comm.shrink()
    yield comm.parent_ranks, checked_sum(comm)
    part = comm.split(0, -comm.rank)
    yield part.parent_ranks, part.shrink().parent_ranks


def test_without_a_failure_agree_is_a_vote_and_shrink_keeps_everyone(job):
    for rank in job.start("aab", vote):
        assert rank.rest() == [
            [False, True, False],
            "the ranks disagree: rank 0 called agree; ranks 1 and 2 called barrier",
            ((0, 1, 2), True),
            ((2, 1, 0), (0, 1, 2)),
        ]


def die_at_step(step):
    """A step is a collective, a message of a consensus, or one between ranks that connect."""
    steps = itertools.count()

    def counted(method):
        def call(*arguments):
            if next(steps) == step:
                die()
            return method(*arguments)

        return call

    def tell(session, peer, now, tell=Session._tell):
        is_news = session._consensus.state_for(peer) != session._calls[peer].told
        (counted(tell) if is_news else tell)(session, peer, now)

    Communicator._start, Session._tell = counted(Communicator._start), tell
    for name in "connect", "exchange", "_greet", "_next_caller", "detach":
        setattr(Mesh, name, counted(getattr(Mesh, name)))


def take_steps(comm, victim, step):
    """Rank 3 dies after the first step, and the victim whenever its time has come."""
    first, history = comm.rank, []
    comm.barrier()
    if first == victim:
        die_at_step(step)
    while len(history) < 2:
        if history and first == 3:
            die()
        if comm.agree(checked_sum(comm)):
            history.append(comm.size)
        else:
            comm = comm.shrink()
    yield history


@pytest.mark.parametrize(
    ("victim", "stride"), [(0, 17), wide(0, 3), wide(1, 5), wide(2, 7)], ids=str
)
def test_all_take_the_same_steps_whenever_a_second_rank_dies(job, victim, stride):
    for step in itertools.count(0, stride):
        histories = [rank.rest() for rank in job.start("aabb", take_steps, victim, step)[:3]]
        job.close()
        victims = histories.pop(victim)
        assert histories[0] == histories[1] and len(histories[0][0]) == 2
        if victims:
            assert victims == histories[0] == [[4, 3]]
            break
    assert step > 20


def keep_the_decision_from_rank_2(comm):
    state_for = Consensus.state_for

    def undecided(consensus, peer):
        state = state_for(consensus, peer)
        return state._replace(decided=False) if peer == 2 and len(consensus._due) == 3 else state

    Consensus.state_for = undecided
    yield from survive(comm, {3}, agrees=True)


def test_a_rank_that_misses_a_decision_learns_it_from_the_next_consensus(job):
    ranks = job.start("aaaa", keep_the_decision_from_rank_2)[:3]
    assert [rank.next() for rank in ranks] == [(False, n, (0, 1, 2), True, True) for n in range(3)]


def outlast_a_pause(comm, sleepers):
    comm.barrier()
    if comm.rank in sleepers:
        os.kill(os.getpid(), signal.SIGSTOP)
    yield comm.agree(checked_sum(comm))
    comm._set_timeout(60)
    comm = comm.shrink()
    yield comm.parent_ranks, checked_sum(comm)


@pytest.mark.parametrize("sleeper", [0, wide(2)])
def test_a_paused_rank_is_left_out_and_told_so_even_after_the_job_has_ended(job, sleeper):
    ranks = job.start("aab", outlast_a_pause, {sleeper}, timeout=2)
    left = tuple(rank for rank in range(3) if rank != sleeper)
    assert [ranks[rank].rest() for rank in left] == [[False, (left, True)]] * 2
    ranks[sleeper].signal(signal.SIGCONT)
    (error,) = ranks[sleeper].rest()
    assert isinstance(error, wiresum.PeerLostError) and "gone on without this one" in str(error)


@pytest.mark.wide
def test_a_minority_does_not_go_on_and_the_majority_does_when_it_wakes(job):
    ranks = job.start("aaa", outlast_a_pause, {1, 2}, timeout=2)
    (error,) = ranks[0].rest()
    assert "majority of the 3 ranks, and ranks 1 and 2 may be alive" in str(error)
    for rank in ranks[1:]:
        rank.signal(signal.SIGCONT)
    assert [rank.rest() for rank in ranks[1:]] == [[False, ((1, 2), True)]] * 2


def leave_a_child(comm):
    comm.barrier()
    if comm.rank == 0:
        if os.fork() == 0:
            time.sleep(5)
            os._exit(0)
        die()
    comm._set_timeout(2)
    yield comm.shrink().parent_ranks


def test_a_forked_child_does_not_hide_its_parents_death(job):
    """If rank 0 seemed only silent, rank 1 would have no quorum."""
    assert job.start("aa", leave_a_child)[1].next() == (1,)


def shrink_often(comm):
    held = []
    for _ in range(6):
        stranger = socket.create_connection(comm._group.members[comm.rank][:2])
        stranger.sendall(b'\0\0\0\x09["a","b"]GET / HTTP/1.0\r\n\r\n')
        comm = comm.shrink()
        stranger.close()
        assert checked_sum(comm)
        held.append((len(os.listdir("/proc/self/fd")), threading.active_count()))  # noqa: PTH208
    yield len(set(held))


def test_strangers_change_nothing_and_no_descriptor_is_left(job):
    assert [rank.rest() for rank in job.start("aab", shrink_often)] == [[1]] * 3
