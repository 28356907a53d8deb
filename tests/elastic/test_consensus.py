"""The consensus on a seeded network, with a death, a pause or a partition at every step."""

import heapq
import itertools
import json
import random

import pytest

from tests.wide import wide
from wiresum._elastic.consensus import Consensus, Ending, State

TIMEOUT = 10.0


class Network:
    """Each message takes its own time, so they overtake each other and the news of a death."""

    def __init__(self, size, seed, delay=0.1):
        self.random, self.size, self.delay = random.Random(seed), size, delay
        self.now, self.steps = 0.0, 0
        self.dead, self.paused_until = set(), {}
        self.cut, self.healed_at = set(), 0.0
        self.at_step = {}
        self.ranks = {}
        self._events, self._order, self._told = [], itertools.count(), {}
        for rank in range(size):
            self.after(self.random.uniform(0, delay), rank, None, self._start)

    def after(self, delay, rank, peer, action, *arguments):
        event = self.now + delay, next(self._order), rank, peer, action, arguments
        heapq.heappush(self._events, event)

    def kill(self, rank):
        self.dead.add(rank)
        for peer in set(range(self.size)) - {rank}:
            self.after(self.random.uniform(0, self.delay), peer, rank, self._see_end, rank)

    def pause(self, rank, seconds):
        self.paused_until[rank] = self.now + seconds

    def split(self, side, seconds):
        self.cut, self.healed_at = set(side), self.now + seconds

    def run(self):
        """Gives the verdict of each rank that has one, and is still alive."""
        while self._events:
            self.now, _, rank, peer, action, arguments = heapq.heappop(self._events)
            assert self.now < 100 * TIMEOUT, "it never ends"
            if rank in self.dead or (rank in self.ranks and self.ranks[rank].ending):
                continue
            held_until = self.paused_until.get(rank, 0)
            if peer is not None and (rank in self.cut) != (peer in self.cut):
                held_until = max(held_until, self.healed_at)
            if rank not in self.ranks and peer is not None:
                held_until = max(held_until, self.now + self.delay)
            if held_until > self.now:
                self.after(held_until - self.now, rank, peer, action, *arguments)
                continue
            action(rank, *arguments)
            self._advance(rank)
        return {rank: verdict for rank, verdict in self.verdicts().items() if rank not in self.dead}

    def verdicts(self):
        decided = {r: each for r, each in self.ranks.items() if each.ending is Ending.DECIDED}
        return {rank: dict(each.state.verdict) for rank, each in decided.items()}

    def _start(self, rank):
        due = {peer: self.now + TIMEOUT for peer in range(self.size) if peer != rank}
        self.ranks[rank] = Consensus(rank, self.size, f"vote of {rank}", TIMEOUT, due)
        self._beat(rank)

    def _beat(self, rank):
        self._told = {pair: told for pair, told in self._told.items() if pair[0] != rank}
        self.after(TIMEOUT / 4, rank, None, self._beat)

    def _see_end(self, rank, peer):
        self.ranks[rank].ended.add(peer)

    def _hear(self, rank, peer, text):
        self.ranks[rank].hear(peer, State(*json.loads(text)), self.now)

    def _advance(self, rank):
        """Each message that is sent is a step, so a rank can die between any two."""
        consensus = self.ranks[rank]
        consensus.advance(self.now)
        for peer in self.random.sample(range(self.size), self.size):
            if peer == rank or self._told.get((rank, peer)) == consensus.state_for(peer):
                continue
            self.steps += 1
            self.at_step.get(self.steps, lambda: None)()
            if rank in self.dead:
                return
            state = self._told[rank, peer] = consensus.state_for(peer)
            delay = self.random.uniform(0, self.delay)
            self.after(delay, peer, rank, self._hear, rank, json.dumps(state))
        if consensus.ending not in (None, Ending.DECIDED):
            self.kill(rank)


def steps_of(size, seed):
    (quiet := Network(size, seed)).run()
    return range(1, quiet.steps + 1)


def the_one(verdicts):
    first, *others = verdicts.values()
    assert all(each == first for each in others)
    assert all(first[rank] == f"vote of {rank}" for rank in {*first, *verdicts})
    return first


@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_a_quiet_consensus_has_every_vote_and_waits_for_no_timer(size):
    network = Network(size, seed=size)
    verdicts = network.run()
    assert set(verdicts) == set(the_one(verdicts)) == set(range(size))
    assert network.steps <= 3 * size * size


@pytest.mark.parametrize("size", [2, 3, 4, wide(6)])
def test_all_survivors_decide_alike_whoever_dies_at_whichever_step(size):
    for victim, step in itertools.product(range(size), steps_of(size, size)):
        network = Network(size, size)
        network.at_step[step] = lambda network=network, victim=victim: network.kill(victim)
        assert set(network.run()) == set(range(size)) - {victim}
        the_one(network.verdicts())  # even the victim's, if it lived to decide
        assert not any(each.silent for each in network.ranks.values())


@pytest.mark.parametrize("seeds", [range(150), wide(range(150, 3000))])
def test_any_number_may_die_one_after_another(seeds):
    for seed in seeds:
        network = Network(size := 2 + seed % 5, seed)
        victims = network.random.sample(range(size), network.random.randrange(1, size))
        victims.sort(key=lambda rank: rank * (seed % 2))  # half of the time, leader after leader
        steps = sorted(network.random.sample(range(1, 4 * size * size), len(victims)))
        for step, victim in zip(steps, victims, strict=True):
            network.at_step[step] = lambda network=network, victim=victim: network.kill(victim)
        assert set(network.run()) >= set(range(size)) - set(victims)
        the_one(network.verdicts())


@pytest.mark.parametrize(
    ("size", "side", "going_on"),
    [
        (2, {1}, {0}),
        (3, {0}, {1, 2}),
        (4, {0, 3}, {0, 3}),
        (5, {0, 1}, {2, 3, 4}),
    ],
)
def test_of_two_sides_the_majority_goes_on_or_else_the_half_with_rank_0(size, side, going_on):
    network = Network(size, seed=0)
    network.split(side, 50 * TIMEOUT)
    verdicts = network.run()
    assert set(verdicts) == set(the_one(verdicts)) == going_on
    assert all(network.ranks[rank].ending for rank in range(size))


def test_deaths_do_not_make_a_majority_of_a_minority():
    network = Network(5, seed=0)
    network.split({0}, 50 * TIMEOUT)
    network.kill(1)
    network.kill(2)
    assert network.run() == {}


@pytest.mark.parametrize("victim", [0, 2])
def test_a_rank_paused_at_any_step_shares_the_verdict_or_is_left_out(victim):
    for step in steps_of(3, seed=1):
        network = Network(3, seed=1)
        network.at_step[step] = lambda network=network: network.pause(victim, 5 * TIMEOUT)
        verdicts = network.run()
        assert set(verdicts) >= {0, 1, 2} - {victim}
        the_one(verdicts)


@pytest.mark.parametrize("seeds", [range(200), wide(range(200, 5000))])
def test_no_mix_of_faults_and_false_suspicions_gives_two_verdicts(seeds):
    decided = 0
    for seed in seeds:
        size, chance = 2 + seed % 5, random.Random(seed)
        network = Network(size, seed, delay=chance.choice([0.1, TIMEOUT, 3 * TIMEOUT]))
        for _ in range(chance.randrange(1, 2 * size)):
            rank, seconds = chance.randrange(size), chance.uniform(0, 4 * TIMEOUT)
            side = chance.sample(range(size), chance.randrange(size))
            fault = chance.choice(
                [("kill", rank), ("pause", rank, seconds), ("split", side, seconds)]
            )
            network.at_step[chance.randrange(1, 6 * size * size)] = (
                lambda network=network, fault=fault: getattr(network, fault[0])(*fault[1:])
            )
        if verdicts := network.run():
            decided += bool(the_one(verdicts))
    assert decided > len(seeds) / 2
