"""A fabric without sockets: the engine's cores, the real switch code, and seeded links between.

Time is simulated, in nanoseconds. Frames between ranks, which TCP would carry, are never lost.
"""

import heapq
import itertools
import random
import socket
import struct
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tests.embedded import EmbeddedSwitch
from wiresum import _algorithms
from wiresum._buffers import writable_view
from wiresum._engine import Call, Core, Status
from wiresum._placement import Seat, plan_job
from wiresum_controller.program import CLOCK_PORT
from wiresum_controller.routes import Policy, plan
from wiresum_controller.timing import Timing
from wiresum_lab.clock import FRAME as TICK
from wiresum_topologies.graph import QUEUE_BYTES
from wiresum_topologies.shapes import parse_topology

RATE = 100_000_000
PORT = 4242
HEADER_BYTES = 42  # Ethernet, IPv4 and UDP
MILLISECOND = 1_000_000


@dataclass
class Faults:
    """The chance of each, for every packet on every link."""

    loss: float = 0
    duplicate: float = 0
    reorder: float = 0
    damage: float = 0


def encapsulate(source, destination, datagram):
    ip = struct.pack(">HHIBBHII", 0x4500, 28 + len(datagram), 0, 64, 17, 0, source, destination)
    checksum = 0xFFFF - (int.from_bytes(ip) % 0xFFFF or 0xFFFF)
    udp = struct.pack(">HHHH", PORT, PORT, 8 + len(datagram), 0)
    return bytes(12) + b"\x08\x00" + ip[:10] + checksum.to_bytes(2) + ip[12:] + udp + datagram


class LossyNetwork:
    def __init__(
        self, shape="leaf-spine", *, faults=None, seed=0, mtu=9000, buffer=4 << 20, **policy
    ):
        self.topology = topology = parse_topology(shape).with_rate(RATE)
        self.faults = faults or Faults()
        self.random = random.Random(seed)
        self.now = 0
        self.bytes_over = defaultdict(int)  # by (from, to)
        self.tamper = lambda sender, receiver, frame: frame  # may return None
        self.ticking = True
        self._events, self._order, self._idle_at, self._alarms = [], itertools.count(), {}, {}
        self._timing = Timing.of(topology)
        self._entries = plan(topology, Policy(**policy))
        self.switches = {}
        for switch in topology.switches:
            self.restart(switch)

        seats = [
            Seat(
                topology.address[host],
                topology.address[topology.leaf_of(host)],
                topology.pod[host],
                RATE,
                self._timing.timeout(0),
                mtu,
                buffer,
            )
            for host in topology.hosts
        ]
        job = self.random.getrandbits(64)
        self.jobs = [plan_job(job, rank, seats) for rank in range(len(seats))]
        self.cores = [Core(job.rank, len(seats), 60.0, job) for job in self.jobs]
        self.outcomes = [[] for _ in seats]
        self.after(0, self._tick)

    def restart(self, switch):
        self.switches[switch] = EmbeddedSwitch(self.topology, switch, self._entries[switch])

    def after(self, delay, action, *arguments):
        heapq.heappush(self._events, (self.now + delay, next(self._order), action, arguments))

    def run_until(self, done, seconds=120):
        limit = self.now + seconds * 10**9
        while not done():
            self.now, _, action, arguments = heapq.heappop(self._events)
            assert self.now < limit, "the network has stalled"
            action(*arguments)

    def allreduce(self, inputs, op="sum", algorithm="network"):
        """Every rank's result, after checking that they all have the same bits."""
        results, size = [x.copy() for x in inputs], len(inputs)
        for rank, x in enumerate(results):
            array, dtype = writable_view(x)
            shape = _algorithms.Shape(rank, size, x.size, dtype, op == "avg", self.jobs[0].words)
            schedules = _algorithms.allreduce(algorithm, shape)
            self.cores[rank].submit(Call("", array, dtype, size if op == "avg" else 1, schedules))
            self.after(self.random.randrange(MILLISECOND), self.advance, rank)
        self.run_until(lambda: all(self.outcomes))
        assert [outcomes.pop().status for outcomes in self.outcomes] == [Status.DONE] * size
        assert len({x.tobytes() for x in results}) == 1
        return results[0]

    def total(self, name):
        """Of a statistic, over the ranks."""
        return sum(core.stats()[name] for core in self.cores)

    def counted(self, name):
        return sum(switch.counters()[name] for switch in self.switches.values())

    def advance(self, rank):
        core, host = self.cores[rank], self.topology.hosts[rank]
        core.advance(self.now)
        for frame in core.take_frames():
            self.after(MILLISECOND // 10, self._deliver_frame, rank, frame)
        for address, datagram in core.take_datagrams():
            self._transmit(host, 0, encapsulate(self.jobs[0].addresses[rank], address, datagram))
        self.outcomes[rank] += core.take_outcomes()
        deadline = core.deadline()
        if deadline is not None and not self.now < self._alarms.get(rank, 0) <= deadline:
            self._alarms[rank] = deadline
            self.after(max(1, deadline - self.now), self.advance, rank)

    def _deliver_frame(self, sender, frame):
        self.cores[frame.peer].receive_frame(sender, frame)
        self.advance(frame.peer)

    def _tick(self):
        for switch in self.switches if self.ticking else ():
            self._switch(switch, CLOCK_PORT, TICK)
        self.after(round(self._timing.tick * 1e9), self._tick)

    def _switch(self, switch, port, frame):
        for out, sent in self.switches[switch].process(port, frame, self.now // 1000):
            self._transmit(switch, out, sent)

    def _transmit(self, node, port, frame):
        peer, per_byte = self.topology.ports[node][port], 8 * 10**9 // RATE
        backlog = max(0, self._idle_at.get((node, port), 0) - self.now)
        if backlog > QUEUE_BYTES * per_byte:
            return
        delay = backlog + len(frame) * per_byte
        self._idle_at[node, port] = self.now + delay
        self.bytes_over[node, peer] += len(frame)

        chance, faults = self.random.random, self.faults
        frame = self.tamper(node, peer, frame)
        if frame is None or chance() < faults.loss:
            return
        for _ in range(2 if chance() < faults.duplicate else 1):
            late = self.random.randrange(40 * MILLISECOND) if chance() < faults.reorder else 0
            copy = self._damaged(frame) if chance() < faults.damage else frame
            self.after(delay + late, self._arrive, node, peer, copy)

    def _damaged(self, frame):
        """Mostly in the headers, where one bit can do the most harm."""
        if self.random.random() < 0.1:
            return frame[: self.random.randrange(len(frame))]
        damaged = bytearray(frame)
        for _ in range(self.random.choice([1, 1, 2, 8])):
            span = min(len(frame), self.random.choice([110, len(frame)]))
            damaged[self.random.randrange(span)] ^= 1 << self.random.randrange(8)
        return bytes(damaged)

    def _arrive(self, sender, node, frame):
        if node in self.switches:
            self._switch(node, self.topology.port(node, sender), frame)
        elif frame[30:34] == socket.inet_aton(self.topology.address[node]):
            rank = self.topology.hosts.index(node)
            self.cores[rank].receive_datagram(frame[HEADER_BYTES:], self.now)
            self.advance(rank)


def blocks_of(network, blocks, seed=0):
    """float32 inputs that fill so many blocks."""
    count = blocks * network.jobs[0].words * 64
    generators = (np.random.default_rng([seed, rank]) for rank in range(len(network.cores)))
    return [generator.standard_normal(count, np.float32) for generator in generators]
