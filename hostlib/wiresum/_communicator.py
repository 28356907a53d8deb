"""A communicator's life: how ranks get one, how it splits, shrinks and grows, and its end."""

import contextlib
import dataclasses
import json
import weakref
from collections.abc import Collection, Iterator, Sequence
from types import TracebackType
from typing import Any, Self

import numpy as np

from . import _arguments
from ._bootstrap.joining import build_of, connect
from ._bootstrap.rendezvous import World
from ._device.buffers import ELEMENTS, view_of
from ._elastic.group import Group, Limits
from ._elastic.newcomer import wait_for_admission
from ._errors import BadValueError, PeerLostError
from ._operations import Operations
from ._planning import plugins
from ._planning.dispatcher import Tuning, load_tuning

_INT64 = range(-(1 << 63), 1 << 63)
_NOTE_BYTES = 1024  # room for what a rank tells the others during a split


class Communicator(Operations):
    """A group of ranks. Each must call the same collectives in the same order.

    Get one from `init`, `join`, `split`, `shrink` or `grow`. A call returns the buffer that it
    fills, or with `async_op=True` a `Work` that does.
    """

    def __init__(
        self,
        world: World,
        timeout: float,
        tuning: Tuning | None = None,
        _group: Group | None = None,
    ) -> None:
        self._timeout, self._tuning = timeout, tuning or load_tuning()
        plugins.load_named()
        self._group = _group or Group(world)
        self._parent_ranks: tuple[int | None, ...] = tuple(range(world.size))
        self._is_split = False
        # A group that is given here stays its giver's until all ranks have this communicator.
        self._leave_group = weakref.finalize(self, self._group.close)
        if _group:
            self._leave_group.detach()
        try:
            engine, planner = connect(world, timeout, self._tuning, self._group.meet)
        except BaseException:
            self._leave_group()
            raise
        super().__init__(world, engine, planner)

    @property
    def parent_ranks(self) -> tuple[int | None, ...]:
        """Each member's rank before the last `shrink`, `grow` or `split`. None for a newcomer."""
        return self._parent_ranks

    def split(self, color: int | None, key: int = 0) -> "Communicator | None":
        """A communicator of the ranks that give this color, ordered by key and then by rank.

        Every rank calls it. One that gives None joins no group, and gets None.
        """
        own = None if color is None else _arguments.integer(color, "color", _INT64)
        wishes = self._share([own, _arguments.integer(key, "key", _INT64)])
        alike = [rank for rank in self._ranks if wishes[rank][0] == own]
        members = sorted(alike, key=lambda rank: wishes[rank][1])

        def rendezvous(endpoint: object, _: object = None) -> list[Any]:
            endpoints = self._share(endpoint)
            return [endpoints[rank] for rank in members]

        if own is None or len(members) == 1:
            rendezvous(None)
        if own is None:
            return None
        rank, size = members.index(self.rank), len(members)
        in_job = self._world.global_ranks or self._ranks
        global_ranks = tuple(in_job[member] for member in members)
        world = dataclasses.replace(
            self._group.world,
            rank=rank,
            size=size,
            rendezvous=rendezvous,
            global_ranks=global_ranks,
        )
        part = Communicator(world, self._timeout, self._tuning)
        part._parent_ranks, part._is_split = tuple(members), True
        return part

    def agree(self, ok: object) -> bool:
        """One answer on every rank that goes on: true only if every rank has said so.

        It works whoever is lost, and after any error of an earlier call.
        """
        return self._agree("agree", bool(ok))

    def shrink(self) -> "Communicator":
        """A communicator of the ranks that are left, in their old order. This one is closed."""
        with self._handing_over():
            return self._successor()

    def grow(self) -> "Communicator":
        """Admits those who wait in `wiresum.join`, as the last ranks, and drops any who are lost.

        If there are neither, it returns this communicator. Otherwise this one is closed.
        """
        self._calls.require_usable()
        if self._is_split:
            raise BadValueError("only a whole job can grow, and this communicator is from `split`")
        newcomers = self._group.newcomers(lambda: build_of(self._tuning))
        if self._agree("grow", not newcomers):
            self._parent_ranks = tuple(self._ranks)
            return self
        with self._handing_over():
            self._group.admit(newcomers, self._limits())
            return self._successor()

    def close(self) -> None:
        """Finishes the calls under way. While an exception is being handled, they get 2 s."""
        self._calls.close()
        self._leave_group()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._calls.close(error)
        self._leave_group()

    def __repr__(self) -> str:
        return f"<wiresum.Communicator rank {self.rank} of {self.size}>"

    def _set_timeout(self, timeout: float) -> None:
        """Of the calls that are made from now on. Those under way keep theirs."""
        self._timeout = _arguments.seconds(timeout)
        self._engine.set_timeout(self._timeout)

    def _override_timeout(self, timeout: float | None) -> None:
        """The same for this thread's calls alone, until it gives None."""
        self._engine.override_timeout(None if timeout is None else _arguments.seconds(timeout))

    def _leave(self) -> None:
        """Closes as the interpreter's exit does, for an exit handler that must know when."""
        self._calls.leave()

    def _shrink_without(self, excluded: Collection[int]) -> "Communicator":
        """For ranks that have been told whom to drop. Those need not call it, and are not asked."""
        with self._handing_over():
            self._group.exclude(excluded)
            return self._successor()

    def _agree(self, title: str, ok: bool) -> bool:
        def all_say(own: bool) -> bool:
            flag = np.array([own], np.uint8)
            self._start(self._repeats[title], flag, flag, None, False)
            return bool(flag[0])

        self._calls.require_usable()
        if title not in self._repeats:
            plan = self._planner.plan("allreduce", 1, ELEMENTS["uint8"], "opening", op="min")
            self._repeats[title] = dataclasses.replace(plan, digest=title, algorithm="")
        return self._group.agree(ok, all_say, self._limits)

    def _limits(self) -> Limits:
        return Limits(self._timeout, self._calls.missing)

    @contextlib.contextmanager
    def _handing_over(self) -> Iterator[None]:
        """Closes first, so that no rank still waits for this one in a call."""
        self._calls.require_usable()
        try:
            self._calls.close(PeerLostError())
            yield
            self._leave_group.detach()
        finally:
            self._leave_group()

    def _successor(self) -> "Communicator":
        comm = _of_group(self._group, self._limits(), self._tuning)
        comm._is_split = self._is_split
        return comm

    def _share(self, note: object) -> list[Any]:
        """Every rank's note, for `split`."""
        own = view_of(json.dumps(note).encode().ljust(_NOTE_BYTES), writable=False)
        notes = np.empty((self.size, _NOTE_BYTES), np.uint8)
        plan = self._plan("allgather", own, "recursive")
        plan = dataclasses.replace(plan, digest="split", algorithm="")
        self._start(plan, own.array, notes, None, False)
        return [json.loads(row.tobytes()) for row in notes]


def init(timeout: float = 30.0) -> Communicator:
    """Joins the ranks that torchrun, mpirun or srun has started.

    `timeout` is how many seconds this, or any later call, may go without progress.
    """
    timeout = _arguments.seconds(timeout)
    return Communicator(World.from_environment(), timeout)


def join(timeout: float = 30.0) -> Communicator:
    """Waits until a running job calls `grow`, and becomes one of its ranks.

    `timeout` is how many seconds to wait for that, and then as in `init`.
    """
    timeout, tuning = _arguments.seconds(timeout), load_tuning()
    group = wait_for_admission(timeout, build_of(tuning))
    try:
        return _of_group(group, Limits(timeout), tuning)
    except BaseException:
        group.close()
        raise


def _of_group(group: Group, limits: Limits, tuning: Tuning) -> Communicator:
    def confirm(comm: Communicator) -> bool:
        with contextlib.ExitStack() as stack:
            stack.callback(comm._calls.close)
            if all_have_it := comm._agree("shrink", True):
                stack.pop_all()
        return all_have_it

    comm, parent_ranks = group.reconnect(
        limits, lambda world: Communicator(world, limits.timeout, tuning, group), confirm
    )
    comm._parent_ranks, comm._leave_group = parent_ranks, weakref.finalize(comm, group.close)
    return comm


def from_store(
    store: Any, rank: int, size: int, timeout: float, global_ranks: Sequence[int] = ()
) -> Communicator:
    """Joins the ranks that share a torch store. A subgroup gives its members' `global_ranks`."""
    timeout = _arguments.seconds(timeout)
    return Communicator(World.in_store(store, rank, size, global_ranks), timeout)
