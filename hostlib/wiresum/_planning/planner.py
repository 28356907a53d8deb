"""From a call's arguments to its digest, its algorithm and this rank's schedule."""

import functools
from dataclasses import dataclass, replace
from typing import Any

from .._device.buffers import Element
from .._engine import MOST_ARENA_RANKS, Collective, Compiled, Dtype, Encoding, Prepared, size_of
from .._errors import BadTypeError, Error
from .._log import log, name_self
from . import algorithms
from .algorithms.shape import Shape
from .dispatcher import Case, Tuning
from .layout import Layout
from .reducers import Reducers
from .schedule import BARRIER

# Up to here a sum rides in the opening round. Fixed, so that its bits are the same everywhere.
OPENING_BYTES = 1024

# Beyond this, rank 0's link is so much the bottleneck that it is not worth measuring.
_MOST_OPENING_BYTES = 16 << 10

# A schedule grows with the ranks, so fewer are kept where there are many.
_KEPT_ROWS = 1 << 15

# Planning a "fast" all-to-all grows with about the cube of the hosts.
_MOST_PLANNED_HOSTS = 128

# In these, some rank sends or receives more than it must. On one machine's emulated links that can
# be fastest even for a long call, but on a real link it cannot.
_WASTEFUL = {"allreduce": ["tree"], "reduce": ["tree", "recursive"]}
_WASTEFUL["broadcast"] = _WASTEFUL["reduce"]
_MOST_WASTEFUL_BYTES = 1 << 20

_IN_NETWORK = "network", "reducers"
_TWO_LEVELS = ["hierarchical-ring", "hierarchical-recursive"]


def algorithms_of(collective: str) -> tuple[str, ...]:
    """What `algorithm` may be, beside "auto"."""
    names = tuple(algorithms.ALGORITHMS.get(collective, ()))
    names += ("hierarchical",) * (_TWO_LEVELS[0] in names)
    names += ("reducers",) * (collective == "allreduce")
    return names + tuple(algorithms.REGISTERED.get(collective, ()))


def algorithm_names() -> tuple[str, ...]:
    """Of all collectives."""
    names = (name for collective in algorithms.ALGORITHMS for name in algorithms_of(collective))
    return tuple(dict.fromkeys(("auto", *names)))


def case_of(shape: Shape) -> Case:
    width = size_of(shape.dtype)
    narrowest = (
        4 if "float" in shape.dtype.name and shape.encoding is not Encoding.NARROW_LANES else 2
    )
    lanes = max(1, narrowest // width) if shape.op else 1
    widening = size_of(shape.carrier) // width
    return Case(max(1, shape.nbytes), shape.size, len(shape.layout.hosts), widening, lanes)


def _is_too_far(shape: Shape) -> bool:
    """Whether long links make the hosts faster than the switches, which no tuning has measured.

    A call in the switches takes three round trips: its opening, its last block and its closing.
    The hosts need two at least.
    """
    layout, case = shape.layout, case_of(shape)
    if not layout.round_trip:
        return False
    seconds, n = 8 * case.size / layout.rate, case.hosts
    by_hosts = (n - 1) / n * (1 + case.widening) if shape.collective == "allreduce" else 1
    by_switches = case.lanes / layout.window_share
    return layout.round_trip / 1000 + by_switches * seconds > by_hosts * seconds


def candidates(shape: Shape) -> list[str]:
    """What "auto" chooses among."""
    if shape.op and shape.rows == 1 and shape.nbytes <= OPENING_BYTES:
        return ["opening"]
    unfit = set()
    if shape.nbytes > _MOST_OPENING_BYTES:
        unfit.add("opening")
    if shape.nbytes > _MOST_WASTEFUL_BYTES:
        unfit.update(_WASTEFUL.get(shape.collective, ()))
    if not shape.layout.block_words or algorithms.beyond_switches(shape) or _is_too_far(shape):
        unfit.add("network")
    if not shape.layout.arena:
        unfit.add("shared")
    if len(shape.layout.hosts) in (1, shape.size):
        unfit.update(_TWO_LEVELS)
    if not 1 < len(shape.layout.hosts) <= _MOST_PLANNED_HOSTS:
        unfit.add("fast")
    return [name for name in algorithms.ALGORITHMS[shape.collective] if name not in unfit]


@dataclass(frozen=True)
class Plan:
    collective: str
    digest: str
    algorithm: str  # as `stats` names it; empty for a call that it does not count
    schedule: Compiled
    dtype: Dtype
    counts: tuple[int, ...] = ()  # for the opening round: to each rank, then from each
    closing_round: bool = False  # some rank uses the switches or reducers

    @functools.cached_property
    def prepared(self) -> Prepared:
        return Prepared(self.digest, self.schedule, self.dtype, self.counts, self.closing_round)

    def call(self, source: Any, target: Any, overlap: bool = False) -> Collective:
        """The engine's call for these arrays. With `overlap` it works on a copy of the source."""
        return self.prepared.on(source, target, overlap)


def without_data(digest: str) -> Plan:
    return Plan("", digest, "", Compiled(BARRIER), Dtype.uint8)


class Planner:
    def __init__(
        self,
        rank: int,
        layout: Layout,
        tuning: Tuning,
        no_network: str | None,
        reducers: Reducers | str = "there are none here",
    ) -> None:
        """A text in place of `reducers` says why they cannot be used."""
        self._reducers = reducers
        self.layout = layout
        self._rank = rank
        self._no_network = no_network
        self._tuning = tuning
        self._announced: set[tuple[str, str]] = set()  # collectives, each with an algorithm
        self._choose = functools.lru_cache(maxsize=1024)(tuning.choose)
        kept = min(512, _KEPT_ROWS // layout.size)
        self.plan = functools.lru_cache(maxsize=kept)(self._plan)

    def findings(self) -> list[str]:
        """For the log: what can sum beside the hosts, or why it cannot."""
        if self.layout.size == 1:
            return []
        switches = f"uses no switches: {self._no_network}" if self._no_network else None
        if isinstance(self._reducers, str):
            reducers = f"uses no reducers: {self._reducers}"
        else:
            reducers = f"has found reducers, with {self._reducers.strength:.3g} times a host's rate"
        return [switches or "has found switches that sum", reducers]

    def _plan(
        self,
        collective: str,
        count: int,
        element: Element,
        algorithm: str,
        op: str = "",
        root: int | None = None,
        counts: tuple[tuple[int, ...], ...] = (),
        precision: str = "full",
        persistent: bool = False,
    ) -> Plan:
        """`count` is of one row. An alltoallv has `counts` instead: those sent, those received."""
        if op and op not in element.ops:
            raise BadTypeError(
                f"op={op} does not apply to {element.name}; use one of {', '.join(element.ops)}"
            )
        parts = element.parts
        # A persistent call runs beside others, and so cannot keep in step with them in the arena.
        layout = replace(self.layout, arena=False) if persistent else self.layout
        shape = Shape(
            collective, self._rank, layout, count * parts, element.dtype, op, root or 0, parts
        )._replace(precision=precision, accepts_lanes=algorithm in _IN_NETWORK)
        if counts:
            sent, received = (tuple(each * parts for each in side) for side in counts)
            shape = shape._replace(send_counts=sent, recv_counts=received)
        if at_reducers := self._shape_at_reducers(algorithm, shape):
            chosen = "reducers"
            schedule = algorithms.schedule("network", at_reducers)._replace(at_reducers=True)
        else:
            chosen = self._resolve(algorithm, shape)
            schedule = algorithms.schedule(chosen, shape)
        digest = [f"{collective} with {element.name if counts else element.describe(count)}"]
        digest += [f"op={op}"] * bool(op) + [f"root={root}"] * (root is not None)
        digest += [f"precision={precision}"] * (precision != "full")
        if chosen == "fast" and not counts:
            counts = ((count,) * shape.size,) * 2
        self._announce(collective, title := ", ".join([*digest, f"algorithm={algorithm}"]), chosen)
        return Plan(
            collective,
            title,
            chosen if algorithm == "auto" else algorithm,
            Compiled(schedule, chosen),
            element.dtype,
            sum(counts, ()),
            chosen in _IN_NETWORK,
        )

    def _announce(self, collective: str, title: str, chosen: str) -> None:
        """Sizes may differ from call to call, so only a collective's new algorithm is news."""
        say = log.debug if (collective, chosen) in self._announced else log.info
        self._announced.add((collective, chosen))
        say('%s: runs %s as "%s"', name_self(self._rank, self.layout.size), title, chosen)

    def _shape_at_reducers(self, algorithm: str, shape: Shape) -> Shape | None:
        """None if the call is not to use them. Switches that sum are never slower."""
        may_choose = algorithm == "auto" and shape.collective == "allreduce" and self._no_network
        if not (algorithm == "reducers" or may_choose) or shape.size == 1:
            return None
        if isinstance(reducers := self._reducers, str):
            obstacle: str | None = reducers
        else:
            shape = shape._replace(layout=reducers.layout)
            if not (obstacle := algorithms.beyond_switches(shape)):
                return shape if not may_choose or reducers.beat_the_ring(case_of(shape)) else None
        if may_choose:
            return None
        raise Error(f'algorithm="reducers" cannot be used: {obstacle}')

    def _resolve(self, algorithm: str, shape: Shape) -> str:
        obstacle = self._no_network or algorithms.beyond_switches(shape)
        if algorithm == "network" and obstacle:
            raise Error(f'algorithm="network" cannot be used: {obstacle}')
        if algorithm == "shared" and not shape.layout.arena and shape.size > 1:
            raise Error(
                f'algorithm="shared" cannot be used: it needs all ranks on one host, at most '
                f"{MOST_ARENA_RANKS} of them, and a call that is not persistent"
            )
        if algorithm == "hierarchical":
            options = _TWO_LEVELS if obstacle else ["network"]
        else:
            options = candidates(shape) if algorithm == "auto" else [algorithm]
        if len(options) == 1:
            return options[0]
        if "shared" in options and not self._tuning.knows(shape.collective, "shared"):
            return "shared"
        links = self.layout.rate, self.layout.round_trip
        return self._choose(shape.collective, case_of(shape), links, tuple(options))
