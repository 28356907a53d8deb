"""How ranks agree on who is left, and on what each has voted, while any of them may fail.

This is single-decree Paxos, in which a leader's rank is its ballot. It does no I/O. A driver keeps
sending each peer this rank's latest `State`, and reports what it hears and who has ended.

1. Each rank follows the lowest rank that has neither ended nor fallen silent. It never goes back to
   a lower one, so to name a leader is to promise that no lower one is heeded any more.
2. A leader waits until all that it still hears follow it. It proposes the latest verdict that one
   of them has accepted, or else a new one: their votes.
3. It waits until all that it still hears have accepted that, and then decides.
4. A rank that hears of a decision shares it if it has accepted that verdict and is named in it.
   Otherwise it has been left out.

Steps 2 and 3 each need a quorum. A silent rank may be alive behind a partition, so then a quorum is
a majority. A rank that has ended is in no other group, so all the rest are a quorum too.
"""

import enum
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

Verdict = list[tuple[int, Any]]  # each rank that goes on, and its vote

NO_BALLOT = -1


class State(NamedTuple):
    vote: Any
    leader: int
    ballot: int = NO_BALLOT  # of the latest proposal that the rank has accepted
    author: int = NO_BALLOT  # who first proposed that verdict, which tells it from any other
    verdict: Verdict | None = None
    decided: bool = False


class Ending(enum.Enum):
    DECIDED = enum.auto()
    LEFT_OUT = enum.auto()
    NO_QUORUM = enum.auto()


class Consensus:
    def __init__(
        self, rank: int, size: int, vote: Any, timeout: float, due: Mapping[int, float]
    ) -> None:
        """A peer is silent from the time in `due`, or `timeout` after it was last heard."""
        self.state = State(vote, leader=0)
        self.ending: Ending | None = None
        self.ended: set[int] = set()
        self.silent: list[int] = []
        self._rank, self._size, self._timeout = rank, size, timeout
        self._due = dict(due)
        self._heard: dict[int, State] = {}

    def state_for(self, peer: int) -> State:
        """A verdict has a vote for every rank, so it goes only to a peer that may need it."""
        own, theirs = self.state, self._heard.get(peer)
        if own.leader == self._rank:
            is_needed = theirs is None or theirs.ballot < own.ballot
        else:
            is_needed = peer == own.leader and own.ballot < peer
        return own if is_needed else own._replace(verdict=None)

    def hear(self, peer: int, state: State, now: float) -> None:
        # A state that was sent on an earlier connection can arrive after a newer one.
        if peer not in self._heard or _progress(state) >= _progress(self._heard[peer]):
            self._heard[peer] = state
        self._due[peer] = now + self._timeout

    def hear_of_decision(self, author: int) -> None:
        """From a peer that has gone on, and whose last state may have been lost."""
        if not self.ending:
            self._conclude(author)

    def advance(self, now: float) -> None:
        if self.ending:
            return
        self.silent = [p for p, due in self._due.items() if due <= now and p not in self.ended]
        if decision := next((state for state in self._heard.values() if state.decided), None):
            self._conclude(decision.author)
            return
        gone, leader = self.ended.union(self.silent), self.state.leader
        while leader in gone:
            leader += 1
        self.state = self.state._replace(leader=leader)
        if leader == self._rank:
            self._lead(set(self._due) - gone)
        elif (state := self._heard.get(leader)) and state.ballot == leader and state.verdict:
            self._accept(state.author, state.verdict)

    def _lead(self, peers: Collection[int]) -> None:
        rank = self._rank
        # Whoever follows a higher leader has given up on this one, and is not waited for.
        awaited = {p for p in peers if p not in self._heard or self._heard[p].leader <= rank}
        if self.state.ballot != rank:
            states = {p: state for p, state in self._heard.items() if state.leader == rank}
            states[rank] = self.state
            if not self._may_go_on(set(states), awaited):
                return
            latest = max(states.values(), key=lambda state: state.ballot)
            if latest.verdict:
                self._accept(latest.author, latest.verdict)
            else:
                self._accept(rank, [(p, states[p].vote) for p in sorted({rank, *awaited})])
        accepted = {rank, *(p for p, state in self._heard.items() if state.ballot == rank)}
        if self._may_go_on(accepted, awaited):
            self._conclude(self.state.author)

    def _may_go_on(self, supporters: set[int], awaited: set[int]) -> bool:
        if not awaited <= supporters:
            return False
        # Of two halves, only one has rank 0.
        is_majority = 2 * len(supporters) + (0 in supporters) > self._size
        if not (is_majority or len(supporters | self.ended) == self._size):
            self.ending = Ending.NO_QUORUM
        return self.ending is None

    def _accept(self, author: int, verdict: Verdict) -> None:
        self.state = self.state._replace(ballot=self.state.leader, author=author, verdict=verdict)

    def _conclude(self, author: int) -> None:
        own = self.state
        if own.author == author:
            self.state = own._replace(decided=True)
        is_named = own.author == author and self._rank in dict(own.verdict or ())
        self.ending = Ending.DECIDED if is_named else Ending.LEFT_OUT


def _progress(state: State) -> tuple[bool, int, int]:
    return state.decided, state.leader, state.ballot
