"""Brings a fault to any link of a running fabric.

A link that was spliced at the start has its cable. Any other is one veth pair, which cannot be cut
while it is in use. It gets a *detour*: while a fault is in force, a tc filter takes each frame just
before the link's queue, and sends it through a cable and back to that queue.

    a-eth0 --filter--> a-det0 ==veth==> a-cbl0 --cable--> b-cbl0
    a-eth0 <--filter-- a-det0 <==veth== a-cbl0 <--filter--'

So the link keeps its shaping, counters and captures, and is as fast as ever once the fault is
lifted. The detour's offloads are off, which makes the kernel cut batches into frames for the cable.
"""

import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from wiresum._bootstrap.descriptors import socket_buffer
from wiresum_topologies.graph import Hop, Link

from .._cables import Cables, Impairment
from ..model.options import FabricOptions
from . import kernel, network
from .losses import Losses

_EVERY_FRAME = "protocol all u32 match u32 0 0"


def _hooks(interface: str) -> str:
    """tc's command for a place to put filters. It empties the queue, and so is given only once."""
    return f"qdisc replace dev {interface} clsact"


def _redirect(interface: str, side: str, to: str) -> Iterator[str]:
    """tc's commands. What has just come from `to` passes, or it would go round for ever."""
    yield f"filter add dev {interface} {side} pref 1 {_EVERY_FRAME} indev {to} flowid :1"
    action = f"action mirred egress redirect dev {to}"
    yield f"filter add dev {interface} {side} pref 2 {_EVERY_FRAME} {action}"


class Detours:
    def __init__(
        self,
        options: FabricOptions,
        net: Any,
        losses: Losses,
        cables: Cables,
        spliced: Iterable[Link],
    ) -> None:
        self._options, self._topology = options, options.topology
        self._net, self._losses = net, losses
        self._cables = {hop: cables for link in spliced for hop in link.hops}
        self._spliced = set(self._cables)
        self._faults_on: Counter[Hop] = Counter()
        self._applied: dict[int, tuple[Collection[Hop], list[tuple[Cables, int]]]] = {}
        self._handles = itertools.count()
        self._lock = threading.Lock()

    def prepare(self, hops: Collection[Hop]) -> None:
        """Builds the detours that these lack. They stay, unused, when their faults are over."""
        with self._lock:
            wanted = {self._topology.link(*hop) for hop in hops if hop not in self._cables}
            if links := [link for link in self._topology.links if link in wanted]:
                kernel.MIRRED.require()
                self._build(links)

    def apply(
        self, impairment: Impairment, chance: float, hold: float, hops: Collection[Hop]
    ) -> int:
        """To prepared hops. Returns a handle for `lift`."""
        with self._lock:
            entries = defaultdict(list)
            for hop in hops:
                entries[self._cables[hop]].append(network.cable_end(self._topology, *hop))
            parts = [(c, c.apply(impairment, chance, hold, ends)) for c, ends in entries.items()]
            self._applied[handle := next(self._handles)] = hops, parts
            self._on_each(self._direct(hops), self._divert)
            self._faults_on.update(hops)
            return handle

    def lift(self, handle: int) -> int:
        """Returns how many packets the impairment touched."""
        with self._lock:
            hops, parts = self._applied.pop(handle)
            self._faults_on.subtract(hops)
            self._on_each(self._direct(hops), self._straighten)
            return sum(cables.lift(part) for cables, part in parts)

    def _direct(self, hops: Iterable[Hop]) -> list[Hop]:
        return [hop for hop in hops if hop not in self._spliced and not self._faults_on[hop]]

    def _build(self, links: list[Link]) -> None:
        topology, mtu = self._topology, self._options.mtu
        hops = [hop for link in links for hop in link.hops]
        ends = {hop: network.cable_end(topology, *hop) for hop in hops}
        pairs, turns = [], list[str]()
        for (a, b), end in ends.items():
            host = network.node_of(self._net, topology, a)
            peer = f"peer name {self._entrance(a, b)}" + (f" netns {host.pid}" if host else "")
            pairs.append(f"link add name {end} mtu {mtu} up type veth {peer}")
            turns += [_hooks(end), *_redirect(end, "egress", ends[b, a])]
        network.shell([network.batch("ip", pairs), network.batch("tc", turns)])
        self._on_each(hops, self._plug)
        joined = [(ends[a, b], ends[b, a]) for a, b, *_ in links]
        cables = Cables(joined, socket_buffer(), self._options.seed + len(self._cables))
        self._losses.add(cables)
        self._cables |= dict.fromkeys(hops, cables)

    def _on_each(self, hops: Iterable[Hop], script: Callable[[str, str], Iterable[str]]) -> None:
        """Runs the script for each hop's interface and entrance, in the namespace of those."""
        scripts: dict[Any, list[str]] = defaultdict(list)
        for hop in hops:
            host = network.node_of(self._net, self._topology, hop[0])
            scripts[host] += script(self._topology.interface(*hop), self._entrance(*hop))
        for host, lines in scripts.items():
            network.shell(lines, host)

    def _entrance(self, node: str, neighbour: str) -> str:
        return "-det".join(self._topology.interface(node, neighbour).rsplit("-eth", 1))

    def _plug(self, interface: str, entrance: str) -> Iterator[str]:
        yield from network.plug(entrance, self._options.mtu)
        back = _redirect(entrance, "ingress", interface)
        yield network.batch("tc", [_hooks(interface), _hooks(entrance), *back])

    @staticmethod
    def _divert(interface: str, entrance: str) -> Iterator[str]:
        yield network.batch("tc", _redirect(interface, "egress", entrance))

    @staticmethod
    def _straighten(interface: str, entrance: str) -> Iterator[str]:
        yield f"tc filter delete dev {interface} egress"
