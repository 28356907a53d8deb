"""The JSON of p4lang's tutorials (topology.json) and of p4-utils (p4app.json)."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ..graph import Topology
from ..text import read_text
from ..units import InputError, within
from .drafts import Edge, naturally, topology_of


def read_p4_json(path: Path) -> Topology:
    try:
        document = json.loads(read_text(path), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}") from None
    match document:
        # The second is the p4app.json of the earlier tutorials.
        case {"topology": inner} | {"targets": {"multiswitch": inner}}:
            document = inner
    for key in ("hosts", "switches", "links"):
        if not isinstance(document, dict) or not isinstance(document.get(key), dict | list):
            raise InputError(
                f"the key {key!r} is missing; a file of p4lang's tutorials has hosts, switches "
                "and links, and one of p4-utils has them under 'topology'"
            )
    hosts, switches = (_nodes(document[key], key) for key in ("hosts", "switches"))
    if isinstance(routers := document.get("routers"), dict | list):  # every switch here routes
        switches |= _nodes(routers, "routers")
    # p4-utils has had two ways to give all links an option.
    usual = {k.removeprefix("default_"): v for k, v in document.items() if k.startswith("default_")}
    usual |= document["default"] if isinstance(document.get("default"), dict) else {}
    edges = []
    for number, item in enumerate(document["links"], 1):
        with within(f"links, item {number}"):
            edges.append(_edge(item, hosts | switches, usual))
    return topology_of(hosts, switches, edges)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} is there twice")
        table[key] = value
    return table


def _nodes(names: Collection[object], key: str) -> dict[str, str]:
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{key}: must be a list of names, or an object with a key for each")
    # The keys of an object have no order, so they are sorted as Mininet sorts them.
    ordered = sorted(names, key=naturally) if isinstance(names, dict) else names
    return {str(name): str(name) for name in ordered}


def _edge(item: object, nodes: Collection[str], usual: dict[str, Any]) -> Edge:
    """After its ends come p4-utils' object of options, or the tutorials' delay and bandwidth."""
    match item:
        case [str(a), str(b), dict(options)]:
            pass
        case [str(a), str(b), *rest] if len(rest) <= 2:
            options = dict(zip(("delay", "bw"), rest, strict=False))
        case _:
            raise InputError('must name two nodes, as in ["h1", "s1-p1"]')
    a, b = (end if end in nodes else re.sub(r"-p\d+$", "", end) for end in (a, b))
    return a, b, usual | options
