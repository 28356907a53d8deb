"""Inventory files: a fabric's switches, hosts and cables. docs/own-machines.md has the format."""

import contextlib
import ipaddress
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

from wiresum_p4runtime.endpoints import EndpointError, Tls, socket_path
from wiresum_topologies.files import (
    PROPERTIES,
    read_links,
    read_properties,
    read_toml,
    require_keys,
)
from wiresum_topologies.graph import MAX_PORTS, Link, Topology, told_apart
from wiresum_topologies.units import (
    InputError,
    parse_duration,
    require_between,
    require_one_of,
    within,
)

from .program import MAX_SLOTS, SHIPPED, Program
from .routes import ALLOCATIONS, MOST_SHARES, SPREADS, Policy
from .variants import load_program

VERSION = 1


class Server(NamedTuple):
    """A switch, as P4Runtime knows it."""

    address: str
    device_id: int = 0


@dataclass(frozen=True)
class Inventory:
    topology: Topology
    policy: Policy
    servers: Mapping[str, Server]
    tls: Tls | None = None
    program: Program = SHIPPED


def read_inventory(path: Path) -> Inventory:
    with within(path):
        document = read_toml(path, VERSION)
        optional = ["version", "links", "tls", "program", *(each.name for each in fields(Policy))]
        require_keys(document, ["switches", "hosts"], optional)
        reader = _Reader(path.parent)
        for name, table in _tables(document, "switches"):
            reader.add_switch(name, table)
        for name, table in _tables(document, "hosts"):
            reader.add_host(name, table)
        reader.add_trunks(read_links(document.get("links", [])))
        topology = reader.topology()
        with within("tls"):
            tls = _tls(document["tls"], path.parent) if "tls" in document else None
        with within("program"):
            named = document.get("program")
            program = SHIPPED if named is None else load_program(path.parent / _text(named))
        return Inventory(topology, _policy(document, topology), reader.servers, tls, program)


def to_toml(
    topology: Topology, policy: Policy, addresses: Mapping[str, str], program: Program = SHIPPED
) -> str:
    """`addresses` has each switch's for P4Runtime. To a controller, every NIC is a host."""

    def table(**values: object) -> str:
        return "{ " + ", ".join(f"{k} = {json.dumps(v)}" for k, v in values.items()) + " }"

    def port(end: str, peer: str) -> str:
        return f"{topology.node_of(end)}:{topology.port(end, peer)}"

    def properties(a: str, b: str) -> dict[str, str]:
        rate = f"{bits}bit" if (bits := topology.rate(a, b)) else "unshaped"
        delay, queue = f"{topology.delay(a, b):.9f}s", str(topology.queue(a, b))
        return {"rate": rate, "delay": delay, "queue": queue}

    lines = [f"version = {VERSION}", f"slots = {policy.slots}", f"trees = {policy.trees}"]
    lines += [f'lateness = "{policy.lateness:.9f}s"']
    lines += [f'allocation = "{policy.allocation}"', f"shares = {policy.shares}"]
    lines += [f'spread = "{policy.spread}"'] * bool(policy.spread)
    if program is not SHIPPED:
        lines += [f"program = {json.dumps(str(program.json_file), ensure_ascii=False)}"]
    if policy.flush_timeout:
        lines += [f'flush_timeout = "{policy.flush_timeout:.9f}s"']
    lines += [f"pins = {json.dumps(policy.pins)}", "links = ["]
    for a, b, *_ in topology.links:
        if min(topology.tier[a], topology.tier[b]) >= 0:
            lines += [f"  {table(between=[port(a, b), port(b, a)], **properties(a, b))},"]
    lines += ["]", "[switches]"]
    for name in topology.switches:
        lines += [f"{name} = {table(p4runtime=addresses[name], address=topology.address[name])}"]
    lines += ["[hosts]"]
    for nic in topology.nics:
        leaf, address, mac = topology.leaf_of(nic), topology.address[nic], topology.mac(nic)
        host = table(address=address, mac=mac, port=port(leaf, nic), **properties(nic, leaf))
        lines += [f'"{nic}" = {host}']
    return "\n".join([*lines, ""])


class _Reader:
    """Gathers the graph. Whatever must be unique is claimed, so that a clash names both keys."""

    def __init__(self, folder: Path) -> None:
        self.servers: dict[str, Server] = {}
        self._folder = folder
        self._links: list[Link] = []
        self._addresses: dict[str, str] = {}
        self._macs: dict[str, str] = {}
        self._ports: dict[str, dict[str, int]] = {}
        self._claims: dict[str, str] = {}

    def topology(self) -> Topology:
        return Topology(
            tuple(self._macs),
            tuple(self.servers),
            tuple(self._links),
            given_addresses=self._addresses,
            given_macs=self._macs,
            given_ports=self._ports,
            has_interfaces=False,
        )

    def add_switch(self, name: str, table: dict[str, Any]) -> None:
        with within(key := f"switches.{name}"):
            require_keys(table, ["p4runtime", "address"], ["device_id"])
        with within(f"{key}.device_id"):
            device = _whole(table.get("device_id", 0), 0, (1 << 64) - 1)
        with within(f"{key}.p4runtime"), _as_input_error():
            path = socket_path(address := _text(table["p4runtime"]))
            self.servers[name] = Server(f"unix:{self._folder / path}" if path else address, device)
            self._claim(f"device {device} at {address}", name)
        with within(f"{key}.address"):
            self._add_address(name, table["address"])
            # A packet has room for only the other two bytes of a switch's address.
            first = next(iter(self._addresses.values()))
            if self._addresses[name].split(".")[:2] != first.split(".")[:2]:
                raise InputError(f"it must begin with the same two numbers as {first}")
        self._ports[name] = {}

    def add_host(self, name: str, table: dict[str, Any]) -> None:
        with within(key := f"hosts.{name}"):
            require_keys(table, ["address", "mac", "port"], PROPERTIES)
            if name in self.servers:
                raise InputError("a switch has that name")
        with within(f"{key}.address"):
            self._add_address(name, table["address"])
        with within(f"{key}.mac"):
            self._macs[name] = _mac(_text(table["mac"]))
        properties = read_properties({"rate": "unshaped", **table}, prefix=f"{key}.")
        with within(f"{key}.port"):
            switch, port = self._port(_text(table["port"]))
            self._plug(switch, port, name)
        self._links.append(Link(name, switch, **properties))

    def add_trunks(self, links: Sequence[Link]) -> None:
        """Their ends are ports, such as "tor:1"."""
        earlier: dict[frozenset[str], list[Link]] = defaultdict(list)
        for number, link in enumerate(links, 1):
            with within(f"links, item {number}"):
                (a, a_port), (b, b_port) = self._port(link.a), self._port(link.b)
                if a == b:
                    raise InputError(f"a link joins two switches, and both ends are on {a}")
                between = earlier[frozenset((a, b))]
                between.append(link._replace(a=a, b=b, rate=link.rate or 0))
                *_, trunk = told_apart(between, hosts=())
                if trunk.a != a and {trunk.a, trunk.b} & {*self.servers, *self._macs}:
                    raise InputError(
                        f"its ends would be {trunk.a} and {trunk.b}, but one is a name"
                    )
                self._plug(a, a_port, trunk.b)
                self._plug(b, b_port, trunk.a)
                self._links.append(trunk)

    def _add_address(self, node: str, value: object) -> None:
        try:
            address = ipaddress.IPv4Interface(_text(value)).ip
        except ValueError:
            raise InputError(f'{value!r} is no IPv4 address, such as "192.0.2.1"') from None
        if address.is_multicast or address.is_unspecified or address.is_loopback:
            raise InputError(f"{address} cannot be the address of a host or a switch")
        self._claim(str(address), node)
        self._addresses[node] = str(address)

    def _port(self, text: str) -> tuple[str, int]:
        if not (match := re.fullmatch(r"\s*(.+?)\s*:\s*([0-9]{1,9})\s*", text)):
            raise InputError(f'{text!r} must be a switch and its port, such as "tor:1"')
        require_one_of(self.servers, match[1])
        if int(match[2]) >= MAX_PORTS:
            raise InputError(f"{text!r}: ports go from 0 to {MAX_PORTS - 1}")
        return match[1], int(match[2])

    def _plug(self, switch: str, port: int, peer: str) -> None:
        self._claim(f"{switch}:{port}", peer)
        self._ports[switch][peer] = port

    def _claim(self, what: str, node: str) -> None:
        if what in self._claims:
            raise InputError(f"{what} is given to {self._claims[what]} already")
        self._claims[what] = node


@contextlib.contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except EndpointError as error:
        raise InputError(str(error)) from None


def _tables(document: dict[str, Any], key: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if not isinstance(document[key], dict) or not document[key]:
        raise InputError(f"{key}: must be a table, with a table for each by its name")
    for name, table in document[key].items():
        if not (name.isprintable() and re.fullmatch(r"[^\s:]{1,64}", name)):
            raise InputError(f"{key}: {name!r} must be 1 to 64 characters, without space or colon")
        if not isinstance(table, dict):
            raise InputError(f"{key}.{name}: must be a table of keys, such as address")
        yield name, table


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"{value!r} must be in quotes")
    return value.strip()


def _whole(value: object, least: int, most: int) -> int:
    if type(value) is not int:
        raise InputError(f"{value!r} must be a whole number, without quotes")
    require_between(least, value, most)
    return value


def _mac(text: str) -> str:
    digits = re.sub(r"[-:.]", "", text)
    if not re.fullmatch(r"[0-9A-Fa-f]{12}", digits) or int(digits[:2], 16) & 1:
        raise InputError(f'{text!r} is no MAC address of a NIC, such as "02:00:00:00:00:01"')
    return bytes.fromhex(digits).hex(":")


def _tls(table: object, folder: Path) -> Tls:
    if not isinstance(table, dict):
        raise InputError("must be a table with cert, key and ca")
    require_keys(table, ["cert", "key", "ca"], [])
    with _as_input_error():
        return Tls(**{key: folder / _text(value) for key, value in table.items()})


def _seconds(value: object) -> float:
    if (seconds := parse_duration(str(value))) > 5:
        raise InputError("must be at most 5s")
    return seconds


def _policy(document: dict[str, Any], topology: Topology) -> Policy:
    with within("slots"):
        slots = _whole(document.get("slots", Policy.slots), 1, MAX_SLOTS)
    with within("trees"):
        trees = _whole(document.get("trees", 0), 0, MAX_PORTS)
    with within("flush_timeout"):
        timeout = _seconds(document.get("flush_timeout", 0))
    with within("lateness"):
        lateness = _seconds(document["lateness"]) if "lateness" in document else Policy.lateness
        if not lateness and not all(link.rate for link in topology.links):
            raise InputError("it must be above 0 unless every link has a rate")
    with within("spread"):
        if spread := _text(document.get("spread", "")):
            require_one_of(SPREADS, spread)
    with within("allocation"):
        require_one_of(ALLOCATIONS, allocation := _text(document.get("allocation", ALLOCATIONS[0])))
    with within("shares"):
        shares = _whole(document.get("shares", 1), 1, min(slots, MOST_SHARES))
    pins = document.get("pins", [])
    for pin in pins if isinstance(pins, list) else [pins]:
        match pin:
            case [str(host), str(via)] if host in topology.hosts and via in topology.switches:
                continue
        raise InputError(f"pins: {pin!r} must be a host and a switch")
    return Policy(slots, trees, timeout or None, pins, lateness, spread, allocation, shares)
