"""Background traffic as users write it: SRC-DST:RATE[:via=SPINE], SRC-DST:tcp, or uniform[:HOW]."""

from collections.abc import Collection
from dataclasses import dataclass

import networkx as nx

from wiresum_topologies.graph import Topology
from wiresum_topologies.units import InputError, parse_pair, parse_rate, require_one_of, within

# Before a uniform flow turns to another peer: over UDP, and over TCP.
PACKETS_PER_PEER, BYTES_PER_PEER = 64, 1 << 20


@dataclass(frozen=True)
class Flow:
    text: str
    source: str
    destinations: tuple[str, ...]  # with several, it keeps changing among them
    rate: int | None  # bits a second over UDP; None for TCP
    via: str | None = None


def parse_flows(text: str, topology: Topology, workers: Collection[str]) -> list[Flow]:
    with within(text):
        ends, *rest = (part.strip() for part in text.split(":"))
        if ends.lower() == "uniform" and len(rest) <= 1:
            return _uniform(text, topology, workers, *rest)
        if not 1 <= len(rest) <= 2 or "-" not in ends:
            raise InputError("write SRC-DST:RATE[:via=SPINE], SRC-DST:tcp, or uniform[:RATE|tcp]")
        source, destination = parse_pair(ends, topology.hosts)
        if source == destination:
            raise InputError("a flow must go to another host")
        rate = None if rest[0].lower() == "tcp" else _rate(rest[0])
        via = _via(rest[1], topology, source, destination) if rest[1:] else None
        return [Flow(text, source, (destination,), rate, via)]


def _rate(text: str) -> int:
    if not (rate := parse_rate(text)):
        raise InputError("UDP traffic needs a rate, such as 100Mbit")
    return rate


def _uniform(text: str, topology: Topology, workers: Collection[str], rate: str = "") -> list[Flow]:
    idle = [host for host in topology.hosts if host not in workers]
    if len(idle) < 2:
        raise InputError("it needs two hosts that run no worker; leave some out with --workers")
    if not rate and not topology.host_rate():
        raise InputError("on unshaped links it needs a rate, as in uniform:100Mbit")
    bits = None if rate.lower() == "tcp" else _rate(rate) if rate else topology.host_rate()
    return [Flow(text, host, tuple(peer for peer in idle if peer != host), bits) for host in idle]


def _via(text: str, topology: Topology, source: str, destination: str) -> str:
    key, _, switch = (part.strip() for part in text.partition("="))
    if key != "via":
        raise InputError(f"{text!r} must be via=SWITCH")
    paths = nx.all_shortest_paths(topology.graph, source, destination)
    with within("via"):
        require_one_of(tuple(sorted({node for path in paths for node in path[1:-1]})), switch)
    return switch
