"""The fabrics that have names, such as `leaf-spine:leaves=4,spines=2,hosts=2`."""

import inspect
import itertools
import random
import re
from collections.abc import Callable, Iterable
from importlib.resources import files
from pathlib import Path

import networkx as nx

from .files import read_topology
from .foreign.graphs import read_graph
from .foreign.mininet_topo import read_mininet_topo
from .foreign.p4_json import read_p4_json
from .graph import MAX_HOSTS, MAX_PORTS, MAX_SWITCHES, Link, Topology
from .text import is_file
from .units import InputError, require_known_key, within


def _names(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{index}" for index in range(count))


def _require_ports(count: int, keys: str) -> None:
    if count > MAX_PORTS:
        raise InputError(f"{keys}: a switch would have {count} ports, more than {MAX_PORTS}")


def _with_hosts(
    leaves: tuple[str, ...], each: int, above: tuple[str, ...], links: list[Link]
) -> Topology:
    hosts = _names("h", len(leaves) * each)
    access = [Link(host, leaves[index // each]) for index, host in enumerate(hosts)]
    return Topology(hosts, leaves + above, tuple(access + links))


def star(hosts: int = 4) -> Topology:
    _require_ports(hosts, "hosts")
    return _with_hosts(("leaf0",), hosts, (), [])


def leaf_spine(leaves: int = 4, spines: int = 2, hosts: int = 2) -> Topology:
    _require_ports(leaves, "leaves")
    _require_ports(hosts + spines, "hosts and spines")
    lower, upper = _names("leaf", leaves), _names("spine", spines)
    return _with_hosts(lower, hosts, upper, [Link(*p) for p in itertools.product(lower, upper)])


def fat_tree(k: int = 4) -> Topology:
    """k pods, each of k/2 leaves and k/2 spines, under (k/2)^2 cores."""
    if k % 2 or k**3 // 4 > MAX_HOSTS:
        raise InputError("k: must be even, and at most 16")
    half = k // 2
    leaves, spines = _names("leaf", k * half), _names("spine", k * half)
    cores = _names("core", half * half)
    links = []
    for pod, i, j in itertools.product(range(k), range(half), range(half)):
        links.append(Link(leaves[pod * half + i], spines[pod * half + j]))
        links.append(Link(spines[pod * half + i], cores[i * half + j]))
    return _with_hosts(leaves, half, spines + cores, links)


def _flat(switches: int, hosts: int, edges: Callable[[], Iterable[tuple[int, int]]]) -> Topology:
    """Every switch has hosts. `edges` is called only once the size is known to be allowed."""
    if switches > MAX_SWITCHES:
        raise InputError(f"there would be {switches} switches, more than {MAX_SWITCHES}")
    _require_ports(hosts, "hosts")
    names, pairs = _names("s", switches), sorted({(min(e), max(e)) for e in edges()})
    return _with_hosts(names, hosts, (), [Link(names[a], names[b]) for a, b in pairs if a != b])


def _grid(rows: int, columns: int, hosts: int, wraps: bool) -> Topology:
    def edges() -> Iterable[tuple[int, int]]:
        for (a, b), (c, d) in nx.grid_2d_graph(rows, columns, periodic=wraps).edges:
            yield a * columns + b, c * columns + d

    return _flat(rows * columns, hosts, edges)


def ring(switches: int = 6, hosts: int = 1) -> Topology:
    return _grid(1, switches, hosts, wraps=True)


def mesh(rows: int = 3, columns: int = 3, hosts: int = 1) -> Topology:
    return _grid(rows, columns, hosts, wraps=False)


def torus(rows: int = 3, columns: int = 3, hosts: int = 1) -> Topology:
    return _grid(rows, columns, hosts, wraps=True)


def dragonfly(groups: int = 4, switches: int = 3, hosts: int = 1) -> Topology:
    """All switches of a group are linked. So are all groups, by their switches in turn."""

    def edges() -> Iterable[tuple[int, int]]:
        for first in range(0, groups * switches, switches):
            yield from itertools.combinations(range(first, first + switches), 2)
        for a, b in itertools.combinations(range(groups), 2):
            yield a * switches + (b - 1) % switches, b * switches + a % switches

    _require_ports(hosts + switches - 1 + -(-(groups - 1) // switches), "groups and switches")
    return _flat(groups * switches, hosts, edges)


def random_regular(switches: int = 10, degree: int = 3, hosts: int = 1, seed: int = 1) -> Topology:
    """Each switch is linked to `degree` others."""
    _require_ports(hosts + degree, "hosts and degree")
    if not 3 <= degree < switches or switches * degree % 2:
        raise InputError("degree: must be from 3 to switches - 1, and even if switches is odd")

    def edges() -> Iterable[tuple[int, int]]:
        chance = random.Random(seed)
        while not nx.is_connected(graph := nx.random_regular_graph(degree, switches, chance)):
            continue
        return list(graph.edges)

    return _flat(switches, hosts, edges)


_SHAPES: dict[str, Callable[..., Topology]] = {
    "star": star,
    "leaf-spine": leaf_spine,
    "fat-tree": fat_tree,
    "ring": ring,
    "mesh": mesh,
    "torus": torus,
    "dragonfly": dragonfly,
    "random-regular": random_regular,
}
_DATA = sorted(Path(str(each)) for each in files("wiresum_topologies").iterdir())
_READY = {path.stem: path for path in _DATA if path.suffix == ".toml"}


_FILE = re.compile(r"(.*?\.(?:toml|json|py|gml|graphml|xml))(?::|$)", re.IGNORECASE | re.DOTALL)


def topology_file(text: str) -> str:
    """The path that a topology's text begins with, or nothing if it has no known suffix."""
    return match[1] if (match := _FILE.match(text)) else ""


def parse_topology(text: str) -> Topology:
    """A named shape or a file, with its parameters after a colon, or a ready-made one's name."""
    if file := topology_file(text):
        return _read(Path(file), text[len(file) + 1 :])
    name, _, parameters = text.partition(":")
    shape = _SHAPES.get(name.strip().lower())
    if shape is None:
        if is_file(Path(text)):
            return read_topology(Path(text))
        if ready := _READY.get(text.strip().lower()):
            return read_topology(ready)
        raise InputError(f"{text!r} is not {', '.join([*_SHAPES, *_READY])}, or a file")
    with within(text):
        return shape(**_parameters(parameters, list(inspect.signature(shape).parameters)))


def _read(path: Path, parameters: str) -> Topology:
    suffix = path.suffix.lower()
    with within(path):
        if suffix == ".py":
            return read_mininet_topo(path, parameters)
        if suffix in (".gml", ".graphml", ".xml"):
            return read_graph(path, **_parameters(parameters, ["hosts"]))
        if parameters.strip():
            raise InputError(f"this kind of file takes no parameters, but has {parameters!r}")
        if suffix == ".json":
            return read_p4_json(path)
    return read_topology(path)


def _parameters(text: str, keys: list[str]) -> dict[str, int]:
    values: dict[str, int] = {}
    for item in filter(str.strip, text.split(",")):
        key, _, value = (part.strip() for part in item.partition("="))
        require_known_key(keys, key)
        if key in values:
            raise InputError(f"{key}: given twice")
        if not (value.isdecimal() and len(value) < 10 and int(value) > 0):
            raise InputError(f"{key}: {value!r} is not a whole number above 0")
        values[key] = int(value)
    return values
