"""Topologies as TOML files. docs/topologies.md describes the format."""

import tomllib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from .graph import JUMBO_FRAME, Link, Topology, told_apart
from .text import read_text
from .units import (
    InputError,
    parse_duration,
    parse_rate,
    parse_size,
    require_between,
    require_known_key,
    within,
)

VERSION = 1

# What a link may be given. A queue must hold two jumbo frames.
_LONGEST_DELAY = 1.0
_LEAST_QUEUE, _MOST_QUEUE = 2 * JUMBO_FRAME, 1 << 30


class _TypedFloat(float):
    """It prints as it was typed, since 64.000 may be meant as thousands, and 64.0 cannot be."""

    def __init__(self, text: str) -> None:
        self._text = text.replace("_", "")

    def __repr__(self) -> str:
        return self._text


def read_toml(path: Path, version: int) -> dict[str, Any]:
    """A file's keys other than `version`, however an editor has encoded it."""
    text = read_text(path)
    try:
        document = tomllib.loads(text, parse_float=_TypedFloat)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid TOML: {error}") from None
    found = document.pop("version", 1)
    if type(found) is not int:
        raise InputError(f"version: must be a number without quotes, not {found!r}")
    if not 1 <= found <= version:
        raise InputError(f"version: {found!r} is unknown; this release reads up to {version}")
    return document


def require_keys(table: dict[str, Any], needed: Collection[str], optional: Collection[str]) -> None:
    for key in table:
        require_known_key([*needed, *optional], key)
    for key in needed:
        if key not in table:
            raise InputError(f"the key {key!r} is missing")


def read_topology(path: Path) -> Topology:
    with within(path):
        document = read_toml(path, VERSION)
        require_keys(document, ["hosts", "switches", "links"], ["version"])
        links = read_links(document["links"])
        hosts, switches = (_names(document[key], key) for key in ("hosts", "switches"))
        if numbered := [end for link in links for end in link[:2] if "." in end]:
            raise InputError(
                f"links: {numbered[0]!r} is no name; for a further link, list it again"
            )
        return Topology(hosts, switches, tuple(told_apart(links, hosts)))


def read_links(items: object) -> tuple[Link, ...]:
    if not isinstance(items, list):
        raise InputError("links: must be a list")
    return tuple(_link(item, number) for number, item in enumerate(items, 1))


def read_properties(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Those fields of a `Link` that the table has. Errors put `prefix` before the key."""
    properties = {}
    for key in filter(table.__contains__, PROPERTIES):
        with within(prefix + key):
            properties[key] = PROPERTIES[key](str(table[key]))
    return properties


def _delay(text: str) -> float:
    if (seconds := parse_duration(text)) > _LONGEST_DELAY:
        raise InputError(f"{text!r} must be at most {_LONGEST_DELAY:g}s")
    return seconds


def _queue(text: str) -> int:
    with within("its bytes"):
        require_between(_LEAST_QUEUE, size := parse_size(text), _MOST_QUEUE)
    return size


PROPERTIES: dict[str, Callable[[str], Any]] = {"rate": parse_rate, "delay": _delay, "queue": _queue}


def _names(value: object, key: str) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
        raise InputError(f'{key}: must be a list of names, such as ["a", "b"]')
    return tuple(value)


def _link(item: object, number: int) -> Link:
    table = item if isinstance(item, dict) else {"between": item}
    with within(f"links, item {number}"):
        require_keys(table, ["between"], PROPERTIES)
        ends = _names(table["between"], "between")
        if len(ends) != 2:
            raise InputError(f"between: must name two nodes, not {len(ends)}")
        return Link(ends[0], ends[1], **read_properties(table))
