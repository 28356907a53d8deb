"""The interface that workers call."""

import contextlib
import dataclasses
import json
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from types import TracebackType
from typing import Any, Literal, Self, TypeVar, overload

import numpy as np

from . import _arguments
from ._arguments import reduction
from ._bootstrap.joining import build_of, connect
from ._bootstrap.rendezvous import World
from ._calls import Calls
from ._device.buffers import ELEMENTS, OPS, View, as_plain, is_row, may_share_memory, view_of
from ._elastic.group import Group, Limits
from ._elastic.newcomer import wait_for_admission
from ._engine import ANY_RANK, Transfer
from ._errors import OBJECTION, BadCountsError, BadValueError, PeerLostError
from ._persistent.halo import strips
from ._persistent.queue import Queue, Requests
from ._persistent.requests import TAGS, Matching, PersistentCollective, PersistentTransfer, Request
from ._persistent.stream_queue import StreamQueue
from ._planning import plugins
from ._planning.dispatcher import Tuning, load_tuning
from ._planning.planner import Plan, algorithms_of, without_data
from ._work import Work

__all__ = ["OPS", "Communicator", "algorithms_of", "from_store", "init", "join"]

_Buffer = TypeVar("_Buffer")

_BARRIER = without_data("barrier")
_INT64 = range(-(1 << 63), 1 << 63)
_TAGS = range(1 << 63)
_NOTE_BYTES = 1024  # room for what a rank tells the others during a split
_MOST_REPEATS = 32


class Communicator:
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
        self._world, self._timeout, self._tuning = world, timeout, tuning or load_tuning()
        plugins.load_named()
        self._ranks = range(world.size)
        self._used: defaultdict[str, int] = defaultdict(int)
        self._latest: dict[str, str] = {}
        self._repeats: dict[object, Plan] = {}
        self._group = _group or Group(world)
        self._parent_ranks: tuple[int | None, ...] = tuple(self._ranks)
        self._is_split = False
        # A group that is given here stays its giver's until all ranks have this communicator.
        self._leave_group = weakref.finalize(self, self._group.close)
        if _group:
            self._leave_group.detach()
        try:
            self._engine, self._planner = connect(world, timeout, self._tuning, self._group.meet)
        except BaseException:
            self._leave_group()
            raise
        self._calls = Calls(self._engine, world)
        weakref.finalize(self, self._calls.let_go).atexit = False  # `Calls` sees to the exit

    @property
    def rank(self) -> int:
        return self._world.rank

    @property
    def size(self) -> int:
        return self._world.size

    @property
    def parent_ranks(self) -> tuple[int | None, ...]:
        """Each member's rank before the last `shrink`, `grow` or `split`. None for a newcomer."""
        return self._parent_ranks

    @overload
    def allreduce(
        self,
        x: _Buffer,
        op: str = ...,
        algorithm: str = ...,
        *,
        precision: str = ...,
        async_op: Literal[False] = ...,
    ) -> _Buffer: ...

    @overload
    def allreduce(
        self,
        x: _Buffer,
        op: str = ...,
        algorithm: str = ...,
        *,
        precision: str = ...,
        async_op: Literal[True],
    ) -> Work[_Buffer]: ...

    def allreduce(
        self,
        x: _Buffer,
        op: str = "sum",
        algorithm: str = "auto",
        *,
        precision: str = "full",
        async_op: bool = False,
    ) -> _Buffer | Work[_Buffer]:
        """Replaces `x` with the reduction of every rank's `x`.

        `precision="fast"` keeps 16-bit floats at 16 bits on the wire, and loses small values.
        """
        # The checks and the planning would take longer than a short call, so a repeat skips them.
        key = None
        if (plain := as_plain(x)) and type(op) is type(algorithm) is type(precision) is str:
            dtype, length, memory = plain
            if plan := self._repeats.get(key := (dtype, length, op, algorithm, precision)):
                return self._start(plan, memory, memory, x, async_op)
        view = view_of(x, writable=True)
        plan = self._plan("allreduce", view, algorithm, **reduction(op, precision))
        if key and view.element.parts == 1:
            if len(self._repeats) >= _MOST_REPEATS:
                self._repeats.clear()
            self._repeats[key] = plan
        return self._start(plan, view.array, view.array, x, async_op)

    def reduce(
        self,
        x: Any,
        root: int = 0,
        op: str = "sum",
        algorithm: str = "auto",
        *,
        precision: str = "full",
        async_op: bool = False,
    ) -> Any:
        """Replaces the root's `x` with the reduction of every rank's. The others' stay."""
        root = _arguments.integer(root, "root", self._ranks)
        view = view_of(x, writable=self.rank == root)
        plan = self._plan("reduce", view, algorithm, root=root, **reduction(op, precision))
        return self._start(plan, view.array, view.array if self.rank == root else None, x, async_op)

    def broadcast(
        self, x: Any, root: int = 0, algorithm: str = "auto", *, async_op: bool = False
    ) -> Any:
        """Replaces `x` with the root's."""
        root = _arguments.integer(root, "root", self._ranks)
        view = view_of(x, writable=self.rank != root)
        plan = self._plan("broadcast", view, algorithm, root=root)
        return self._start(plan, view.array, None if self.rank == root else view.array, x, async_op)

    def allgather(
        self, out: Any, x: Any, algorithm: str = "auto", *, async_op: bool = False
    ) -> Any:
        """Fills `out` with every rank's `x`, in rank order."""
        row = view_of(x, writable=False)
        whole, overlap = self._whole(out, "out", row)
        plan = self._plan("allgather", row, algorithm)
        return self._start(plan, row.array, whole, out, async_op, overlap)

    def reduce_scatter(
        self,
        out: Any,
        x: Any,
        op: str = "sum",
        algorithm: str = "auto",
        *,
        precision: str = "full",
        async_op: bool = False,
    ) -> Any:
        """Fills rank i's `out` with the i-th part of the reduction of every rank's `x`."""
        row = view_of(out, writable=True)
        whole, overlap = self._whole(x, "x", row)
        plan = self._plan("reduce_scatter", row, algorithm, **reduction(op, precision))
        return self._start(plan, whole, row.array, out, async_op, overlap)

    def gather(
        self, out: Any, x: Any, root: int = 0, algorithm: str = "auto", *, async_op: bool = False
    ) -> Any:
        """Fills the root's `out` with every rank's `x`. The others' `out` is not looked at."""
        root, row = _arguments.integer(root, "root", self._ranks), view_of(x, writable=False)
        whole, overlap = self._whole(out, "out", row) if self.rank == root else (None, False)
        plan = self._plan("gather", row, algorithm, root=root)
        return self._start(plan, row.array, whole, out, async_op, overlap)

    def scatter(
        self, out: Any, x: Any, root: int = 0, algorithm: str = "auto", *, async_op: bool = False
    ) -> Any:
        """Fills rank i's `out` with the i-th part of the root's `x`. No other is looked at."""
        root, row = _arguments.integer(root, "root", self._ranks), view_of(out, writable=True)
        whole, overlap = self._whole(x, "x", row) if self.rank == root else (None, False)
        plan = self._plan("scatter", row, algorithm, root=root)
        return self._start(plan, whole, row.array, out, async_op, overlap)

    def alltoall(self, out: Any, x: Any, algorithm: str = "auto", *, async_op: bool = False) -> Any:
        """Sends the i-th part of `x` to rank i, and fills the i-th part of `out` from rank i."""
        source, target = view_of(x, writable=False), view_of(out, writable=True)
        _arguments.same_dtype(target, source)
        length, rest = divmod(source.length, self.size)
        if rest:
            raise BadValueError(
                f"x has {source.length:,} elements, which {self.size} ranks cannot share evenly; "
                "use alltoallv"
            )
        _arguments.rows(target, "out", self.size, length)
        plan = self._plan("alltoall", source._replace(length=length), algorithm)
        overlap = may_share_memory(source, target)
        return self._start(plan, source.array, target.array, out, async_op, overlap)

    def alltoallv(
        self,
        out: Any,
        x: Any,
        send_counts: Iterable[int],
        recv_counts: Iterable[int],
        algorithm: str = "auto",
        *,
        async_op: bool = False,
    ) -> Any:
        """An `alltoall` whose parts have these lengths, and lie side by side from the start."""
        source, target = view_of(x, writable=False), view_of(out, writable=True)
        _arguments.same_dtype(target, source)
        sent = _arguments.counts(send_counts, "send_counts", self.size)
        received = _arguments.counts(recv_counts, "recv_counts", self.size)
        if flaw := _arguments.flaw_in_counts(self.rank, sent, source, received, target):
            if self.size == 1:
                raise BadCountsError(flaw)
            # This digest makes every rank raise the flaw, in the opening round.
            return self._start(without_data(OBJECTION + flaw), None, None, out, async_op)
        plan = self._plan(
            "alltoallv", source._replace(length=0), algorithm, counts=(sent, received)
        )
        overlap = may_share_memory(source, target)
        return self._start(plan, source.array, target.array, out, async_op, overlap)

    @overload
    def barrier(self, *, async_op: Literal[False] = ...) -> None: ...

    @overload
    def barrier(self, *, async_op: Literal[True]) -> Work[None]: ...

    def barrier(self, *, async_op: bool = False) -> Work[None] | None:
        """Returns once every rank has called it."""
        return self._start(_BARRIER, None, None, None, async_op)

    def send(self, x: Any, dst: int, tag: int = 0, *, async_op: bool = False) -> Any:
        """Sends `x` to the next `recv` of rank `dst` for this rank and tag."""
        return self._transfer(x, True, _arguments.integer(dst, "dst", self._ranks), tag, async_op)

    def recv(self, x: Any, src: int | None, tag: int = 0, *, async_op: bool = False) -> Any:
        """Fills `x` from the next `send` with this tag by rank `src`, or by any if it is None."""
        peer = ANY_RANK if src is None else _arguments.integer(src, "src", self._ranks)
        return self._transfer(x, False, peer, tag, async_op)

    def send_init(self, x: Any, dst: int, tag: int = 0, ready: bool = False) -> Request:
        """A persistent send. With `ready`, each start promises that the receive has started."""
        dst, tag = _arguments.integer(dst, "dst", self._ranks), _arguments.integer(tag, "tag", TAGS)
        view = view_of(x, writable=False, persistent=True)
        return PersistentTransfer(self._calls, view, True, dst, tag, bool(ready))._made_from(x)

    def recv_init(self, x: Any, src: int, tag: int = 0) -> Request:
        """A persistent receive."""
        src, tag = _arguments.integer(src, "src", self._ranks), _arguments.integer(tag, "tag", TAGS)
        return PersistentTransfer(
            self._calls, view_of(x, writable=True), False, src, tag
        )._made_from(x)

    def allreduce_init(
        self, x: Any, op: str = "sum", algorithm: str = "auto", *, precision: str = "full"
    ) -> Request:
        """A persistent `allreduce`."""
        view = view_of(x, writable=True)
        plan = self._plan("allreduce", view, algorithm, persistent=True, **reduction(op, precision))
        self._latest["allreduce_init"] = plan.algorithm
        title = plan.digest.replace("allreduce", "allreduce_init", 1)
        return self._persistent(title, view, plan)._made_from(x)

    def barrier_init(self) -> Request:
        """A persistent `barrier`."""
        view = view_of(np.zeros(1, np.uint8), writable=True)
        plan = self._plan("allreduce", view, "auto", persistent=True, op="max")
        return self._persistent("barrier_init", view, plan)

    def halo_init(
        self,
        tile: Any,
        ranks: tuple[int, int],
        width: int = 1,
        periodic: bool | tuple[bool, bool] = True,
        corners: bool = True,
        tag: int = 0,
    ) -> list[Request]:
        """The requests that fill a tile's ghost cells from its neighbours, in a grid of `ranks`."""
        view, tag = view_of(tile, writable=True), _arguments.integer(tag, "tag", TAGS)
        return [
            PersistentTransfer(self._calls, part, sending, peer, tag, side=side)._made_from(tile)
            for part, sending, peer, side in strips(
                view, self.rank, self.size, ranks, width, periodic, corners
            )
        ]

    def match(self, requests: Requests, *, async_op: bool = False) -> Any:
        """Pairs each request with its peers', once and for all."""
        work = Matching(self, self._calls, requests)
        return work if async_op else work.wait()

    def queue(self, stream: object = None) -> Queue:
        """A new queue, with a thread of its own, for this communicator's requests.

        With a CUDA `stream`, its steps run in order with that stream's kernels.
        """
        return (
            Queue(self, self._calls) if stream is None else StreamQueue(self, self._calls, stream)
        )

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

    def stats(self) -> dict[str, Any]:
        """This rank's counts since it joined. docs/api.md lists the keys."""
        choices = {"algorithms": dict(self._used), "choices": dict(self._latest)}
        return {**self._engine.stats(), **choices}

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

    def _whole(self, buffer: object, name: str, row: View) -> tuple[Any, bool]:
        """The array that has a row for each rank, and whether `row` overlaps another's."""
        whole = view_of(buffer, writable=name == "out")
        _arguments.same_dtype(*((whole, row) if name == "out" else (row, whole)))
        _arguments.rows(whole, name, self.size, row.length)
        shared = may_share_memory(whole, row)
        return whole.array, shared and not is_row(row, whole, self.rank)

    def _plan(self, collective: str, row: View, algorithm: str, **details: Any) -> Plan:
        """`details` are further arguments of the planner, already checked."""
        if not (type(algorithm) is str and algorithm == "auto"):
            choices = "auto", *algorithms_of(collective)
            _arguments.one_of(choices, algorithm, "algorithm", f" for {collective}")
        return self._planner.plan(collective, row.length, row.element, algorithm, **details)

    def _start(
        self,
        plan: Plan,
        source: Any,
        target: Any,
        result: _Buffer,
        async_op: bool,
        overlap: bool = False,
    ) -> _Buffer | Work[_Buffer]:
        """`source` and `target` are arrays, addresses or None."""
        if plan.algorithm:
            self._used[plan.algorithm] += 1
            self._latest[plan.collective] = plan.algorithm
        memory = source, target, result
        if async_op:
            ticket = self._calls.submit(plan.call(source, target, overlap), memory)
            return Work(self, self._calls, ticket, result)
        self._calls.run(plan.prepared, source, target, overlap, memory)
        return result

    def _persistent(self, title: str, view: View, plan: Plan) -> Request:
        of_key = self._planner.plan("broadcast", 1, ELEMENTS["uint64"], "opening", root=0)
        return PersistentCollective(self._calls, title, view, plan, of_key)

    def _transfer(self, x: Any, sending: bool, peer: int, tag: int, async_op: bool) -> Any:
        array, element, length = view_of(x, writable=not sending)
        tag = _arguments.integer(tag, "tag", _TAGS)
        call = Transfer(element.describe(length), element.dtype, array, sending, peer, tag)
        work = Work(self, self._calls, self._calls.submit(call, array), x)
        return work if async_op else work.wait()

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
