"""Checks an algorithm: runs every rank's schedule with NumPy and queues, without engine or network.

Chunks run one at a time. If none of them can deadlock alone, no pipeline of them can, since the
engine never holds back the oldest one. Whatever a span's dtype, its elements are integers here.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from .._engine import ARENA_HALF, Action, Combine, DeferredSteps, Dtype
from .._errors import BadValueError
from . import algorithms
from .algorithms.shape import Shape
from .layout import Layout, group_by_host
from .schedule import ARENA, NOTHING, SCRATCH, Schedule, Span, Step

_Array = npt.NDArray[np.int64]
_Waits = Iterator[Hashable]  # a rank's run, which yields what it waits for
_Viewer = Callable[[Step, Span], _Array]

_IN_SWITCHES = Action.NETWORK_ALLREDUCE, Action.NETWORK_REDUCE, Action.NETWORK_BROADCAST
_IN_ARENA = Action.POST, Action.BARRIER, Action.FETCH, Action.REDUCE
_POISON = -12345


class ScheduleError(BadValueError):
    """An algorithm's steps do not make the collective."""


class DeadlockError(ScheduleError):
    pass


def _require(condition: object, flaw: str) -> None:
    if not condition:
        raise ScheduleError(flaw)


@dataclass
class Costs:
    """Of the data, in elements and messages. Summaries for the switches are left out."""

    steps: int = 0  # the longest chain of messages, each of which waits for the one before
    sent: Counter[int] = field(default_factory=Counter)  # by rank
    received: Counter[int] = field(default_factory=Counter)
    left_host: Counter[int] = field(default_factory=Counter)  # by host
    routes: set[tuple[int, int]] = field(default_factory=set)  # sender and receiver; to 64 ranks


class Interpreter:
    def __init__(
        self,
        layout: Layout,
        schedules: Sequence[Schedule],
        inputs: Sequence[_Array] | _Array,
        outputs: Sequence[_Array] | _Array,
        dtype: Dtype = Dtype.int64,
    ) -> None:
        self.layout, self.schedules, self.dtype, self.costs = layout, schedules, dtype, Costs()
        self.tensors = list(zip(inputs, outputs, strict=True))
        self.host = {rank: index for index, host in enumerate(layout.hosts) for rank in host}

    def run(self) -> Costs:
        ends = (step.first + step.repeat for own in self.schedules for step in own.steps)
        for chunk in range(max(ends, default=0)):
            self.mail: dict[tuple[int, int], deque[tuple[_Array, Dtype, int]]] = defaultdict(deque)
            self.meetings: dict[str, list[Any]] = defaultdict(list)
            self.clocks = [0] * self.layout.size
            self.barriers = [0] * self.layout.size  # that each rank has reached
            self.posts: dict[tuple[int, int], _Array] = defaultdict(  # by rank and barrier
                lambda: np.full(ARENA_HALF // 8, _POISON)
            )
            self.waiting: dict[Hashable, list[_Waits]] = {}
            self.ready = deque(self._run_rank(rank, chunk) for rank in range(self.layout.size))
            while self.ready:
                rank_run = self.ready.popleft()
                if (awaited := next(rank_run, None)) is not None:
                    self.waiting.setdefault(awaited, []).append(rank_run)
            if self.waiting:
                waits = "; ".join(map(_describe_wait, list(self.waiting)[:4]))
                raise DeadlockError(f"it deadlocks: {waits}")
            for sender, receiver in self.mail:
                raise ScheduleError(f"rank {receiver} never receives what rank {sender} sends")
            self.costs.steps = max(self.costs.steps, *self.clocks)
        return self.costs

    def _run_rank(self, rank: int, chunk: int) -> _Waits:
        schedule = self.schedules[rank]
        scratches = [np.full(length, _POISON) for _, length in schedule.scratches]
        buffers: list[Any] = [*self.tensors[rank], None, None, *scratches]  # and no sparse array
        dtypes = [self.dtype] * SCRATCH + [dtype for dtype, _ in schedule.scratches]

        def view(step: Step, span: Span) -> _Array:
            start = span.offset + (span.buffer < SCRATCH) * (chunk - step.first) * step.stride
            found: _Array = buffers[span.buffer][start : start + span.length]
            _require(len(found) == span.length, "a span reaches beyond its buffer")
            return found

        steps = [step for step in schedule.steps if 0 <= chunk - step.first < step.repeat]
        switched = [step for step in steps if step.action in _IN_SWITCHES]
        for step in steps:
            if step.action is Action.SEND:
                self._send(rank, step.peer, view(step, step.source), dtypes[step.source.buffer])
            elif step.action is Action.RECEIVE:
                if step.source.length:
                    view(step, step.target)[:] = view(step, step.source)
                carried = step.carried or dtypes[step.target.buffer]
                yield from self._receive(rank, step, view(step, step.target), carried)
            elif step.action in _IN_ARENA:
                yield from self._use_arena(rank, step, view)
            elif step.action is Action.COPY:
                _combine(step.combine, view(step, step.target), view(step, step.source))
                if step.divisor != 1:
                    view(step, step.target)[:] //= step.divisor
            elif step.action is Action.SUMMARIZE:
                view(step, step.summary)[:] = view(step, step.source).max()
            elif step.action is Action.NETWORK_MAXIMUM:
                yield from self._maximize(rank, view(step, step.target))
            elif switched and step is switched[0]:
                spans = [
                    [view(s, span) for span in (s.source, s.target, s.summary)] for s in switched
                ]
                yield from self._meet(rank, switched, spans)

    def _send(self, rank: int, peer: int, values: _Array, dtype: Dtype) -> None:
        if peer == rank or not 0 <= peer < self.layout.size:
            raise ScheduleError(f"rank {rank} sends to rank {peer}, which is no other rank")
        is_data = dtype is not Dtype.uint8  # and not a summary
        self.mail[rank, peer].append((values.copy(), dtype, is_data * (self.clocks[rank] + 1)))
        self.ready.extend(self.waiting.pop((rank, peer), ()))
        if is_data:
            self.costs.sent[rank] += len(values)
            self.costs.received[peer] += len(values)
            self.costs.left_host[self.host[rank]] += len(values) * (
                self.host[rank] != self.host[peer]
            )
            if self.layout.size <= 64:
                self.costs.routes.add((rank, peer))

    def _receive(self, rank: int, step: Step, target: _Array, dtype: Dtype) -> _Waits:
        peer = step.peer
        while len(target):
            while (peer, rank) not in self.mail:
                yield peer, rank
            queue = self.mail[peer, rank]
            values, sent_as, clock = queue.popleft()
            if sent_as is not dtype:
                raise ScheduleError(
                    f"rank {peer} sends {sent_as.name}, and rank {rank} receives {dtype.name}"
                )
            count = min(len(values), len(target))
            _combine(step.combine, target[:count], values[:count])
            if count < len(values):
                queue.appendleft((values[count:], sent_as, clock))
            if not queue:
                del self.mail[peer, rank]
            target = target[count:]
            self.clocks[rank] = max(self.clocks[rank], clock)

    def _use_arena(self, rank: int, step: Step, view: _Viewer) -> _Waits:
        passed = self.barriers[rank]
        if step.action is Action.BARRIER:
            self.barriers[rank] += 1
            self.clocks[rank] += 1
            while min(self.barriers) <= passed:
                yield "barrier"
            self.ready.extend(self.waiting.pop("barrier", ()))
            return

        def posted(owner: int, barrier: int, span: Span) -> _Array:
            return self.posts[owner, barrier][span.offset : span.offset + span.length]

        if step.action is Action.POST:
            values = view(step, step.source)
        elif step.action is Action.FETCH:
            values = posted(step.peer, passed, step.source)
        else:
            others = (peer for peer in range(self.layout.size) if peer != rank)
            values = view(step, step.source) + sum(posted(p, passed, step.summary) for p in others)
        to_arena = step.target.buffer == ARENA
        (posted(rank, passed + 1, step.target) if to_arena else view(step, step.target))[:] = values

    def _maximize(self, rank: int, summary: _Array) -> _Waits:
        rail = f"maximum of rail {self.layout.hosts[self.host[rank]].index(rank)}"
        summaries = self.meetings[rail]
        summaries.append(summary)
        if len(summaries) < len(self.layout.hosts):
            yield rail
            return
        greatest = np.max(summaries, axis=0)
        for each in summaries:
            each[:] = greatest
        self.ready.extend(self.waiting.pop(rail, ()))

    def _meet(self, rank: int, steps: list[Step], spans: list[list[_Array]]) -> _Waits:
        """A rail's steps in the switches happen when all its ranks have come to them."""
        rail = f"rail {self.layout.hosts[self.host[rank]].index(rank)}"
        members = self.meetings[rail]
        members.append((rank, [(step.action, step.peer) for step in steps], spans))
        if len(members) < len(self.layout.hosts):
            yield rail
            return
        ranks, orders, all_spans = zip(*sorted(members, key=lambda m: self.host[m[0]]), strict=True)
        _require(all(order == orders[0] for order in orders), "hosts stream in different orders")
        for (action, leader), parts in zip(orders[0], zip(*all_spans, strict=True), strict=True):
            sources, targets, summaries = zip(*parts, strict=True)
            if action is Action.NETWORK_BROADCAST:
                result = sources[leader].copy()
                _require(sum(map(len, sources)) == len(result), "a broadcast has two sources")
            else:
                result = np.sum(sources, axis=0)
                _require((np.array(summaries) == np.max(sources)).all(), "the summaries differ")
            for host, (member, source, target) in enumerate(
                zip(ranks, sources, targets, strict=True)
            ):
                if len(target):
                    target[:] = result
                local = host == leader and action is Action.NETWORK_REDUCE
                self.costs.sent[member] += 0 if local else len(source)
                self.costs.left_host[host] += 0 if local else len(source)
                self.costs.received[member] += len(target)
        done = max(self.clocks[member] for member in ranks) + 1
        for member in ranks:
            self.clocks[member] = done
        self.ready.extend(self.waiting.pop(rail, ()))


def _describe_wait(awaited: Hashable) -> str:
    if isinstance(awaited, tuple):
        return f"rank {awaited[1]} waits for rank {awaited[0]}"
    return f"ranks wait at the {awaited}"


def _combine(how: Combine, target: _Array, values: _Array) -> None:
    if how is Combine.REPLACE:
        target[:] = values
    else:
        _require(how is Combine.SUM, "it combines by another op than the call's")
        target += values


def with_deferred_steps(schedule: Schedule, rank: int, counts: Any) -> Schedule:
    """The steps that the engine would add for these counts, listed."""
    if schedule.deferred_plan is None or counts.max() <= schedule.deferred_plan.longest_short:
        return schedule
    deferred: Any = DeferredSteps(schedule.deferred_plan, rank, counts).tolist()
    later = (
        Step(action, peer, Span(*source), Span(*target), NOTHING, Combine.REPLACE, 1, chunk, 1, 0)
        for action, peer, source, target, chunk in deferred
    )
    return schedule._replace(steps=(*schedule.steps, *later))


def layout_of(size: int, ranks_per_host: int = 1) -> Layout:
    return Layout(group_by_host(rank // ranks_per_host for rank in range(size)), block_words=32)


def check(
    collective: str,
    algorithm: str,
    layout: Layout,
    count: int,
    root: int = 0,
    tamper: Callable[[list[Schedule]], list[Schedule]] = list,
    as_called: bool = False,
) -> Costs:
    """Raises unless every rank gets the right result.

    The call is a sum of int64 into a buffer of its own. With `as_called` it is as awkward as a
    program's can be: a mean, of floats that are added in a wider dtype, and in place.
    """
    n, dtype = layout.size, Dtype.float16 if as_called else Dtype.int64
    op = ("avg" if as_called else "sum") * ("reduce" in collective)
    gives = collective in ("reduce_scatter", "scatter", "alltoall", "alltoallv")
    takes = collective in ("allgather", "gather", "alltoall", "alltoallv")
    x = np.random.default_rng(n).integers(1 << 40, size=(n, n if gives else 1, count))
    out = np.full((n, n if takes else 1, count), _POISON)
    inputs = x.copy() if as_called else x
    if as_called and collective in ("allreduce", "reduce", "broadcast"):
        out = inputs
    counts: Any = [1, (count,) * n, (count,) * n] if collective == "alltoallv" else []
    shapes = (Shape(collective, r, layout, count, dtype, op, root, *counts) for r in range(n))
    even = np.full((n, n), count) if algorithm == "fast" else None
    schedules = tamper(
        [with_deferred_steps(algorithms.schedule(algorithm, s), s.rank, even) for s in shapes]
    )
    costs = Interpreter(layout, schedules, inputs.reshape(n, -1), out.reshape(n, -1), dtype).run()

    cases: dict[str, tuple[Any, Callable[[], Any]]] = {
        "allreduce": (slice(None), lambda: x.sum(axis=0)),
        "reduce": (root, lambda: x.sum(axis=0)),
        "reduce_scatter": (slice(None), lambda: x.sum(axis=0)[:, None]),
        "broadcast": (np.arange(n) != root, lambda: x[root]),
        "allgather": (slice(None), lambda: x[:, 0]),
        "gather": (root, lambda: x[:, 0]),
        "scatter": (slice(None), lambda: x[root][:, None]),
        "alltoall": (slice(None), lambda: x.swapaxes(0, 1)),
        "alltoallv": (slice(None), lambda: x.swapaxes(0, 1)),
    }
    ranks, expected = cases[collective]
    right = expected() // n if op == "avg" else expected()
    _require((out[ranks] == right).all(), "the result is wrong")
    return costs
