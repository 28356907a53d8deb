"""`join` and `grow`."""

import itertools
import time

import pytest

import wiresum
from tests.elastic.ranks import checked_sum, die
from tests.elastic.test_shrink import die_at_step
from tests.wide import wide

SECRET = {"WIRESUM_SECRET": "sixteen characters"}


def grow_to(comm, size):
    while comm.size < size:
        time.sleep(0.01)
        comm = comm.grow()
    return comm


def report(comm):
    yield comm.rank, comm.parent_ranks, checked_sum(comm)
    yield comm.grow() is comm, comm.parent_ranks


def admit_one(comm, victims):
    size = comm.size - len(victims) + 1
    yield comm.grow() is comm
    if comm.rank in victims:
        die()
    if victims:
        comm = comm.shrink()
    yield "shrunk"
    yield from report(grow_to(comm, size))


@pytest.mark.parametrize(
    ("hosts", "victims", "environment"),
    [("a", set(), {}), ("aaa", {0}, SECRET), wide("aa", {0}, {}), wide("aa", set(), SECRET)],
)
def test_a_newcomer_becomes_the_last_rank_whoever_has_died(job, hosts, victims, environment):
    ranks = job.start(hosts, admit_one, victims, **environment)
    ranks = [rank for number, rank in enumerate(ranks) if number not in victims]
    assert [(rank.next(), rank.next()) for rank in ranks] == [(True, "shrunk")] * len(ranks)
    parents = (*range(len(ranks)), None)
    for number, rank in enumerate([*ranks, job.newcomer(report, **environment)]):
        assert rank.rest() == [(number, parents, True), (True, tuple(range(len(parents))))]


def wait_for_one(comm):
    yield grow_to(comm, 2).size


@pytest.mark.parametrize(
    ("members", "newcomer", "cause"),
    [
        ({}, {"WIRESUM_REDUCERS": "127.0.0.1:1"}, "another WIRESUM_REDUCERS than the job"),
        (SECRET, {}, "has a WIRESUM_SECRET"),
        (SECRET, {"WIRESUM_SECRET": "sixteen other characters"}, "another WIRESUM_SECRET"),
    ],
)
def test_one_that_does_not_fit_is_told_why_and_the_job_goes_on(job, members, newcomer, cause):
    (member,) = job.start("a", wait_for_one, **members)
    error = job.newcomer(wait_for_one, **newcomer).next()
    assert isinstance(error, wiresum.MismatchError) and cause in str(error)
    assert job.newcomer(wait_for_one, **members).next() == member.next() == 2


def grow_while_one_dies(comm, victim, step):
    """Ends once a newcomer is in, and has taken a step with the others."""
    has_grown = None in comm.parent_ranks
    if comm.rank == victim and not has_grown:
        die_at_step(step)
    while not (has_grown and comm.agree(checked_sum(comm))):
        time.sleep(0.05)
        comm = comm.grow()
        has_grown |= None in comm.parent_ranks
    yield comm.size


@pytest.mark.parametrize(("victim", "stride"), [(0, 23), wide(0, 4), wide(1, 7)], ids=str)
def test_a_newcomer_gets_in_whenever_a_member_dies(job, victim, stride):
    for step in itertools.count(0, stride):
        newcomer = job.newcomer(grow_while_one_dies, victim, step)
        ranks = job.start("aaa", grow_while_one_dies, victim, step)
        victims = ranks.pop(victim).rest()
        sizes = [rank.rest() for rank in (*ranks, newcomer)]
        job.close()
        assert sizes in ([[3]] * 3, [[4]] * 3)
        if victims:
            break
    assert step > 15


def refuse(comm):
    for each in comm, comm.split(0):
        with pytest.raises(ValueError) as refusal:
            each.grow()
        yield str(refusal.value)
    yield checked_sum(comm)


def test_what_cannot_grow_says_why_and_still_works(job):
    (rank,) = job.start("a", refuse, WIRESUM_JOIN="127.0.0.1:1,127.0.0.1:2")
    assert rank.rest() == [
        "WIRESUM_JOIN must have the same port for every host",
        "only a whole job can grow, and this communicator is from `split`",
        True,
    ]


def test_join_says_where_it_has_called_in_vain(master, monkeypatch):
    for name in "WIRESUM_JOIN", "MASTER_ADDR":
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(ValueError, match="WIRESUM_JOIN is not set"):
        wiresum.join()
    monkeypatch.setenv("WIRESUM_JOIN", f"localhost:{master[1]}")
    with pytest.raises(wiresum.TimeoutError, match=rf"127.0.0.1:{master[1]} .*nothing listens"):
        wiresum.join(0.1)
