"""The shortest ways between a fabric's switches, around the links that are dead."""

from collections.abc import Collection
from typing import NamedTuple

from wiresum_topologies.graph import Hop, Topology


class Way(NamedTuple):
    hops: int
    delay: float  # seconds; the most of all ways that have so few hops


class Ways:
    def __init__(self, topology: Topology, dead: Collection[Hop] = ()) -> None:
        self._topology = topology
        avoided = {frozenset(hop) for hop in dead}
        self.trunks = {
            at: {
                port: peer
                for port, peer in topology.trunks(at).items()
                if frozenset(topology.hop(at, peer)) not in avoided
            }
            for at in topology.switches
        }
        self._links = {
            at: [
                (port, topology.node_of(end), topology.delay(at, end)) for port, end in own.items()
            ]
            for at, own in self.trunks.items()
        }
        # By either switch, and then by each that it can reach.
        self.between = {switch: self._ways_from(switch) for switch in topology.switches}

    def ports(self, switch: str, target: str) -> tuple[int, ...]:
        """In the order of the neighbours, so that an index means the same spine on every leaf."""
        ways = self.between[target]
        hops = ways[switch].hops
        return tuple(port for port, peer, _ in self._links[switch] if ways[peer].hops < hops)

    def is_between(self, source: str, switch: str, target: str) -> bool:
        ways = self.between[switch]
        if source not in ways:
            return False
        return ways[source].hops + ways[target].hops == self.between[target][source].hops

    def _ways_from(self, start: str) -> dict[str, Way]:
        ways, reached = {start: Way(0, 0.0)}, [start]
        for switch in reached:
            hops, so_far = ways[switch]
            for _, peer, delay in self._links[switch]:
                way = Way(hops + 1, so_far + delay)
                if peer not in ways:
                    reached.append(peer)
                if way.hops == ways.setdefault(peer, way).hops:
                    ways[peer] = max(way, ways[peer])
        return ways
