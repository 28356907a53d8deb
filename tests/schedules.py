"""Runs every rank's schedule with NumPy and queues: no engine, and no network.

    python -m tests.schedules 2048

checks every algorithm on that many ranks. Chunks run one at a time. If none of them can deadlock
alone, no pipeline of them can, since the engine never holds back the oldest one.
"""

import gc
import math
import sys
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

import numpy as np

from wiresum._engine import ARENA_HALF, Action, Combine, DeferredSteps, Dtype
from wiresum._planning import algorithms
from wiresum._planning.algorithms.shape import Shape
from wiresum._planning.layout import Layout, group_by_host
from wiresum._planning.schedule import ARENA, NOTHING, SCRATCH, Span, Step

_IN_SWITCHES = Action.NETWORK_ALLREDUCE, Action.NETWORK_REDUCE, Action.NETWORK_BROADCAST
_IN_ARENA = Action.POST, Action.BARRIER, Action.FETCH, Action.REDUCE
_POISON = -12345


class DeadlockError(Exception):
    pass


@dataclass
class Costs:
    """Of the data, in elements and messages. Summaries for the switches are left out."""

    steps: int = 0  # the longest chain of messages, each of which waits for the one before
    sent: Counter = field(default_factory=Counter)  # by rank
    received: Counter = field(default_factory=Counter)
    left_host: Counter = field(default_factory=Counter)  # by host
    routes: set = field(default_factory=set)  # of (sender, receiver), up to 64 ranks


class Interpreter:
    def __init__(self, layout, schedules, inputs, outputs):
        self.layout, self.schedules, self.costs = layout, schedules, Costs()
        self.tensors = list(zip(inputs, outputs, strict=True))
        self.host = {rank: index for index, host in enumerate(layout.hosts) for rank in host}

    def run(self):
        for chunk in range(max(s.first + s.repeat for own in self.schedules for s in own.steps)):
            self.mail, self.meetings = defaultdict(deque), defaultdict(list)
            self.clocks = [0] * self.layout.size
            self.barriers = [0] * self.layout.size  # that each rank has reached
            self.posts = defaultdict(lambda: np.full(ARENA_HALF // 8, _POISON))  # by rank, barrier
            self.waiting, self.ready = {}, deque()
            self.ready.extend(self._run_rank(rank, chunk) for rank in range(self.layout.size))
            while self.ready:
                rank_run = self.ready.popleft()
                if (awaited := next(rank_run, None)) is not None:
                    self.waiting.setdefault(awaited, []).append(rank_run)
            if self.waiting:
                raise DeadlockError(f"in chunk {chunk}, nothing comes of {list(self.waiting)[:4]}")
            assert not self.mail, "something was sent and never received"
            self.costs.steps = max(self.costs.steps, *self.clocks)
        return self.costs

    def _run_rank(self, rank, chunk):
        """Yields what it waits for."""
        schedule = self.schedules[rank]
        scratches = [np.full(length, _POISON) for _, length in schedule.scratches]
        buffers = [*self.tensors[rank], None, None, *scratches]  # integers need no sparse array
        data = [True] * SCRATCH + [dtype is not Dtype.uint8 for dtype, _ in schedule.scratches]

        def view(step, span):
            start = span.offset + (span.buffer < SCRATCH) * (chunk - step.first) * step.stride
            found = buffers[span.buffer][start : start + span.length]
            assert len(found) == span.length, "a span reaches beyond its buffer"
            return found

        steps = [step for step in schedule.steps if 0 <= chunk - step.first < step.repeat]
        switched = [step for step in steps if step.action in _IN_SWITCHES]
        for step in steps:
            if step.action is Action.SEND:
                self._send(rank, step.peer, view(step, step.source), data[step.source.buffer])
            elif step.action is Action.RECEIVE:
                if step.source.length:
                    view(step, step.target)[:] = view(step, step.source)
                yield from self._receive(rank, step.peer, view(step, step.target), step.combine)
            elif step.action in _IN_ARENA:
                yield from self._use_arena(rank, step, view)
            elif step.action is Action.COPY:
                _combine(step.combine, view(step, step.target), view(step, step.source))
            elif step.action is Action.SUMMARIZE:
                view(step, step.summary)[:] = view(step, step.source).max()
            elif step.action is Action.NETWORK_MAXIMUM:
                yield from self._maximize(rank, view(step, step.target))
            elif switched and step is switched[0]:
                spans = [
                    [view(s, span) for span in (s.source, s.target, s.summary)] for s in switched
                ]
                yield from self._meet(rank, switched, spans)

    def _send(self, rank, peer, values, is_data):
        assert peer != rank
        self.mail[rank, peer].append((values.copy(), is_data * (self.clocks[rank] + 1)))
        self.ready.extend(self.waiting.pop((rank, peer), ()))
        if is_data:
            self.costs.sent[rank] += len(values)
            self.costs.received[peer] += len(values)
            self.costs.left_host[self.host[rank]] += len(values) * (
                self.host[rank] != self.host[peer]
            )
            if self.layout.size <= 64:
                self.costs.routes.add((rank, peer))

    def _receive(self, rank, peer, target, how):
        while len(target):
            while (peer, rank) not in self.mail:
                yield peer, rank
            queue = self.mail[peer, rank]
            values, clock = queue.popleft()
            count = min(len(values), len(target))
            _combine(how, target[:count], values[:count])
            if count < len(values):
                queue.appendleft((values[count:], clock))
            if not queue:
                del self.mail[peer, rank]
            target = target[count:]
            self.clocks[rank] = max(self.clocks[rank], clock)

    def _use_arena(self, rank, step, view):
        passed = self.barriers[rank]
        if step.action is Action.BARRIER:
            self.barriers[rank] += 1
            self.clocks[rank] += 1
            while min(self.barriers) <= passed:
                yield "barrier"
            self.ready.extend(self.waiting.pop("barrier", ()))
            return

        def posted(owner, barrier, span):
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

    def _maximize(self, rank, summary):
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

    def _meet(self, rank, steps, spans):
        """A rail's steps in the switches happen when all its ranks have come to them."""
        rail = f"rail {self.layout.hosts[self.host[rank]].index(rank)}"
        members = self.meetings[rail]
        members.append((rank, [(step.action, step.peer) for step in steps], spans))
        if len(members) < len(self.layout.hosts):
            yield rail
            return
        ranks, orders, all_spans = zip(*sorted(members, key=lambda m: self.host[m[0]]), strict=True)
        assert all(order == orders[0] for order in orders)
        for (action, leader), parts in zip(orders[0], zip(*all_spans, strict=True), strict=True):
            sources, targets, summaries = zip(*parts, strict=True)
            if action is Action.NETWORK_BROADCAST:
                result = sources[leader].copy()
                assert sum(map(len, sources)) == len(result)
            else:
                result = np.sum(sources, axis=0)
                assert (np.array(summaries) == np.max(sources)).all(), "the summaries differ"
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


def _combine(how, target, values):
    if how is Combine.REPLACE:
        target[:] = values
    else:
        assert how is Combine.SUM
        target += values


def with_deferred_steps(schedule, rank, counts):
    """The steps that the engine would add for these counts, listed."""
    if schedule.deferred_plan is None or counts.max() <= schedule.deferred_plan.longest_short:
        return schedule
    later = (
        Step(action, peer, Span(*source), Span(*target), NOTHING, Combine.REPLACE, 1, chunk, 1, 0)
        for action, peer, source, target, chunk in DeferredSteps(
            schedule.deferred_plan, rank, counts
        ).tolist()
    )
    return schedule._replace(steps=(*schedule.steps, *later))


def layout_of(size, ranks_per_host=1):
    return Layout(group_by_host(rank // ranks_per_host for rank in range(size)), block_words=32)


def check(collective, algorithm, layout, count, root=0, tamper=lambda schedules: schedules):
    """Asserts the result on every rank, and returns the costs."""
    n, op = layout.size, "sum" * ("reduce" in collective)
    gives = collective in ("reduce_scatter", "scatter", "alltoall", "alltoallv")
    takes = collective in ("allgather", "gather", "alltoall", "alltoallv")
    x = np.random.default_rng(n).integers(1 << 40, size=(n, n if gives else 1, count))
    out = np.full((n, n if takes else 1, count), _POISON)
    counts = [1, (count,) * n, (count,) * n] if collective == "alltoallv" else []
    shapes = (Shape(collective, r, layout, count, Dtype.int64, op, root, *counts) for r in range(n))
    even = np.full((n, n), count) if algorithm == "fast" else None
    schedules = tamper(
        [with_deferred_steps(algorithms.schedule(algorithm, s), s.rank, even) for s in shapes]
    )
    costs = Interpreter(layout, schedules, x.reshape(n, -1), out.reshape(n, -1)).run()

    ranks, expected = {
        "allreduce": (slice(None), lambda: x.sum(axis=0)),
        "reduce": (root, lambda: x.sum(axis=0)),
        "reduce_scatter": (slice(None), lambda: x.sum(axis=0)[:, None]),
        "broadcast": (np.arange(n) != root, lambda: x[root]),
        "allgather": (slice(None), lambda: x[:, 0]),
        "gather": (root, lambda: x[:, 0]),
        "scatter": (slice(None), lambda: x[root][:, None]),
        "alltoall": (slice(None), lambda: x.swapaxes(0, 1)),
        "alltoallv": (slice(None), lambda: x.swapaxes(0, 1)),
    }[collective]
    assert (out[ranks] == expected()).all(), "the result is wrong"
    return costs


def stated_costs(collective, algorithm, n):
    """docs/algorithms.md: the steps, and the most that a rank sends or receives, in buffers."""
    doublings, height, others = math.ceil(math.log2(n)), math.floor(math.log2(n)), (n - 1) / n
    children = min(2, n - 1)
    halves = {
        "ring": (n - 1, others),
        "recursive": (doublings, others),
        "direct": (1, others),
        "network": (1, others),
    }
    rooted = {
        "opening": (1, n - 1),
        "ring": (n - 1, 1),
        "tree": (height, children),
        "recursive": (height, doublings),
        "direct": (2, 1),
        "network": (1, 1),
    }
    personal = {
        "opening": (1, others),
        "ring": (n - 1, others),
        "tree": (height, others),
        "recursive": (height, others),
        "direct": (1, others),
    }
    exchanges = {
        "opening": (2, n - 1),
        "direct": (1, others),
        "pairwise": (n - 1, others),
        "fast": (1, others),
    }
    return {
        "allreduce": {
            **{name: (2 * steps, 2 * load) for name, (steps, load) in halves.items()},
            "opening": (2, n - 1),
            "tree": (2 * height, children + (n > 5)),
            "network": (1, 1),
        },
        "reduce_scatter": {**halves, "opening": (2, n - 1)},
        "allgather": {**halves, "opening": (2, n - 1)},
        "reduce": rooted,
        "broadcast": {**rooted, "direct": (min(2, n - 1), 1)},
        "gather": personal,
        "scatter": personal,
        "alltoall": exchanges,
        "alltoallv": exchanges,
    }[collective][algorithm]


def check_costs(collective, algorithm, n):
    """On one rank a host, with root 0, and with a count that every algorithm can divide evenly."""
    rows = n if collective in algorithms.shape.BY_ROWS else 1
    count = 1 if rows > 1 else n if collective == "allreduce" else n - 1
    costs = check(collective, algorithm, layout_of(n), count)
    load = max(*costs.sent.values(), *costs.received.values()) / (rows * count)
    steps, stated = stated_costs(collective, algorithm, n)
    assert (costs.steps, load) == (steps, stated), f"{costs.steps} steps, {load} buffers"


def check_two_levels(collective, algorithm, hosts, ranks_per_host):
    """A host sends what a lone rank would, after and before one step inside it."""
    n = hosts * ranks_per_host
    rows = n if collective in algorithms.shape.BY_ROWS else 1
    count = 1 if rows > 1 else n
    costs = check(collective, algorithm, layout_of(n, ranks_per_host), count)
    steps, load = stated_costs(collective, algorithm.removeprefix("hierarchical-"), hosts)
    if (collective, algorithm) == ("allgather", "network"):
        load = 1 / hosts  # its own rows, once; the switches make the copies
    inside = 2 if collective == "allreduce" else 1
    assert (costs.steps, max(costs.left_host.values())) == (
        steps + inside,
        round(load * rows * count),
    )


FLAT = [
    (collective, algorithm)
    for collective, names in algorithms.ALGORITHMS.items()
    for algorithm in names
    if "hierarchical" not in algorithm and algorithm != "shared"
]
TWO_LEVELS = [
    (collective, algorithm)
    for collective in ("allreduce", "reduce_scatter", "allgather")
    for algorithm in ("hierarchical-ring", "hierarchical-recursive", "network")
]


def main(n):
    gc.disable()  # a ring has millions of steps, and they form no cycles
    for name, algorithm, ranks_per_host in [(*c, 8) for c in TWO_LEVELS] + [(*c, 1) for c in FLAT]:
        started = time.monotonic()
        if ranks_per_host == 1:
            check_costs(name, algorithm, n)
        else:
            check_two_levels(name, algorithm, n // ranks_per_host, ranks_per_host)
        took = time.monotonic() - started
        print(f"{name} by {algorithm}, {ranks_per_host} a host: right ({took:.0f} s)", flush=True)
        gc.collect()


if __name__ == "__main__":
    main(int(sys.argv[1]))
