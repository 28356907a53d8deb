"""The simulated fabric: its NICs, switches and links, and the other traffic on it.

The P4 program counts in microseconds, and the shipped timers suit links of up to 100 Mbit/s. So a
faster fabric is simulated in slow motion, where its hosts' links have that rate. Times in this
package are those of the slow motion, unless they come from or go to the user.
"""

import dataclasses
import functools
import ipaddress
import json
from pathlib import Path

from wiresum_controller import program
from wiresum_controller.timing import Timing
from wiresum_softswitch._runtime import Pipeline
from wiresum_softswitch.clock import FRAME
from wiresum_softswitch.compiler.native import library_for

from .._simulator import Link, Nic, Node, Simulation, Switch, TcpFlow, TransportSettings, UdpFlow
from ..files import write_file
from ..model import captures
from ..model.faults import Hop
from ..model.flows import BYTES_PER_PEER, PACKETS_PER_PEER, Flow
from ..model.options import FabricOptions
from ..model.simulation import Settings
from .building import event_core

_TUNED_RATE = 100_000_000

# The transport that stands for TCP. It waits as long for an ack as the engine's sockets do. Its
# window is twice what a round trip over four links holds: 16 jumbo frames, or 16 links' delay.
_WINDOW_BYTES, _WINDOW_DELAYS = 128 << 10, 16
_LEAST_TIMEOUT = 0.02

_UDP_OVERHEAD, _TCP_OVERHEAD = 28, 52
_FIRST_PORT = 5000


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)


@functools.cache  # each of a thousand flows may name a thousand hosts
def number_of(address: str) -> int:
    return int(ipaddress.IPv4Address(address))


class Network:
    def __init__(self, options: FabricOptions, settings: Settings) -> None:
        self.slowdown = slowdown = max(1, options.topology.host_rate() / _TUNED_RATE)
        links = (
            link._replace(rate=self.slow_rate(link.rate or 0)) for link in options.topology.links
        )
        self.topology = topology = dataclasses.replace(options.topology, links=tuple(links))
        timeout = options.policy.flush_timeout
        self.policy = dataclasses.replace(
            options.policy, flush_timeout=timeout and timeout * slowdown
        )
        self.timing = Timing.of(topology, self.policy.flush_timeout)
        self.options, self.settings = options, settings
        self.now = 0  # nanoseconds
        self.program = json.loads(program.BMV2_JSON.read_text())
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
        for switch in topology.switches:
            self.switches[switch] = simulation.add_switch(
                clock_port=program.CLOCK_PORT, clock_frame=FRAME, clock_period=tick
            )
            self.power(switch, on=True)
        self._add_links({**self.nics, **self.switches})
        if self.options.pcap is not None:
            self._capture_into(self.options.pcap)
        for number, flow in enumerate(self.options.background):
            self._flows.append(self._add_flow(flow, _FIRST_PORT + number))

    def slow_rate(self, rate: float) -> int:
        return max(1, round(rate / self.slowdown))

    def slow_time(self, seconds: float) -> int:
        return nanoseconds(seconds * self.slowdown)

    def real_time(self, slow: float) -> float:
        return slow / 1e9 / self.slowdown

    def transport(self, payload: int | None = None) -> TransportSettings:
        """Its segments fill the MTU, or hold at most `payload` bytes."""
        on_the_wire = self.settings.delay * self.options.topology.host_rate() / 8
        segment = self.options.mtu - _TCP_OVERHEAD
        return TransportSettings(
            segment=min(payload or segment, segment),
            window=max(_WINDOW_BYTES, round(_WINDOW_DELAYS * on_the_wire)),
            least_timeout=nanoseconds(_LEAST_TIMEOUT),
        )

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
        captures.prepare(folder, self.options.topology)
        for hop, link in self.links.items():
            write_file(path := captures.file_for(folder, *hop), captures.FILE_HEADER)
            link.capture(path, captures.KEPT_BYTES, self.slowdown)

    def _add_links(self, nodes: dict[str, Node]) -> None:
        topology, settings = self.topology, self.settings
        for a, b in ((node, peer) for node in nodes for peer in topology.ports[node]):
            self.links[a, b] = self.simulation.add_link(
                nodes[b],
                port=topology.port(b, a),
                rate=topology.rate(a, b),
                delay=self.slow_time(settings.delay),
                buffer=settings.buffer,
                jitter=self.slow_time(settings.jitter),
                ns3_devices=settings.stock_links,
            )
            nodes[a].attach(topology.port(a, b), self.links[a, b])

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
        rate, payload = self.slow_rate(flow.rate), self.options.mtu - _UDP_OVERHEAD
        return self.simulation.add_udp_flow(
            *ends, rate=rate, payload=payload, burst=PACKETS_PER_PEER
        )
