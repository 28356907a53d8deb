"""The calls that move data: collectives, sends and receives, and their persistent forms."""

import weakref
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal, TypeVar, overload

import numpy as np

from . import _arguments
from ._arguments import reduction
from ._bootstrap.rendezvous import World
from ._calls import Calls
from ._device.buffers import ELEMENTS, View, as_plain, is_row, may_share_memory, view_of
from ._engine import ANY_RANK, Engine, Transfer
from ._errors import OBJECTION, BadCountsError, BadValueError
from ._persistent.halo import strips
from ._persistent.queue import Queue, Requests
from ._persistent.requests import TAGS, Matching, PersistentCollective, PersistentTransfer, Request
from ._persistent.stream_queue import StreamQueue
from ._planning.planner import Plan, Planner, algorithms_of, without_data
from ._work import Work

_Buffer = TypeVar("_Buffer")

_BARRIER = without_data("barrier")
_TAGS = range(1 << 63)
_MOST_REPEATS = 32


class Operations:
    """What connected ranks can do together. Each call checks its arguments, plans, and starts."""

    def __init__(self, world: World, engine: Engine, planner: Planner) -> None:
        self._world, self._engine, self._planner = world, engine, planner
        self._ranks = range(world.size)
        self._used: defaultdict[str, int] = defaultdict(int)
        self._latest: dict[str, str] = {}
        self._repeats: dict[object, Plan] = {}
        self._calls = Calls(engine, world)
        weakref.finalize(self, self._calls.let_go).atexit = False  # `Calls` sees to the exit

    @property
    def rank(self) -> int:
        return self._world.rank

    @property
    def size(self) -> int:
        return self._world.size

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

    def stats(self) -> dict[str, Any]:
        """This rank's counts since it joined. docs/api.md lists the keys."""
        choices = {"algorithms": dict(self._used), "choices": dict(self._latest)}
        return {**self._engine.stats(), **choices}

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
