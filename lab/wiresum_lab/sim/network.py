"""The simulated fabric: its NICs, switches and links, and the other traffic on it.

The P4 program counts in microseconds, and the shipped timers suit links of up to 100 Mbit/s. So a
faster fabric is simulated in slow motion, where its hosts' links have that rate. Times in this
package are those of the slow motion, unless they come from or go to the user.
"""

import dataclasses
import ipaddress
import json
from pathlib import Path

from wiresum_controller import program
from wiresum_controller.timing import Timing
from wiresum_softswitch.clock import FRAME
from wiresum_softswitch.compiler.native import library_for

from ..files import write_file
from ..model import captures
from ..model.faults import Hop
from ..model.flows import BYTES_PER_PEER, PACKETS_PER_PEER, Flow
from ..model.options import FabricOptions
from ..model.simulation import Settings
from .encoding import nanoseconds
from .process import Process

_TUNED_RATE = 100_000_000

# The transport that stands for TCP. It waits as long for a receipt as the engine's sockets do.
# Its window is twice what a round trip of four links holds: in jumbo frames, and in their delay.
_WINDOW_BYTES, _WINDOW_DELAYS = 128 << 10, 16
_LEAST_PATIENCE = 0.02

# Inside a host: how fast one rank copies to the others, and how late that arrives. In real time.
_MEMORY_RATE, _MEMORY_DELAY = 800_000_000_000, 300e-9

_UDP_OVERHEAD, _TCP_OVERHEAD = 28, 52
_FIRST_PORT = 5000


def number_of(address: str) -> int:
    return int(ipaddress.IPv4Address(address))


class Network:
    def __init__(self, options: FabricOptions, settings: Settings, memory: tuple[int, int]) -> None:
        """`memory` is the descriptor and the size of the file that holds the ranks' buffers."""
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
        self.nodes = {node: number for number, node in enumerate(topology.nics + topology.switches)}
        hops = ((node, peer) for node in self.nodes for peer in topology.ports[node])
        self.links: dict[Hop, int] = {hop: number for number, hop in enumerate(hops)}
        self._addresses = {nic: number_of(topology.address[nic]) for nic in topology.nics}
        self.now = 0  # nanoseconds

        on_the_wire = settings.delay * options.topology.host_rate() / 8
        window = max(_WINDOW_BYTES, round(_WINDOW_DELAYS * on_the_wire))
        segment = options.mtu - _TCP_OVERHEAD
        self.program = json.loads(program.BMV2_JSON.read_text())
        self.library = library_for(self.program)
        self.process = Process(memory[0])
        self.process.send(
            options.seed,
            settings.stock_links,
            (program.CLOCK_PORT, FRAME, nanoseconds(self.timing.tick)),
            (min(settings.payload or segment, segment), window, nanoseconds(_LEAST_PATIENCE)),
            segment,
            (self.slow_rate(_MEMORY_RATE), self.slow_time(_MEMORY_DELAY)),
            (settings.noise[0], self.slow_time(settings.noise[1])),
            str(self.library),
            memory,
        )
        self._add_nodes()
        if options.pcap is not None:
            self._capture_into(options.pcap)
        for number, flow in enumerate(options.background):
            self._add_flow(flow, _FIRST_PORT + number)

    def slow_rate(self, rate: float) -> int:
        return max(1, round(rate / self.slowdown))

    def slow_time(self, seconds: float) -> int:
        return nanoseconds(seconds * self.slowdown)

    def real_time(self, slow: float) -> float:
        return slow / 1e9 / self.slowdown

    def switch_number(self, switch: str) -> int:
        return self.nodes[switch] - len(self.topology.nics)

    def run(self, until: int, communicators: int) -> list[int]:
        """It stops early when a communicator finishes its call. Returns the busy ranks of each."""
        self.process.send("run", until)
        self.now, *busy = self.process.numbers(1 + communicators)
        return busy

    def traffic(self) -> dict[Hop, list[int]]:
        """The packets, bytes and drops of each link so far."""
        self.process.send("read_links")
        counts = self.process.numbers(3 * len(self.links))
        return {hop: counts[3 * number : 3 * number + 3] for hop, number in self.links.items()}

    def delivered(self) -> list[int]:
        """The bytes of each background flow so far."""
        self.process.send("read_background")
        return self.process.numbers(len(self.options.background))

    def write_captures(self) -> None:
        if self.options.pcap is not None:
            self.process.send("write_captures")
            self.process.number()  # it has

    def _capture_into(self, folder: Path) -> None:
        captures.prepare(folder, self.options.topology)
        for hop, link in self.links.items():
            write_file(path := captures.file_for(folder, *hop), captures.FILE_HEADER)
            recording = bytes(path), captures.KEPT_BYTES, float(self.slowdown)
            self.process.send("capture", link, recording)

    def _add_nodes(self) -> None:
        topology, send = self.topology, self.process.send
        for nic in topology.nics:
            send("add_nic", self._addresses[nic])
        for _ in topology.switches:
            send("add_switch")
        delay, jitter = self.slow_time(self.settings.delay), self.slow_time(self.settings.jitter)
        for a, b in self.links:
            shape = topology.rate(a, b), delay, self.settings.buffer, jitter
            send("add_link", self.nodes[a], self.nodes[b], topology.ports[b].index(a), shape)

    def _add_flow(self, flow: Flow, port: int) -> None:
        destinations = [self._addresses[host] for host in flow.destinations]
        if flow.via:
            destinations = [number_of(self.policy.pinned_address(flow.destinations[0], flow.via))]
        source = self.nodes[flow.source]
        if flow.rate is None:
            near = source, self._addresses[flow.source], port
            hosts = zip(flow.destinations, destinations, strict=True)
            far = [(self.nodes[host], address, port) for host, address in hosts]
            self.process.send("add_stream", near, far, BYTES_PER_PEER)
        else:
            pace = self.slow_rate(flow.rate), self.options.mtu - _UDP_OVERHEAD, PACKETS_PER_PEER
            self.process.send("add_blast", source, port, destinations, pace)
