"""A simulated communicator. Its ranks are placed, and their calls planned, as a worker's are."""

import dataclasses
import random
from collections.abc import Sequence

from wiresum._bootstrap.hello import greeted, host_info
from wiresum._device.buffers import ELEMENTS
from wiresum._engine import Collective, Core, Status
from wiresum._errors import Error, error_for
from wiresum._planning.dispatcher import load_tuning
from wiresum._planning.layout import group_by_host
from wiresum._planning.placement import HostInfo, Rails
from wiresum._planning.planner import Plan, Planner
from wiresum._sizes import MAX_WORDS, WORD_BYTES
from wiresum_topologies.units import InputError

from .._simulator import Rank
from ..model.workloads import ROOT
from .buffers import Buffers
from .network import Network, nanoseconds

_TIMEOUT = 30  # seconds, as `wiresum.init` has it
_SOCKET_BUFFER = 8 << 20  # what Linux grants for the default request

# A communicator has a UDP port for each rail, and after those a TCP port for each.
_FIRST_PORT, _MOST_RAILS = 10_000, 64

# Inside a host: how fast one rank copies to the others, and how late that arrives.
_MEMORY_RATE, _MEMORY_DELAY = 800_000_000_000, 300e-9


class Communicator:
    def __init__(
        self, network: Network, number: int, hosts: Sequence[str], buffers: Buffers, algorithm: str
    ) -> None:
        self._network, self._number, self.buffers = network, number, buffers
        each = network.options.ranks_per_host
        self._hosts = [host for host in hosts for _ in range(each)]  # of each rank
        self._nics = [network.options.nic_of(host, i) for host in hosts for i in range(each)]
        self._simulated = network.simulation.add_communicator(
            network.transport(network.settings.payload),
            memory_rate=_MEMORY_RATE,
            memory_delay=nanoseconds(_MEMORY_DELAY),
        )
        self._asked = algorithm
        self.algorithm = ""  # the one that the planner has chosen
        self.block_bytes = 0  # of the tensor, for each block that rank 0 sums
        self.cores: list[Core] = []
        self.ranks: list[Rank] = []
        self._calls: list[Collective] = []
        self._add_ranks()

    def start(self) -> None:
        self.buffers.fill()
        for rank, call in zip(self.ranks, self._calls, strict=True):
            rank.call(call)

    def is_busy(self) -> bool:
        return self._simulated.busy > 0

    def ranks_on(self, host: str) -> list[Rank]:
        return [rank for rank, own in zip(self.ranks, self._hosts, strict=True) if own == host]

    def error(self) -> Error | None:
        """Of the first rank whose latest call has failed."""
        outcome = next((r.outcome for r in self.ranks if r.outcome.status is not Status.DONE), None)
        return error_for(outcome) if outcome else None

    def _host_info(self, rank: int) -> HostInfo:
        """What a worker would learn from its switch's welcomes, and from its kernel."""
        network, nic = self._network, self._nics[rank]
        each = network.options.ranks_per_host
        peers = greeted(self._nics[rank % each :: each], rank // each)
        welcomes = [network.welcome(nic, peer) for peer in peers]
        address = network.topology.address[nic]
        info = host_info(address, welcomes, network.options.mtu, _SOCKET_BUFFER, offloads=False)
        return info._replace(tenant=self._number)

    def _rails(self) -> Rails:
        infos = {rank: self._host_info(rank) for rank in range(len(self._nics))}
        first_id = random.Random(f"{self._network.options.seed} {self._number}").getrandbits(63)
        asked = (self._network.settings.payload or 0) // WORD_BYTES
        rails = Rails(group_by_host(self._hosts), infos, first_id, asked or MAX_WORDS)
        if 0 < (words := rails.layout.block_words) < asked:
            raise InputError(f"--payload: the MTU has room for {words * WORD_BYTES:,} bytes")
        return rails

    def _add_ranks(self) -> None:
        network, rails, tuning = self._network, self._rails(), load_tuning()
        no_network = None if rails.layout.block_words else "all ranks are on one host"
        self.block_bytes = rails.layout.block_words * WORD_BYTES * rails.layout.rails
        first_port = _FIRST_PORT + 2 * _MOST_RAILS * (self._number % 256)
        chance, delay = network.settings.noise
        for rank, nic in enumerate(self._nics):
            host, rail = divmod(rank, rails.layout.rails)
            plan = self._plan(Planner(rank, rails.layout, tuning, no_network), rank)
            self.algorithm = plan.algorithm
            # The closing round is not simulated.
            unclosed = dataclasses.replace(plan, closing_round=False)
            self._calls.append(unclosed.call(*self.buffers.arrays[rank]))
            job = rails.job_of(rank) if plan.algorithm in ("network", "hierarchical") else None
            self.cores.append(Core(rank, len(self._nics), _TIMEOUT, job))
            network.nics[nic].set_noise(chance=chance, delay=nanoseconds(delay))
            added = network.simulation.add_rank(
                self._simulated,
                self.cores[rank],
                nic=network.nics[nic],
                host=host,
                udp_port=first_port + rail,
                tcp_port=first_port + _MOST_RAILS + rail,
                most_queued=job.flow.most_queued if job else 0,
            )
            self.ranks.append(added)

    def _plan(self, planner: Planner, rank: int) -> Plan:
        collective, count = self.buffers.collective, self.buffers.count
        sides: tuple[tuple[int, ...], ...] = ()
        if (counts := self.buffers.counts) is not None:
            count, sides = 0, (tuple(counts[rank].tolist()), tuple(counts[:, rank].tolist()))
        op, root = "sum" * collective.reduces, ROOT if collective.rooted else None
        return planner.plan(
            collective.name, count, ELEMENTS["float32"], self._asked, op, root, sides
        )
