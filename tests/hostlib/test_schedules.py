"""Schedules without a network: the result, no deadlock, and the costs in docs/algorithms.md."""

import itertools
import random

import pytest

from tests import schedules
from tests.schedules import FLAT, TWO_LEVELS
from tests.wide import wide
from wiresum._engine import Action, Combine, Compiled, Dtype
from wiresum._planning.algorithms import ALGORITHMS, shared
from wiresum._planning.checker import DeadlockError, ScheduleError, check, layout_of
from wiresum._planning.layout import Layout, group_by_host
from wiresum._planning.schedule import INPUT, OUTPUT, Draft

EVERY = [(name, algorithm) for name in ALGORITHMS for algorithm in ALGORITHMS[name]]


@pytest.mark.parametrize("sizes", [range(2, 18), wide([31, 64, 100])], ids=["few", "many"])
@pytest.mark.parametrize(("collective", "algorithm"), FLAT)
def test_the_stated_costs(collective, algorithm, sizes):
    for size in sizes:
        schedules.check_costs(collective, algorithm, size)


@pytest.mark.parametrize(("collective", "algorithm"), TWO_LEVELS)
def test_data_crosses_the_network_once_for_a_host(collective, algorithm):
    for hosts, ranks_per_host in itertools.product([2, 3, 8], [2, 4, 5]):
        schedules.check_two_levels(collective, algorithm, hosts, ranks_per_host)


@pytest.mark.parametrize("collective", ["allreduce", "reduce", "broadcast", "gather", "scatter"])
def test_trees_of_2048_ranks(collective):
    schedules.check_costs(collective, "tree", 2048)


@pytest.mark.parametrize(("collective", "algorithm"), EVERY)
def test_any_placement_and_root(collective, algorithm):
    chance = random.Random(collective + algorithm)
    for size in range(2, 14):
        hosts = group_by_host([0, 1, *(chance.randrange(4) for _ in range(size - 2))])
        places = [(chance.randrange(2), chance.choice("ab")) for _ in hosts]
        count = chance.choice([1, 2, 5, 70, 70_001 // size])
        check(collective, algorithm, Layout(hosts, places, 2), count, chance.randrange(size))


@pytest.mark.parametrize("collective", shared.WRITERS)
def test_a_chunk_in_the_arena_takes_one_barrier_or_for_a_long_sum_two(collective):
    for size, count in itertools.product([2, 3, 8], [5, 70_001]):
        layout = Layout(group_by_host([0] * size), arena=True)
        in_shares = collective in ("allreduce", "reduce") and size > 2 and count > 5
        assert check(collective, "shared", layout, count, size - 1).steps == 1 + in_shares


def scattered_layout():
    """Two pods of two leaves of four hosts, with the ranks dealt out at random."""
    places = [(pod, f"{pod}{leaf}") for pod in range(2) for leaf in range(2) for _ in range(4)]
    random.Random(0).shuffle(places)
    return Layout(group_by_host(range(16)), places), places


def test_a_ring_leaves_each_leaf_and_each_pod_once():
    layout, places = scattered_layout()
    routes = check("allreduce", "ring", layout, 16).routes
    assert sum(places[a] != places[b] for a, b in routes) == 4
    assert sum(places[a][0] != places[b][0] for a, b in routes) == 2


def test_the_largest_recursive_round_stays_inside_the_leaves():
    layout, places = scattered_layout()

    def keep_first_peers(own):
        peers.extend(next(s.peer for s in each.steps if s.action is Action.SEND) for each in own)
        return own

    peers = []
    check("allreduce", "recursive", layout, 16, tamper=keep_first_peers)
    assert [places[peer] for peer in peers] == places


def with_steps(rank, change):
    def tamper(own):
        own[rank] = own[rank]._replace(steps=tuple(change(own[rank].steps)))
        return own

    return tamper


def test_the_checker_finds_a_deadlock():
    silent = with_steps(2, lambda steps: [s for s in steps if s.action is not Action.SEND])
    with pytest.raises(DeadlockError):
        check("allreduce", "ring", layout_of(4), 8, tamper=silent)


def test_the_checker_finds_a_wrong_result():
    forgetful = with_steps(2, lambda steps: [s._replace(combine=Combine.REPLACE) for s in steps])
    with pytest.raises(ScheduleError, match="wrong"):
        check("allreduce", "ring", layout_of(4), 8, tamper=forgetful)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda c: c.send(1, c.scratch(Dtype.int8, 4)._replace(length=5)), "beyond"),
        (lambda c: c.receive(1, c.span(INPUT, 0)), "writes to the input"),
        (lambda c: c.receive(1, c.span(OUTPUT, 0), combine=Combine.SUM), "outside the scratch"),
        (lambda c: c.copy(c.input(), c.scratch(Dtype.int8, 3)), "different lengths"),
    ],
)
def test_the_engine_refuses_an_unsafe_schedule(write, words):
    draft = Draft(Dtype.int8)
    write(next(draft.chunks(4, 4)))
    with pytest.raises(ValueError, match=words):
        Compiled(draft.schedule(1))
