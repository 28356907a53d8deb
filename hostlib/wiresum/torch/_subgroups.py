"""Where the members of a `new_group` meet, so that none can meet the wrong peers.

torch names a group after the number of groups made before it, so ranks that list different
members, or make their groups in different orders, get one name for different groups. Here a
group's place is named after its members instead. Ranks that disagree then never meet.

They could wait for each other until the timeout, which is half an hour by default. So each rank
that waits posts a chain of calls: its own, and then the chain of the rank that it waits for.
A rank that reads its own call in another's chain is in a deadlock. Every call has a random token,
so what an earlier run left in the store cannot be taken for one.
"""

import contextlib
import hashlib
import json
import secrets
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch.distributed as dist

from .._bootstrap.messages import Deadline
from .._bootstrap.store import _looks
from .._errors import BadValueError, MismatchError, TimeoutError, name_ranks


class _Call(NamedTuple):
    rank: int  # in the whole job, as are the members
    members: list[int]
    token: str

    def __str__(self) -> str:
        return f"rank {self.rank} is in new_group({self.members})"


@contextlib.contextmanager
def rendezvous_store(
    store: dist.Store, rank: int, members: Sequence[int], timeout: float
) -> Iterator[dist.Store]:
    """The store to meet in, once all have asked for this group. The default has no `members`."""
    if not members:
        yield store
        return
    if len(set(members)) < len(members):
        raise BadValueError(f"new_group({list(members)}) lists a rank twice")
    common = dist.PrefixStore("wiresum/new_group", dist.distributed_c10d._get_default_store())
    board = _Board(common, _Call(members[rank], list(members), secrets.token_hex(8)))
    try:
        board.wait_for_members(timeout)
        yield dist.PrefixStore(hashlib.sha256(repr(list(members)).encode()).hexdigest(), common)
    finally:
        board.leave()


class _Board:
    """Holds the chain of every rank that is in `new_group`."""

    def __init__(self, store: dist.Store, own: _Call) -> None:
        self._store = store
        self._own = own
        self._chain: list[_Call] = []

    def wait_for_members(self, timeout: float) -> None:
        deadline = Deadline(timeout)
        self._post([self._own])
        for member in self._own.members:
            for _ in _looks(deadline):
                if self._agrees(chain := self._read(member)):
                    break
                self._follow(chain)
            else:
                raise TimeoutError(f"timed out after {timeout:g} s {self._absence(member)}")
            self._post([self._own])

    def leave(self) -> None:
        """A deadlock's chain stays, so that the next rank in it learns of it too."""
        if self._own not in self._chain[1:]:
            self._post([])

    def _agrees(self, chain: list[_Call]) -> bool:
        return bool(chain) and chain[0].members == self._own.members

    def _follow(self, chain: list[_Call]) -> None:
        # A chain that runs into other ranks' deadlock repeats calls, and must not grow for ever.
        calls = list({call.token: call for call in chain}.values())
        self._post([self._own, *calls])
        if self._own in calls:
            cycle = sorted(calls[: calls.index(self._own) + 1])
            raise MismatchError(
                f"the ranks disagree, and wait for each other: {'; '.join(map(str, cycle))}. "
                "Every rank must call new_group with the same members, in the same order"
            )

    def _absence(self, first: int) -> str:
        members = self._own.members
        chains = {rank: self._read(rank) for rank in members}
        missing = [rank for rank in members if rank == first or not self._agrees(chains[rank])]
        elsewhere = "".join(f"; {chains[rank][0]}" for rank in missing if chains[rank])
        return f"waiting for {name_ranks(missing)} to call new_group({members}){elsewhere}"

    def _post(self, chain: list[_Call]) -> None:
        if chain != self._chain:
            self._store.set(str(self._own.rank), json.dumps(chain))
            self._chain = chain

    def _read(self, rank: int) -> list[_Call]:
        if not self._store.check([str(rank)]):
            return []
        return [_Call(*call) for call in json.loads(self._store.get(str(rank)))]
