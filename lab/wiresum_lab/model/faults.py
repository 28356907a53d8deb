"""Faults as users write them: KIND:TARGET[:VALUE][@START[..END]]."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from wiresum_topologies.graph import Hop, Topology, owner
from wiresum_topologies.units import (
    InputError,
    parse_duration,
    parse_rate,
    parse_share,
    require_one_of,
    within,
)

CONTROLLER = "controller"

# Kinds that strike links, with how each reads its value and an example of one.
_ON_LINKS: dict[str, tuple[Callable[[str], float], str] | None] = {
    "loss": (parse_share, "1%"),
    "duplicate": (parse_share, "5%"),
    "corrupt": (parse_share, "0.1%"),
    "reorder": (parse_share, "10%"),
    "delay": (parse_duration, "5ms"),
    "rate": (parse_rate, "10Mbit"),
    "down": None,
}
KINDS = (*_ON_LINKS, "kill", "restart", "stop-clock", "pause")


@dataclass(frozen=True)
class Fault:
    text: str
    kind: str
    target: str
    hops: tuple[Hop, ...]  # empty unless it strikes links
    value: float
    start: float  # seconds
    end: float  # infinite if it lasts
    restarts_workers: bool


def parse_fault(
    text: str, topology: Topology, workers: Collection[str], reducers: Collection[str] = ()
) -> Fault:
    with within(text):
        what, timed, when = text.partition("@")
        kind, target, value = (part.strip() for part in [*what.split(":", 2), "", ""][:3])
        kind = kind.lower()
        require_one_of(KINDS, kind)
        hops: tuple[Hop, ...] = ()
        if kind in _ON_LINKS:
            hops = _hops(target, topology)
        else:
            require_one_of(_nodes(kind, topology, workers, reducers), target)
        start, end = _times(when) if timed else (0.0, math.inf)
        if kind == "restart" and end != math.inf:
            raise InputError(f"a restart takes no end; for a time without {target}, use kill")
        revives = kind == "restart" or (kind == "kill" and end != math.inf)
        amount = _value(kind, target, value)
        return Fault(text, kind, target, hops, amount, start, end, revives and target in workers)


def require_no_restarts(faults: Iterable[Fault], why: str) -> None:
    """For a run that cannot start its workers again."""
    for fault in faults:
        if fault.restarts_workers:
            raise InputError(f"{fault.text} would start a worker again, but {why}")


def packets_to(node: str, traffic: Mapping[Hop, Sequence[int]]) -> int:
    """On all its links. Each hop's counts begin with its packets."""
    return sum(counts[0] for (_, to), counts in traffic.items() if owner(to) == node)


def _nodes(
    kind: str, topology: Topology, workers: Collection[str], reducers: Collection[str]
) -> tuple[str, ...]:
    processes = *topology.switches, CONTROLLER, *workers, *reducers
    return {
        "kill": processes,
        "restart": processes,
        "stop-clock": topology.switches,
        "pause": (*workers, *reducers),
    }[kind]


def _hops(target: str, topology: Topology) -> tuple[Hop, ...]:
    chosen = tuple(
        (a, b)
        for a, b in topology.hops
        if target in ("all", a, b, owner(a), owner(b), f"{a}-{b}", f"{b}-{a}", f"{a}-to-{b}")
    )
    if not chosen:
        links = ", ".join(f"{a}-{b}" for a, b, *_ in topology.links)
        raise InputError(
            f"{target!r} names no link; use all, a node for all its links, "
            f"A-to-B for one direction, or one of {links}"
        )
    return chosen


def _value(kind: str, target: str, text: str) -> float:
    reader = _ON_LINKS.get(kind)
    if reader is None:
        if text:
            raise InputError(f"{kind} takes no value; for a time, write {kind}:{target}@2s")
        return 1
    parse, example = reader
    if not text:
        raise InputError(f"{kind} needs a value, as in {kind}:{target}:{example}")
    return parse(text)


def _times(text: str) -> tuple[float, float]:
    first, ranged, last = text.partition("..")
    start, end = parse_duration(first), parse_duration(last) if ranged else math.inf
    if end <= start:
        raise InputError("it must end after it starts")
    return start, end
