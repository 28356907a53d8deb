"""From another tool's nodes and links to a topology."""

import functools
import logging
import re
import unicodedata
from collections.abc import Iterable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from ..files import read_properties
from ..graph import JUMBO_FRAME, LONGEST_NAME, Link, Topology, is_name, told_apart
from ..units import InputError, within

# Two nodes, by whatever identifies them in the file, and the link's options.
Edge = tuple[Any, Any, Mapping[str, Any]]

# Whoever wrote one of these options expects an effect. Either it has no unit that all files agree
# on, or links here have nothing like it.
_NOT_TAKEN = {
    **dict.fromkeys(("bandwidth", "capacity", "speed"), "give it as bw, in Mbit/s"),
    "latency": "give it as delay, such as 5ms",
    "jitter": "the simulator has --jitter",
    **dict.fromkeys(("params1", "params2"), "give bw and delay for the whole link"),
}


@functools.cache  # a sweep reads the same file for each of its runs
def remark(text: str) -> None:
    logging.getLogger(__name__).warning("wiresum: %s", text)


def topology_of(
    hosts: Mapping[Any, str], switches: Mapping[Any, str], edges: Iterable[Edge]
) -> Topology:
    """Hosts and switches have their labels, which are made into names."""
    if both := hosts.keys() & switches.keys():
        raise InputError(f"{min(both)!r} is both a host and a switch")
    names = _names_for({**hosts, **switches})
    links = []
    for a, b, options in edges:
        with within(f"the link {names.get(a, a)}-{names.get(b, b)}"):
            if unknown := [end for end in (a, b) if end not in names]:
                raise InputError(f"{unknown[0]!r} is in neither hosts nor switches")
            links.append(_link(names[a], names[b], options))
    own, others = (tuple(names[node] for node in nodes) for nodes in (hosts, switches))
    return Topology(own, others, tuple(told_apart(links, own)))


def naturally(name: object) -> list[Any]:
    """A key that sorts h2 before h10."""
    parts = re.split(r"(\d{1,18})", str(name))  # Python refuses numbers of thousands of digits
    return [int(part) if n % 2 else part for n, part in enumerate(parts)]


def _names_for(labels: Mapping[Any, str]) -> dict[Any, str]:
    """A label that is a name stays. São Paulo becomes Sao_Paulo, and a second one Sao_Paulo_2."""
    names: dict[Any, str] = {}
    taken: set[str] = set()
    for node, label in sorted(labels.items(), key=lambda item: not is_name(item[1])):
        plain = unicodedata.normalize("NFKD", label).encode("ascii", "ignore").decode()
        stem = re.sub(r"\W+", "_", plain).strip("_")[: LONGEST_NAME - 6]
        name = stem = label if is_name(label) else stem if is_name(stem) else f"s{stem}"
        number = 1
        while name in taken:
            name = f"{stem[: LONGEST_NAME - 5]}_{(number := number + 1)}"
        taken.add(name)
        names[node] = name
    return names


def _number(value: object) -> Decimal | None:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    return number if number.is_finite() and abs(number.adjusted()) < 20 else None


def with_unit(value: object, unit: str) -> str:
    """A bare number gets the unit, and anything else is left to speak for itself."""
    if (number := _number(value)) is None:
        return str(value)
    return f"{number:.9f}".rstrip("0").removesuffix(".") + unit


def _link(a: str, b: str, options: Mapping[str, Any]) -> Link:
    """Options have Mininet's names and units, the Topology Zoo's, or those of our own files."""
    given = {key: value for key, value in options.items() if value and _number(value) != 0}
    table: dict[str, Any] = {key: given[key] for key in ("rate", "queue") if key in given}
    for key, ours, unit in (
        ("LinkSpeedRaw", "rate", "bit"),
        ("bw", "rate", "Mbit"),
        ("delay", "delay", "ms"),
    ):
        if key in given:
            table[ours] = with_unit(given[key], unit)
    for key in filter(given.__contains__, ("queue_length", "max_queue_size")):
        if (packets := _number(given[key])) is None:
            raise InputError(f"{key}: {given[key]!r} is not a number of packets")
        table["queue"] = max(2, int(packets)) * JUMBO_FRAME
    if "loss" in given:
        remark(f"a link's loss is not taken from a file; add --fault loss:{a}-{b}:{given['loss']}%")
    for key in filter(given.__contains__, _NOT_TAKEN):
        ends = given[key] if isinstance(given[key], Mapping) else None
        if ends is None or ends.keys() & {"bw", "delay", "loss"}:  # others are about addresses
            remark(f"a link's {key} is not taken from a file; {_NOT_TAKEN[key]}")
    return Link(a, b, **read_properties(table))
