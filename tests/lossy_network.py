"""A fabric without sockets: the engine's cores, the real switch code, and seeded links between.

Time is simulated, in nanoseconds. Frames between ranks, which TCP would carry, are never lost.
"""

import heapq
import itertools
import mmap
import random
import socket
import struct
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from tests.collectives import ROOTED, Trial
from tests.embedded import EmbeddedSwitch
from wiresum._bootstrap.hello import greeted, hello_of, host_info
from wiresum._device.buffers import ELEMENTS, view_of
from wiresum._engine import Core, Reducer, Status, arena_bytes
from wiresum._planning.dispatcher import load_tuning
from wiresum._planning.layout import group_by_host, number_of
from wiresum._planning.placement import Rails, ReducerSet
from wiresum._planning.planner import Planner
from wiresum._planning.reducers import Reducers
from wiresum_controller.program import CLOCK_PORT
from wiresum_controller.routes import Policy, plan
from wiresum_controller.timing import Timing
from wiresum_softswitch.clock import FRAME as TICK
from wiresum_topologies.graph import QUEUE_BYTES
from wiresum_topologies.shapes import parse_topology

HELLO = hello_of(job=0)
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


def encapsulate(source, destination, port, datagram, to_port=0):
    ip = struct.pack(">HHIBBHII", 0x4500, 28 + len(datagram), 0, 64, 17, 0, source, destination)
    checksum = 0xFFFF - (int.from_bytes(ip) % 0xFFFF or 0xFFFF)
    udp = struct.pack(">HHHH", port, to_port or port, 8 + len(datagram), 0)
    return bytes(12) + b"\x08\x00" + ip[:10] + checksum.to_bytes(2) + ip[12:] + udp + datagram


class LossyNetwork:
    def __init__(
        self,
        shape="leaf-spine",
        *,
        faults=None,
        seed=0,
        mtu=9000,
        buffer=4 << 20,
        placement=None,
        timeout=60.0,
        tuning=None,
        offloads=False,
        reducers=(),
        reducer_memory=1 << 26,
        switches_sum=True,
        **policy,
    ):
        """`placement` gives each rank's host, by number. By default every host has one rank.

        `reducers` has the weight of each, which is also its link's rate over a host's.
        """
        workers, names = parse_topology(shape), [f"r{n}" for n in range(len(reducers))]
        self.topology = topology = workers.with_hosts(names).with_rate(RATE)
        self._weights = dict(zip(names, reducers, strict=True))
        self._reducer_memory, self._offloads = reducer_memory, offloads
        self.faults = faults or Faults()
        self.random = random.Random(seed)
        self.now = 0
        self.bytes_over = defaultdict(int)  # by (from, to)
        self.frame_bytes = defaultdict(int)  # by (from, to) rank
        self.tamper = lambda sender, receiver, frame: frame  # may return None
        self.ticking = True
        self.precision = "full"
        self.frame_delay = MILLISECOND // 10
        self.slow_frames = {}  # another delay, by (from, to) rank
        self._events, self._order, self._idle_at, self._alarms = [], itertools.count(), {}, {}
        self._timing = Timing.of(topology)
        self._entries = plan(topology, Policy(**policy))
        self.switches = {}
        for switch in topology.switches:
            self.restart(switch)

        self._hosts = [topology.hosts[i] for i in placement or range(len(workers.hosts))]
        self._place_ranks(mtu, buffer, timeout, tuning or load_tuning(), switches_sum)
        self.reducers = {}
        for name in names:
            self.start_reducer(name)
        self.outcomes = [[] for _ in self.cores]
        self.after(0, self._tick)

    def _place_ranks(self, mtu, buffer, timeout, tuning, switches_sum):
        topology, size = self.topology, len(self._hosts)
        hosts = list(dict.fromkeys(self._hosts))
        by_host = {
            host: host_info(
                topology.address[host],
                [self._welcome(host, peer) for peer in greeted(hosts, number)],
                mtu,
                buffer,
                self._offloads,
            )
            for number, host in enumerate(hosts)
        }
        infos = {rank: by_host[host] for rank, host in enumerate(self._hosts)}
        rails = Rails(group_by_host(self._hosts), infos, self.random.getrandbits(64))
        layout = rails.layout
        self.jobs = [rails.job_of(rank) for rank in range(size)]
        self._ports = {
            rank: PORT + layout.host_of(rank).index(rank) for rank in infos if self.jobs[rank]
        }
        self._listeners = {(self._hosts[rank], port): rank for rank, port in self._ports.items()}
        arena = None
        if size > 1 and len(layout.hosts) == 1:
            arena = np.frombuffer(mmap.mmap(-1, arena_bytes(size)), np.uint8)
            layout = replace(layout, arena=True)
        self._reducer_jobs, reducers = [None] * size, "there are none"
        if self._weights and layout.block_words:
            endpoints = [(topology.address[name], PORT) for name in self._weights]
            named = ReducerSet(endpoints, list(self._weights.values()), 0, self._ports)
            rails = Rails(layout.hosts, infos, self.random.getrandbits(64), reducers=named)
            self._reducer_jobs = [rails.job_of(rank) for rank in range(size)]
            reducers = Reducers(rails.layout, sum(self._weights.values()))
        self.cores = [
            Core(rank, size, timeout, self.jobs[rank], arena, self._reducer_jobs[rank])
            for rank in range(size)
        ]
        if not switches_sum:
            layout = replace(layout, places=(), block_words=0)
        no_network = "no switch sums" if size > 1 and not layout.block_words else None
        self._planners = [Planner(r, layout, tuning, no_network, reducers) for r in range(size)]

    def _welcome(self, host, peer):
        topology, leaf = self.topology, self.topology.leaf_of(host)
        hello = encapsulate(
            *(number_of(topology.address[end]) for end in (host, peer)), PORT, HELLO
        )
        ((_, answer),) = self.switches[leaf].process(topology.port(leaf, host), hello, 0)
        return answer[HEADER_BYTES:]

    def start_reducer(self, name):
        reducer = self.reducers[name] = Reducer(self._reducer_memory)
        for job in filter(None, self._reducer_jobs):
            own = (
                job.addresses[job.rank],
                job.ports[job.rank],
                job.flow.batch_datagrams,
                job.longest_datagram,
            )
            reducer.admit(*own, job.id, job.rank, len(job.ports))

    def plan(self, rank, collective, count, dtype, op):
        return self._planners[rank].plan(collective, count, ELEMENTS[dtype], "auto", op)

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

    def run(self, trial, algorithm="network", *later):
        """Makes the trial's call on every rank, each at a slightly different time."""
        self._submit(trial, algorithm)
        for each in later:
            self._submit(each, "auto")
        self.run_until(lambda: all(len(own) > len(later) for own in self.outcomes))
        assert {outcome.status for own in self.outcomes for _, outcome in own} == {Status.DONE}
        self.outcomes = [[] for _ in self.cores]

    def _submit(self, trial, algorithm):
        root = trial.root if trial.collective in ROOTED else None
        for rank, planner in enumerate(self._planners):
            x, out = view_of(trial.inputs[rank], False), view_of(trial.outputs[rank], True)
            count, sides = trial.count, ()
            if trial.collective == "alltoallv":
                count = 0
                sides = tuple(trial.counts[rank].tolist()), tuple(trial.counts[:, rank].tolist())
            plan = planner.plan(
                trial.collective, count, x.element, algorithm, trial.op, root, sides, self.precision
            )
            self.cores[rank].submit(next(self._order), plan.call(x.array, out.array), self.now)
            self.after(self.random.randrange(MILLISECOND), self.advance, rank)

    def start(self, rank, collective, count, x, out, algorithm, op=""):
        """On one rank alone."""
        x, out = view_of(x, False), view_of(out, True)
        plan = self._planners[rank].plan(collective, count, x.element, algorithm, op)
        self.cores[rank].submit(next(self._order), plan.call(x.array, out.array), self.now)
        self.advance(rank)

    def start_allreduce(self, rank, x, algorithm):
        self.start(rank, "allreduce", x.size, x, x, algorithm, "sum")

    def allreduce(self, inputs, op="sum", algorithm="network"):
        """Every rank's result, after checking that they all have the same bits."""
        trial = Trial("allreduce", len(inputs), 0, op=op)
        trial.count = inputs[0].size
        trial.inputs = trial.outputs = [x.copy() for x in inputs]
        self.run(trial, algorithm)
        assert len({x.tobytes() for x in trial.outputs}) == 1
        return trial.outputs[0]

    def total(self, name):
        """Of a statistic, over the ranks."""
        return sum(core.stats()[name] for core in self.cores)

    def counted(self, name):
        return sum(switch.counters()[name] for switch in self.switches.values())

    def advance(self, rank):
        core, host = self.cores[rank], self._hosts[rank]
        core.advance(self.now)
        for frame in core.take_frames():
            self.frame_bytes[rank, frame.peer] += len(frame)
            delay = self.slow_frames.get((rank, frame.peer), self.frame_delay)
            self.after(delay, self._deliver_frame, rank, frame)
        room_at = self._socket_has_room_at(rank)
        for address, port, datagram in core.take_datagrams() if room_at <= self.now else ():
            source = self.jobs[rank].addresses[self.jobs[rank].rank]
            self._transmit(host, 0, encapsulate(source, address, self._ports[rank], datagram, port))
        if core.send_more():
            self.advance(rank)
        self.outcomes[rank] += core.take_outcomes()
        deadline = room_at if room_at > self.now else core.deadline()
        if deadline is not None and not self.now < self._alarms.get(rank, 0) <= deadline:
            self._alarms[rank] = deadline
            self.after(max(1, deadline - self.now), self.advance, rank)

    def _socket_has_room_at(self, rank):
        if (job := self.jobs[rank]) is None:
            return 0
        queued = job.flow.most_queued * job.words * 256 * self._hosts.count(self._hosts[rank])
        return self._idle_at.get((self._hosts[rank], 0), 0) - queued * 8 * 10**9 // RATE

    def _deliver_frame(self, sender, frame):
        self.cores[frame.peer].receive_frame(sender, frame, self.now)
        self.advance(frame.peer)

    def _tick(self):
        for switch in self.switches if self.ticking else ():
            self._switch(switch, CLOCK_PORT, TICK)
        self.after(round(self._timing.tick * 1e9), self._tick)

    def _switch(self, switch, port, frame):
        for out, sent in self.switches[switch].process(port, frame, self.now // 1000):
            self._transmit(switch, out, sent)

    def _transmit(self, node, port, frame):
        end, peer = self.topology.hop(node, self.topology.ports[node][port])
        per_byte = 8 * 10**9 // RATE
        per_byte = round(per_byte / self._weights.get(node, self._weights.get(peer, 1)))
        backlog = max(0, self._idle_at.get((node, port), 0) - self.now)
        # A reducer keeps what its link cannot take yet.
        if backlog > QUEUE_BYTES * per_byte and node not in self._weights:
            return
        delay = backlog + len(frame) * per_byte
        self._idle_at[node, port] = self.now + delay
        self.bytes_over[end, peer] += len(frame)

        chance, faults = self.random.random, self.faults
        frame = self.tamper(node, peer, frame)
        if frame is None or chance() < faults.loss:
            return
        for _ in range(2 if chance() < faults.duplicate else 1):
            late = self.random.randrange(40 * MILLISECOND) if chance() < faults.reorder else 0
            copy = self._damaged(frame) if chance() < faults.damage else frame
            self.after(delay + late, self._arrive, end, self.topology.node_of(peer), copy)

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
        elif node in self.reducers and len(frame) > HEADER_BYTES:
            source, own, port = struct.unpack_from(">IIH", frame, 26)
            answers = self.reducers[node].receive(source, port, frame[HEADER_BYTES:], self.now)
            for address, port, datagram in answers:
                self._transmit(node, 0, encapsulate(own, address, PORT, datagram, port))
        elif frame[30:34] == socket.inet_aton(self.topology.address[node]):
            rank = self._listeners.get((node, int.from_bytes(frame[36:38])))
            if rank is not None:
                self.cores[rank].receive_datagram(frame[HEADER_BYTES:], self.now)
                self.advance(rank)


def blocks_of(network, blocks, seed=0):
    """float32 inputs that fill so many blocks."""
    count = blocks * network.jobs[0].words * 64
    generators = (np.random.default_rng([seed, rank]) for rank in range(len(network.cores)))
    return [generator.standard_normal(count, np.float32) for generator in generators]
