"""A fabric as a graph, with its tiers, ports and addresses."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import IPv4Address
from typing import Any, NamedTuple, Self

import networkx as nx

from .units import InputError

MAX_PORTS = 64
MAX_HOSTS = 1024
MAX_SWITCHES = 1024

# Every switch answers to this address.
ROUTER_MAC = "02:00:00:00:00:00"
GATEWAY = "10.0.0.254"

JUMBO_FRAME = 9014  # bytes

# What a shaped link queues in each direction before it drops, unless it is given a size: 64 jumbo
# frames, and some room for small ones.
QUEUE_BYTES = 64 * JUMBO_FRAME + 4096

LONGEST_NAME = 40  # it is part of a Unix socket's path, which may have 107 characters
_NAME = re.compile(r"[A-Za-z]([A-Za-z0-9_-]*[A-Za-z0-9_])?")

# An interface is STEM-eth63 at the longest, and Linux allows it 15 characters.
_LONGEST_STEM = 9


Hop = tuple[str, str]  # one direction of a link, by its ends


class Link(NamedTuple):
    """Whatever is None takes a default."""

    a: str
    b: str
    rate: int | None = None  # bits a second
    delay: float | None = None  # seconds
    queue: int | None = None  # bytes, in each direction

    @property
    def hops(self) -> tuple[Hop, Hop]:
        return (self.a, self.b), (self.b, self.a)


def is_name(text: str) -> bool:
    """To a fault, `all` means every link."""
    return bool(_NAME.fullmatch(text)) and len(text) <= LONGEST_NAME and text != "all"


def _numbered(name: str, number: int) -> str:
    return f"{name}.{number}" if number else name


def owner(end: str) -> str:
    """The host or the switch that a link's end is in."""
    return end.partition(".")[0]


def told_apart(links: Iterable[Link], hosts: Iterable[str]) -> Iterator[Link]:
    """Numbers the ends of a host's further links, and of further links between two switches."""
    earlier: Counter[frozenset[str]] = Counter()
    ending = set(hosts)
    for link in links:
        ends = frozenset(link[:2])
        shared = ends & ending or ends
        a, b = (_numbered(end, earlier[shared] * (end in shared)) for end in (link.a, link.b))
        earlier[shared] += 1
        yield link._replace(a=a, b=b)


@dataclass(frozen=True)
class Topology:
    """Always valid: each NIC hangs on one switch, and can reach every other.

    The graph's end nodes are NICs. A host's first has the host's name, and the others are h0.1,
    h0.2 and so on. To a switch, each is a host of its own.

    A link is known by its two *ends*. Those are the names of its nodes, but a second link between
    the switches a and b has the ends a.1 and b.1, and so on. Where a method takes a node and a
    neighbour, the neighbour is the link's far end.

    An address, a MAC address or a port's number is derived from the graph unless it is given.
    """

    hosts: tuple[str, ...]
    switches: tuple[str, ...]
    links: tuple[Link, ...]
    nics_per_host: int = 1  # for each link that the host was given
    given_addresses: Mapping[str, str] = field(default_factory=dict, hash=False)  # by node
    given_macs: Mapping[str, str] = field(default_factory=dict, hash=False)  # by NIC
    # By switch, and then by neighbour.
    given_ports: Mapping[str, Mapping[str, int]] = field(default_factory=dict, hash=False)
    has_interfaces: bool = True  # they are named after the nodes, which limits those names

    def __post_init__(self) -> None:
        self._check_names()
        self._check_links()
        self._check_spellings()
        self._check_reach()
        self._check_given()

    def with_rate(self, rate: int) -> Self:
        return self.with_defaults(rate=rate)

    def with_defaults(self, **values: Any) -> Self:
        """Gives these fields to the links that have none of their own."""
        links = (
            link._replace(**{key: new for key, new in values.items() if getattr(link, key) is None})
            for link in self.links
        )
        return dataclasses.replace(self, links=tuple(links))

    def with_nics(self, count: int) -> Self:
        """Each link of a host so many times."""
        if len(self.nics) * count > MAX_HOSTS:
            raise InputError(f"there would be {len(self.nics) * count} NICs, more than {MAX_HOSTS}")
        for switch in self.switches:
            ports = len(self.trunks(switch)) + count * len(self.nics_on(switch))
            if ports > MAX_PORTS:
                raise InputError(f"{switch} would have {ports} ports, more than {MAX_PORTS}")
        further = [
            self.access(nic)._replace(a=_numbered(host, number))
            for host in self.hosts
            for number, nic in enumerate(
                self.nics_of(host) * (count - 1), start=len(self.nics_of(host))
            )
        ]
        return dataclasses.replace(self, links=(*self.links, *further), nics_per_host=count)

    def with_hosts(self, names: Sequence[str]) -> Self:
        """Further hosts, which the leaves take in turn."""
        leaves = itertools.cycle(dict.fromkeys(map(self.leaf_of, self.hosts)))
        links = (Link(name, leaf) for name, leaf in zip(names, leaves, strict=False))
        return dataclasses.replace(self, hosts=(*self.hosts, *names), links=(*self.links, *links))

    def on_one_switch(self) -> Self:
        """The same hosts and their links, all on the first switch."""
        only = self.switches[0]
        links = (self.access(nic)._replace(b=only) for nic in self.nics)
        return dataclasses.replace(self, switches=(only,), links=tuple(links))

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self).items()
        return {key: value for key, value in fields if value and key != "has_interfaces"}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        links = tuple(Link(*link) for link in data["links"])
        optional = {f.name: data[f.name] for f in dataclasses.fields(cls)[3:] if f.name in data}
        return cls(tuple(data["hosts"]), tuple(data["switches"]), links, **optional)

    @cached_property
    def nics(self) -> tuple[str, ...]:
        return tuple(nic for host in self.hosts for nic in self.nics_of(host))

    @cached_property
    def graph(self) -> Any:
        graph = nx.Graph()
        graph.add_nodes_from(self.nics + self.switches)
        graph.add_edges_from((self.node_of(link.a), self.node_of(link.b)) for link in self.links)
        return graph

    @cached_property
    def hops(self) -> list[Hop]:
        return [hop for link in self.links for hop in link.hops]

    @cached_property
    def tier(self) -> dict[str, int]:
        """Of each end: -1 for a NIC, 0 for a leaf, and one more for each hop further up."""
        layers = nx.bfs_layers(self.graph, self.nics)
        of_node = {node: hops - 1 for hops, layer in enumerate(layers) for node in layer}
        return {end: of_node[self.node_of(end)] for end, _ in self.hops}

    @cached_property
    def pod(self) -> dict[str, int]:
        """Nodes that reach each other below the third tier are one pod, numbered from 1."""
        lower = self.graph.subgraph(node for node in self.graph if self.tier[node] < 2)
        pods = sorted(
            nx.connected_components(lower), key=lambda pod: min(map(self._order.get, pod))
        )
        return {node: number for number, pod in enumerate(pods, 1) for node in pod}

    @cached_property
    def ports(self) -> dict[str, list[str]]:
        """Each node's neighbours. Up-links come first, and in the same order on every leaf."""
        peers: dict[str, list[str]] = {node: [] for node in self.graph}
        for end, peer in self.hops:
            peers[self.node_of(end)].append(peer)
        return {
            node: sorted(own, key=lambda peer: (-self.tier[peer], self._order[self.node_of(peer)]))
            for node, own in peers.items()
        }

    @cached_property
    def neighbours(self) -> dict[str, dict[int, str]]:
        """Each switch's neighbours by port. Those without a given port take the lowest free."""
        by_port = {}
        for switch in self.switches:
            given = self.given_ports.get(switch, {})
            free = (port for port in range(MAX_PORTS) if port not in given.values())
            by_port[switch] = {
                given[n] if n in given else next(free): n for n in self.ports[switch]
            }
        return by_port

    @cached_property
    def address(self) -> dict[str, str]:
        """By default, switches are in 10.255.0.0/16 by their id, and a leaf's NICs share a /24."""
        addresses = {}
        for switch in self.switches:
            high, low = divmod(self.switch_id(switch), 256)
            addresses[switch] = f"10.255.{high}.{low}"
            for number, nic in enumerate(self.nics_on(switch), 1):
                addresses[nic] = f"10.{high}.{low}.{number}"
        return {**addresses, **self.given_addresses}

    def switch_id(self, switch: str) -> int:
        return int(self._order[switch]) - len(self.nics) + 1

    def mac(self, nic: str) -> str:
        derived = "02:00:" + IPv4Address(self.address[nic]).packed.hex(":")
        return self.given_macs.get(nic, derived)

    def leaf_of(self, host: str) -> str:
        return self.ports[host][0]

    def nics_of(self, host: str) -> list[str]:
        further = (_numbered(host, number) for number in itertools.count(1))
        return [host, *itertools.takewhile(self._numbered_ends.__contains__, further)]

    def node_of(self, end: str) -> str:
        """The NIC or the switch."""
        return end if end in self._order else end.rpartition(".")[0]

    def link(self, node: str, neighbour: str) -> Link:
        return self._links_at[self.node_of(node), neighbour]

    def hop(self, node: str, neighbour: str) -> Hop:
        link = self.link(node, neighbour)
        return link.a if link.b == neighbour else link.b, neighbour

    def access(self, nic: str) -> Link:
        """Its link, with the NIC first."""
        leaf = self.leaf_of(nic)
        return self.link(nic, leaf)._replace(a=nic, b=leaf)

    def nics_on(self, switch: str) -> list[str]:
        return [peer for peer in self.ports[switch] if self.tier[peer] < 0]

    def trunks(self, switch: str) -> dict[int, str]:
        """The neighbouring switches, by port."""
        return {
            port: peer for port, peer in self.neighbours[switch].items() if self.tier[peer] >= 0
        }

    def port(self, node: str, neighbour: str) -> int:
        """The number that the link has on its switch, or on its host."""
        if self.tier[node] < 0:
            return self.nics_of(owner(node)).index(node)
        peers = self.neighbours[self.node_of(node)]
        return next(port for port, each in peers.items() if each == neighbour)

    def interface(self, node: str, neighbour: str) -> str:
        return f"{self.stem(node)}-eth{self.port(node, neighbour)}"

    def stem(self, end: str) -> str:
        """What the names of its interfaces begin with: its owner's name, or a shorter one."""
        return self._short_names.get(owner(end), owner(end))

    def rate(self, a: str, b: str) -> int:
        """Zero if the link is unshaped."""
        return self.link(a, b).rate or 0

    def delay(self, a: str, b: str) -> float:
        return self.link(a, b).delay or 0.0

    def queue(self, a: str, b: str) -> int:
        return self.link(a, b).queue or QUEUE_BYTES

    def host_rate(self, hosts: Iterable[str] = ()) -> int:
        """That of the slowest link of these hosts, or of all. Zero if none is shaped."""
        rates = (self.rate(host, self.leaf_of(host)) for host in hosts or self.hosts)
        return min(filter(None, rates), default=0)

    @cached_property
    def _short_names(self) -> dict[str, str]:
        names = self.hosts + self.switches
        short, numbers, taken = {}, itertools.count(), set(names)
        for name in (name for name in names if len(name) > _LONGEST_STEM):
            stems = (f"{name[:4].rstrip('-_')}_{number}" for number in numbers)
            short[name] = next(stem for stem in stems if stem not in taken)
        return short

    @cached_property
    def _order(self) -> Any:
        return {node: index for index, node in enumerate(self.nics + self.switches)}

    @cached_property
    def _numbered_ends(self) -> set[str]:
        return {end for end, _ in self.hops}.difference(self.hosts, self.switches)

    @cached_property
    def _links_at(self) -> dict[tuple[str, str], Link]:
        return {(self.node_of(end), far): link for link in self.links for end, far in link.hops}

    def _check_names(self) -> None:
        uses = Counter(self.hosts + self.switches)
        limits = ("hosts", self.hosts, MAX_HOSTS), ("switches", self.switches, MAX_SWITCHES)
        for key, names, most in limits:
            if not 0 < len(names) <= most:
                raise InputError(f"{key}: there are {len(names)}, but must be 1 to {most}")
            for name in names:
                if self.has_interfaces and not is_name(name):
                    raise InputError(
                        f"{key}: {name!r} cannot be a name; use up to {LONGEST_NAME} letters, "
                        "digits, underscores and inner hyphens, a letter first, other than 'all'"
                    )
                if uses[name] > 1:
                    raise InputError(f"{key}: the name {name} is used twice")

    def _check_links(self) -> None:
        nics = set(self.nics)
        if len(nics) > MAX_HOSTS:
            raise InputError(f"links: the hosts have {len(nics)}, more than {MAX_HOSTS}")
        for a, b, *_ in self.links:
            for end in (a, b):
                if self.node_of(end) not in self._order:
                    raise InputError(f"links: {end!r} is in neither hosts nor switches")
            if self.node_of(a) == self.node_of(b) or {a, b} <= nics:
                raise InputError(f"links: {a}-{b} must join a switch to another node")
        for node, ports in Counter(self.node_of(end) for end, _ in self.hops).items():
            if ports > MAX_PORTS:
                raise InputError(f"links: switch {node} has {ports} ports, more than {MAX_PORTS}")

    def _check_spellings(self) -> None:
        """Faults and captures write a link as A-B or A-to-B, which must mean nothing else."""
        names = self.hosts + self.switches
        if not (self.has_interfaces and any("-" in name for name in names)):
            return
        meanings = {name: f"the node {name}" for name in names}
        for link in self.links:
            own = f"the link between {link.a} and {link.b}"
            for text in (f"{a}{mark}{b}" for a, b in link.hops for mark in ("-", "-to-")):
                if meanings.setdefault(text, own) != own:
                    raise InputError(f"{text} could mean {meanings[text]}, or {own}; rename one")

    def _check_reach(self) -> None:
        reached = max(nx.connected_components(self.graph), key=len)
        for key, names in (("hosts", self.nics), ("switches", self.switches)):
            for name in names:
                if name not in reached:
                    raise InputError(f"{key}: {name} is unreachable; {self._why_apart(reached)}")

    def _why_apart(self, reached: set[str]) -> str:
        for host in self.hosts:
            if len({nic in reached for nic in self.nics_of(host)}) > 1:
                return f"{host} is a host, and hosts do not forward; make it a switch"
        return "no links join it to the rest"

    def _check_given(self) -> None:
        for switch, ports in self.given_ports.items():
            if len(set(ports.values()) & set(range(MAX_PORTS))) < len(ports):
                raise InputError(f"{switch}: ports must differ, and be from 0 to {MAX_PORTS - 1}")
        uses = Counter(self.address.values() if self.given_addresses else ())
        for node, address in self.given_addresses.items():
            if uses[address] > 1:
                raise InputError(f"{node}: the address {address} is used twice")
