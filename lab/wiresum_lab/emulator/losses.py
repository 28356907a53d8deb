"""Counts the frames that a fabric loses without a fault, and on which link.

A frame is lost where there is no room for it: in the queue before a link, or at whoever reads it
next, be that a cable, a switch or a host's socket. The second kind is an overrun, and says that
the machine is too slow for the links.
"""

import contextlib
import socket
import struct
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from wiresum_topologies.graph import Hop, Topology

from .._cables import Cables
from . import counts, network
from .borrowing import borrow

_SOL_PACKET, _PACKET_STATISTICS = 263, 6


class Lost(NamedTuple):
    drops: int  # in all
    overruns: int


def take_overruns(packet_socket: socket.socket) -> int:
    """The frames that found it full, since it was last asked."""
    statistics = packet_socket.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, 8)
    return int(struct.unpack("II", statistics)[1])


def _packet_sockets(pid: int) -> Iterator[socket.socket]:
    """Borrows those of another process, since only a socket knows what it has missed."""
    for descriptor in borrow(pid, "socket:"):
        with socket.socket(fileno=descriptor) as borrowed:
            if borrowed.family == socket.AF_PACKET:
                yield borrowed


class Losses:
    def __init__(self, topology: Topology, net: Any, cables: Iterable[Cables]) -> None:
        self._topology, self._net, self._cables = topology, net, list(cables)
        self._lock = threading.Lock()
        self._at_switches: Counter[str] = Counter()  # overruns, by interface
        self._in_past_queues: Counter[str] = Counter()

    def add(self, cables: Cables) -> None:
        self._cables.append(cables)

    def collect_from_switch(self, pid: int) -> None:
        """Before it is killed, and before `count`. Raises OSError if the kernel forbids it."""
        with self._lock, contextlib.suppress(ProcessLookupError, FileNotFoundError):
            for port in _packet_sockets(pid):
                self._at_switches[port.getsockname()[0]] += take_overruns(port)

    def collect_from_queue(self, interface: str, queue: Mapping[str, Any]) -> None:
        """Before it is removed, which also loses what it holds."""
        with self._lock:
            self._in_past_queues[interface] += queue["drops"] + queue["qlen"]

    def count(self) -> dict[Hop, Lost]:
        """So far, in each direction of each link."""
        topology = self._topology
        with self._lock:
            unread, unqueued = self._at_switches.copy(), self._in_past_queues.copy()
        unsent: Counter[str] = Counter()
        for node in (None, *(self._net[host] for host in topology.hosts)):
            unqueued.update({name: each["drops"] for name, each in network.queues(node).items()})
            unsent.update(counts.veth_drops(node))
        for cables in self._cables:
            unread.update(cables.overruns())
        for host in topology.hosts:  # the kernel does not tell its NICs apart
            first = topology.interface(host, topology.leaf_of(host))
            unread[first] += counts.udp_drops(self._net[host])

        def lost(node: str, peer: str) -> Lost:
            overruns = sum(unsent[name] for name in self._exits(node, peer))
            overruns += sum(unread[name] for name in self._exits(peer, node))
            return Lost(unqueued[topology.interface(node, peer)] + overruns, overruns)

        return {hop: lost(*hop) for hop in topology.hops}

    def _exits(self, node: str, peer: str) -> list[str]:
        """The interfaces that a frame may leave by on this hop. On the way back, it enters them."""
        topology = self._topology
        return [
            network.patch_ends(topology, node, peer)[0],
            topology.interface(node, peer),
            network.cable_end(topology, peer, node),
            network.patch_ends(topology, peer, node)[1],
        ]
