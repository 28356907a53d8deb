"""The one pure function from a fabric's state to every switch's table entries."""

import ipaddress
import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import networkx as nx

from wiresum._planning.windows import LATENESS
from wiresum._sizes import NO_UPLINK
from wiresum_topologies.graph import ROUTER_MAC, Hop, Topology

from .program import Entry
from .timing import Timing
from .ways import Ways

# Which of a header's expected counts completes a slot, by what can reach the switch.
_OWN_LEAF, _OWN_POD, _OTHER_PODS, _OTHER_LEAVES, _EVERYONE = range(5)

# The baselines. p4src/baselines.p4 numbers the first from 1.
SPREADS = "ecmp", "spray", "flowlet"
ALLOCATIONS = "on-demand", "switchml", "atp"
MOST_SHARES = 255  # a byte of the job's id names its share


@dataclass(frozen=True)
class Policy:
    slots: int = 1024
    trees: int = 0  # static trees in rotation; zero routes adaptively
    flush_timeout: float | None = None  # a leaf's, in seconds, in place of the default
    pins: Sequence[Sequence[str]] = ()  # each a host, and a switch to reach it through
    lateness: float = LATENESS  # seconds by which a busy host or switch may be late
    spread: str = ""  # one of SPREADS, in place of adaptive routing and of trees
    allocation: str = ALLOCATIONS[0]
    shares: int = 1  # into which "switchml" divides the slots, one for each job

    @property
    def routing(self) -> str:
        return self.spread or ("static" if self.trees else "adaptive")

    def timing(self, topology: Topology) -> Timing:
        timing = Timing.of(topology, self.flush_timeout, self.lateness)
        is_usual = self.flush_timeout or self.allocation == Policy.allocation
        return timing if is_usual else timing.outwaiting_queues()

    def pinned_address(self, host: str, via: str) -> str:
        """A further address of the host, whose routes lead through that switch."""
        high, low = divmod([tuple(pin) for pin in self.pins].index((host, via)) + 1, 256)
        return f"10.254.{high}.{low}"


def plan(topology: Topology, policy: Policy, dead: Collection[Hop] = ()) -> dict[str, list[Entry]]:
    """`dead` holds the links between switches that must not be used, in either direction.

    Where that leaves no way at all, the usual route stays: the verdict might be wrong.
    """
    planners = [_Planner(topology, policy, links) for links in ([(), dead] if dead else [()])]
    return {
        switch: list({e.key: e for planner in planners for e in planner.entries(switch)}.values())
        for switch in topology.switches
    }


def _port_set(ports: Iterable[int]) -> int:
    return sum(1 << port for port in ports)


def _number_uplinks_alike(topology: Topology, leaves: Iterable[str]) -> bool:
    """Uplink advice names a port. Where that means another spine on another leaf, it misleads."""
    numberings = {
        frozenset((n, port) for port, n in topology.trunks(leaf).items() if topology.tier[n] > 0)
        for leaf in leaves
    }
    for one, other in itertools.combinations(map(dict, numberings), 2):
        shared = one.keys() & other.keys()
        if len(shared) > 1 and any(one[spine] != other[spine] for spine in shared):
            return False
    return True


class _Planner:
    def __init__(self, topology: Topology, policy: Policy, dead: Collection[Hop]) -> None:
        self._topology = topology
        self._policy = policy
        self._timing = policy.timing(topology)
        self._ways = Ways(topology, dead)
        trunks = [(at, peer) for at in topology.switches for peer in topology.trunks(at).values()]
        self._least_queue = min((topology.queue(*trunk) for trunk in trunks), default=math.inf)
        self._has_tiers = all(topology.tier[a] != topology.tier[b] for a, b in trunks)
        self._leaves = [switch for switch in topology.switches if topology.tier[switch] == 0]
        self._advises = _number_uplinks_alike(topology, self._leaves)
        self._number = {nic: number for number, nic in enumerate(topology.nics)}
        self._pod_sizes = Counter(topology.pod[leaf] for leaf in self._leaves)

    def entries(self, switch: str) -> Iterator[Entry]:
        yield from self._neighbours(switch)
        spreads = set()
        for target in self._topology.switches:
            if target in self._ways.between[switch]:
                ports = self._ways.ports(switch, target)
                yield from self._routes(switch, target, ports)
                spreads.add(ports)
        yield from self._pinned_routes(switch)
        for ports in sorted(ports for ports in spreads if len(ports) > 1):
            for index, port in enumerate(ports):
                match = {"candidates": _port_set(ports), "index": index}
                yield Entry("members", match, "choose", {"port": port})
        # Last, since a switch drops everything until it has these.
        yield self._settings(switch)

    def _settings(self, switch: str) -> Entry:
        tier, policy = self._topology.tier[switch], self._policy
        queues = (self._queue_time(switch, peer) for peer in self._topology.trunks(switch).values())
        settings = {
            "id": self._address(switch) & 0xFFFF,  # hosts take the other half from their own leaf
            "address": self._address(switch),
            "pod": self._topology.pod.get(switch, 0) if self._has_tiers else 0,
            "leaf": int(tier == 0),
            "slots": policy.slots,
            "timeout": round(self._timing.timeout(tier) * 1e6),
            "lifetime": round(self._timing.lifetime * 1e6),
            "threshold": round(
                self._timing.busy(min(filter(None, queues), default=math.inf), self._has_tiers)
                * 1e9
            ),
            "trees": policy.trees or int(bool(policy.spread)),  # any turns adaptive routing off
            "lateness": round(policy.lateness * 1e6),
            "spread": ("", *SPREADS).index(policy.spread),
            "share": policy.slots // policy.shares * (policy.allocation == "switchml"),
            "one_leader": int(policy.allocation == "atp"),
        }
        return Entry("settings", {}, "configure", settings)

    def _neighbours(self, switch: str) -> Iterator[Entry]:
        topology = self._topology
        uplinks = tuple(
            port
            for port, n in self._ways.trunks[switch].items()
            if topology.tier[n] > 0 and self._advises
        )
        for port, peer in topology.neighbours[switch].items():
            is_host, rate = topology.tier[peer] < 0, topology.rate(switch, peer)
            link = {
                "mac": int((topology.mac(peer) if is_host else ROUTER_MAC).replace(":", ""), 16),
                "address": self._address(peer) if is_host else 0,
                "nanos_per_mib": round(8 * 2**20 * 1e9 / rate) if rate else 0,
                "queue_nanos": round(self._queue_time(switch, peer) * 1e9),
            }
            yield Entry("neighbours", {"port": port}, "link", link)
            if is_host:
                number = self._number[peer]
                host = {
                    "rate": rate,
                    "uplink": self._default(switch, number, uplinks) if uplinks else 0,
                    "live_uplinks": _port_set(uplinks),
                    "delay": round(topology.delay(switch, peer) * 1e9),
                    "queue": int(min(topology.queue(switch, peer), self._least_queue)),
                    "tree": NO_UPLINK if self._policy.routing == "adaptive" else number % NO_UPLINK,
                }
                yield Entry("hosts", {"port": port}, "host", host)

    def _queue_time(self, switch: str, peer: str) -> float:
        """The seconds that a full queue holds. Zero where the link is unshaped."""
        return (
            8 * self._topology.queue(switch, peer) / (self._topology.rate(switch, peer) or math.inf)
        )

    def _routes(self, switch: str, target: str, ports: tuple[int, ...]) -> Iterator[Entry]:
        """To a switch, for restorations, and to the hosts on it."""
        topology, way = self._topology, self._ways.between[switch][target]
        hosts = topology.nics_on(target)
        stage, is_exact = self._stage(switch, target) if hosts else (_EVERYONE, True)
        for node in hosts if switch == target else [target, *hosts]:
            ways, is_host = ports or (topology.port(switch, node),), node != target
            number = self._number[node] if is_host else topology.switch_id(node)
            forward = {
                "port": self._default(switch, number, ways),
                "candidates": _port_set(ways),
                "width": len(ways),
                "stage": stage,
                "learner": number + 1 if is_host and not is_exact else 0,
                "delay": round(
                    (way.delay + (topology.delay(target, node) if is_host else 0)) * 1e9
                ),
                "hops": way.hops + is_host,
            }
            yield Entry("routes", {"destination": self._address(node)}, "forward", forward)

    def _pinned_routes(self, switch: str) -> Iterator[Entry]:
        """Pinned traffic stays on its path whatever dies."""
        for host, via in self._policy.pins:
            hops = partial(nx.shortest_path_length, self._topology.graph)
            ahead = switch != via and hops(switch, via) + hops(via, host) == hops(switch, host)
            step = nx.shortest_path(self._topology.graph, switch, via if ahead else host)[1]
            port = self._topology.port(switch, step)
            address = int(ipaddress.IPv4Address(self._policy.pinned_address(host, via)))
            forward = {"port": port, "candidates": 1 << port, "width": 1, "stage": _EVERYONE}
            forward |= {"learner": 0, "delay": 0, "hops": 0}  # no block takes this route
            yield Entry("routes", {"destination": address}, "forward", forward)

    def _default(self, switch: str, leader: int, ports: tuple[int, ...]) -> int:
        """Leaders take turns over the ports. Those that share a spine take turns again above it."""
        topology = self._topology
        if topology.tier[switch] > 0:
            leaf = self._leaves[0]
            leader //= max(1, len(topology.ports[leaf]) - len(topology.nics_on(leaf)))
        return ports[leader % len(ports)]

    def _stage(self, switch: str, leaf: str) -> tuple[int, bool]:
        """The least of the header's counts that covers all who can get to `leaf` through here, and
        whether it covers no others."""
        if switch == leaf:
            return _EVERYONE, True
        pod = self._topology.pod
        sources = [source for source in self._leaves if self._ways.is_between(source, switch, leaf)]
        pods = {pod[source] for source in sources}
        if sources == [switch]:
            return _OWN_LEAF, True
        if pod[leaf] in pods:
            return _OTHER_LEAVES, len(sources) == len(self._leaves) - 1
        if len(pods) == 1:
            return _OWN_POD, len(sources) == self._pod_sizes[pods.pop()]
        return _OTHER_PODS, len(sources) == len(self._leaves) - self._pod_sizes[pod[leaf]]

    def _address(self, node: str) -> int:
        return int(ipaddress.IPv4Address(self._topology.address[node]))
