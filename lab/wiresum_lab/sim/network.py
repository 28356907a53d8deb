"""The simulated fabric: its NICs, switches and links, and the other traffic on it."""

import dataclasses
import functools
from pathlib import Path

from wiresum._bootstrap.hello import hello_of
from wiresum._planning import layout
from wiresum_controller import program
from wiresum_softswitch._runtime import Pipeline
from wiresum_softswitch.clock import FRAME
from wiresum_softswitch.compiler.native import library_for
from wiresum_topologies.graph import Hop

from .._simulator import Link, Nic, Node, Simulation, Switch, TcpFlow, TransportSettings, UdpFlow
from ..files import write_file
from ..model import captures
from ..model.flows import BYTES_PER_PEER, PACKETS_PER_PEER, Flow
from ..model.options import FabricOptions
from ..model.simulation import Settings
from .building import event_core

# The transport that stands for TCP. Its window is twice what a round trip over four links holds: 16
# jumbo frames, or 16 links' delay.
_WINDOW_BYTES, _WINDOW_DELAYS = 128 << 10, 16

# It waits as long for an ack as the engine's sockets do, but no longer than a host takes to send
# so many bits. A fast fabric would have a transport that is made for it, and not a kernel's TCP.
_LEAST_TIMEOUT, _TIMEOUT_BITS = 0.02, 2_000_000

_UDP_OVERHEAD, _TCP_OVERHEAD = 28, 52
_FIRST_PORT = 5000
_HELLO = hello_of(job=0)
_TIMESTAMP_UNIT = 1000  # nanoseconds, in the P4 program


def seconds_of(nanos: float) -> float:
    return nanos / 1e9


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)


number_of = functools.cache(layout.number_of)  # each of a thousand flows may name a thousand hosts


class Network:
    def __init__(self, options: FabricOptions, settings: Settings) -> None:
        self.topology = options.topology.with_defaults(delay=settings.delay, queue=settings.buffer)
        self.policy = dataclasses.replace(options.policy, lateness=settings.lateness)
        self.timing = self.policy.timing(self.topology)
        self._rate = options.link_rate
        self._longest_delay = max(self.topology.delay(*hop) for hop in self.topology.hops)
        self.options, self.settings = options, settings
        self.now = 0  # nanoseconds
        self.program = options.program.spec
        self._library = str(library_for(self.program))
        self.simulation = Simulation(event_core(), options.seed)
        self.nics: dict[str, Nic] = {}
        self.switches: dict[str, Switch] = {}
        self.links: dict[Hop, Link] = {}
        self._flows: list[UdpFlow | TcpFlow] = []

    def build(self) -> None:
        topology, simulation = self.topology, self.simulation
        for nic in topology.nics:
            self.nics[nic] = simulation.add_nic(number_of(topology.address[nic]))
        tick = nanoseconds(self.timing.tick)
        rests_after = nanoseconds(2 * self.timing.leaf_timeout) + 2 * tick + _TIMESTAMP_UNIT
        for switch in topology.switches:
            self.switches[switch] = simulation.add_switch(
                program.CLOCK_PORT, clock_frame=FRAME, clock_period=tick, rests_after=rests_after
            )
            self.power(switch, on=True)
        self._add_links({**self.nics, **self.switches})
        if self.options.pcap is not None:
            self._capture_into(self.options.pcap)
        for number, flow in enumerate(self.options.background):
            self._flows.append(self._add_flow(flow, _FIRST_PORT + number))

    def transport(self, payload: int | None = None) -> TransportSettings:
        """Its segments fill the MTU, or hold at most `payload` bytes."""
        on_the_wire = self._longest_delay * self._rate / 8
        segment = self.options.mtu - _TCP_OVERHEAD
        return TransportSettings(
            segment=min(payload or segment, segment),
            window=max(_WINDOW_BYTES, round(_WINDOW_DELAYS * on_the_wire)),
            least_timeout=nanoseconds(min(_LEAST_TIMEOUT, _TIMEOUT_BITS / self._rate)),
        )

    def welcome(self, nic: str, peer: str) -> bytes:
        """The answer of its switch to a hello for that NIC. It takes no time."""
        topology, leaf = self.topology, self.topology.leaf_of(nic)
        source, destination = (number_of(topology.address[end]) for end in (nic, peer))
        return self.switches[leaf].answer(topology.port(leaf, nic), source, destination, _HELLO)

    def power(self, switch: str, on: bool) -> None:
        """A switch that is turned on has no entries, and empty slots."""
        self.switches[switch].pipeline = Pipeline(self._library) if on else None

    def run(self, until: int) -> None:
        """It stops early when a communicator finishes its call."""
        self.now = self.simulation.run(until)

    def traffic(self) -> dict[Hop, list[int]]:
        """The packets, bytes and drops of each link so far."""
        return {hop: [link.packets, link.bytes, link.drops] for hop, link in self.links.items()}

    def delivered(self) -> list[int]:
        """The bytes of each background flow so far."""
        return [flow.received() for flow in self._flows]

    def write_captures(self) -> None:
        for link in self.links.values() if self.options.pcap is not None else ():
            link.write_capture()

    def _capture_into(self, folder: Path) -> None:
        captures.prepare(folder, self.options.topology, simulated=True)
        for hop, link in self.links.items():
            write_file(path := captures.file_for(folder, *hop), captures.FILE_HEADER)
            link.capture(path, captures.KEPT_BYTES)

    def _add_links(self, nodes: dict[str, Node]) -> None:
        topology, settings = self.topology, self.settings
        for a, b in (topology.hop(node, peer) for node in nodes for peer in topology.ports[node]):
            self.links[a, b] = self.simulation.add_link(
                nodes[topology.node_of(b)],
                port=topology.port(b, a),
                rate=topology.rate(a, b),
                delay=nanoseconds(topology.delay(a, b)),
                buffer=topology.queue(a, b),
                jitter=nanoseconds(settings.jitter),
                ns3_devices=settings.stock_links,
            )
            nodes[topology.node_of(a)].attach(topology.port(a, b), self.links[a, b])

    def _add_flow(self, flow: Flow, port: int) -> UdpFlow | TcpFlow:
        addresses = [self.topology.address[host] for host in flow.destinations]
        if flow.via:
            addresses = [self.policy.pinned_address(flow.destinations[0], flow.via)]
        ends = self.nics[flow.source], port, list(map(number_of, addresses))
        if flow.rate is None:
            nics = [self.nics[host] for host in flow.destinations]
            return self.simulation.add_tcp_flow(
                *ends, nics=nics, message=BYTES_PER_PEER, transport=self.transport()
            )
        payload = self.options.mtu - _UDP_OVERHEAD
        return self.simulation.add_udp_flow(
            *ends, rate=flow.rate, payload=payload, burst=PACKETS_PER_PEER
        )
