"""A simulated communicator: where its ranks sit, and their jobs and schedules."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

from wiresum._device.buffers import ELEMENTS
from wiresum._engine import Outcome, Status
from wiresum._errors import Error, error_for
from wiresum._planning.dispatcher import load_tuning
from wiresum._planning.layout import group_by_host
from wiresum._planning.placement import HostInfo, Rails
from wiresum._planning.planner import Planner
from wiresum.wire import MAX_WORDS, WORD_BYTES
from wiresum_topologies.units import InputError

from ..model.workloads import ROOT, Array
from .encoding import job_words, nanoseconds, schedule_words
from .network import Network
from .work import Work

_TIMEOUT = 30  # seconds, as `wiresum.init` has it
_SOCKET_BUFFER = 8 << 20  # what Linux grants for the default request
_PORTS_A_COMMUNICATOR = 128
_FIRST_PORT = 10_000
_STATS = ("blocks", "repairs", "requests", "queries", "collisions", "restorations", "discarded")
_ROOTED = ("reduce", "broadcast", "gather", "scatter")


class Report(NamedTuple):
    """Of one rank. Times are of its latest call."""

    first_block: int
    ended: int
    stats: dict[str, int]
    outcome: Outcome


class Communicator:
    def __init__(self, network: Network, number: int, hosts: Sequence[str], work: Work) -> None:
        self._network, self._number, self.work = network, number, work
        each = network.options.ranks_per_host
        self.hosts = [host for host in hosts for _ in range(each)]  # of each rank
        self._nics = [
            network.topology.nics_of(host)[local % network.topology.nics_per_host]
            for host in hosts
            for local in range(each)
        ]
        self.choice = ""
        self._place_ranks()

    def start(self, memory: Array) -> None:
        self.work.fill(memory)
        self._network.process.send("start", self._number)

    def signal(self, host: str, command: str, *arguments: Any) -> None:
        for rank in (rank for rank, own in enumerate(self.hosts) if own == host):
            self._network.process.send(command, self._number, rank, *arguments)

    def report(self, rank: int) -> Report:
        process = self._network.process
        process.send("report", self._number, rank)
        first_block, ended, *counts, status = process.numbers(len(_STATS) + 3)
        ranks, notes = process.numbers(process.number()), process.blobs()
        outcome = Outcome(Status(status), ranks, [note.decode() for note in notes])
        return Report(first_block, ended, dict(zip(_STATS, counts, strict=True)), outcome)

    def error(self, outcome: Outcome) -> Error | None:
        if outcome.status is Status.TIMEOUT:  # the engine's clock runs in slow motion
            seconds = f"{_TIMEOUT / self._network.slowdown:g}"
            outcome = Outcome(outcome.status, outcome.ranks, [seconds])
        return error_for(outcome)

    def _host_info(self, nic: str) -> HostInfo:
        """What a welcome would tell."""
        network, topology = self._network, self._network.topology
        leaf = topology.leaf_of(nic)
        place = topology.address[nic], topology.address[leaf], topology.pod[leaf]
        timeout = network.timing.timeout(0)
        return HostInfo(
            *place, topology.rate(nic, leaf), timeout, network.options.mtu, _SOCKET_BUFFER
        )

    def _place_ranks(self) -> None:
        network, size = self._network, len(self.hosts)
        infos = {rank: self._host_info(nic) for rank, nic in enumerate(self._nics)}
        first_id = random.Random(f"{network.options.seed} {self._number}").getrandbits(63)
        asked = (network.settings.payload or 0) // WORD_BYTES
        rails = Rails(group_by_host(self.hosts), infos, first_id, asked or MAX_WORDS)
        layout, words = rails.layout, rails.layout.block_words
        if 0 < words < asked:
            raise InputError(f"--payload: the MTU has room for {words * WORD_BYTES:,} bytes")
        port = _FIRST_PORT + _PORTS_A_COMMUNICATOR * (self._number % 256)
        tuning, no_network = load_tuning(), None if words else "all ranks are on one host"

        network.process.send("add_communicator")
        for rank, nic in enumerate(self._nics):
            rail = rank % layout.rails
            planner = Planner(rank, layout, tuning, no_network, schedule_words)
            plan = self._plan(planner, rank)
            job = rails.job_of(rank) if plan.algorithm in ("network", "hierarchical") else None
            seat = (
                network.nodes[nic],
                network.nodes[self.hosts[rank]],
                port + rail,
                port + 64 + rail,
            )
            network.process.send("add_rank", size, seat, nanoseconds(_TIMEOUT), job_words(job))
            network.process.send("call", self._number, rank, plan.dtype.value, plan.digest)
            network.process.send_raw(plan.schedule)
            buffers = ((4 * place.start, len(place)) for place in self.work.places[rank])
            network.process.send(*buffers, list(plan.counts))
            self.choice = plan.algorithm

    def _plan(self, planner: Planner, rank: int) -> Any:
        work, name = self.work, self.work.collective.name
        count = work.count
        sides: tuple[tuple[int, ...], ...] = ()
        if work.counts is not None:
            count, sides = (
                0,
                (tuple(work.counts[rank].tolist()), tuple(work.counts[:, rank].tolist())),
            )
        op, root = "sum" * work.collective.reduces, ROOT if name in _ROOTED else None
        algorithm = self._network.settings.algorithm
        return planner.plan(name, count, ELEMENTS["float32"], algorithm, op, root, sides)
