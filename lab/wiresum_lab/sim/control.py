"""Drives the controller's reconciler in simulated time. Its messages take no time."""

from typing import Any

from wiresum_controller.program import CPU_PORT, Entry, counter_row, replication
from wiresum_controller.reconciler import BEACON, Reconciler
from wiresum_softswitch._runtime import Pipeline

from .network import Network
from .tables import Tables


class Control:
    def __init__(self, network: Network) -> None:
        self._network = network
        self.events: list[tuple[int, str, str, str]] = []  # a time, and what the controller says
        self.running = True
        # The entries in each switch that is on. A controller that reads the switch finds these.
        self._held: dict[str, list[Entry]] = {switch: [] for switch in network.topology.switches}
        self._tables = Tables(network.options.program)
        self._counters = {spec["name"]: spec["id"] for spec in network.program["counter_arrays"]}
        self._start(restarted=False)
        self._reconciler.watch()

    def power(self, switch: str, on: bool) -> None:
        self._network.power(switch, on)
        if on:
            self._held[switch] = []
            return
        del self._held[switch]
        if self.running:
            self._reconciler.lost(switch)
            self._reconcile()

    def resume(self) -> None:
        self.running = True
        self._start(restarted=True)

    def round(self) -> None:
        """One beacon through every switch."""
        if not self.running:
            return
        self._reconcile()
        for switch, simulated in self._network.switches.items():
            if switch not in self._held:
                self._reconciler.lost(switch)
                continue
            for frame in simulated.packet_out(CPU_PORT, BEACON):
                self._reconciler.answered(switch, frame)
        self._reconcile()

    def counters(self) -> list[dict[str, Any]]:
        """As in `wiresum ctl counters`, without the ports."""
        on = (switch for switch in self._network.switches if switch in self._held)
        return [counter_row(s, {name: self._cells(s, name) for name in self._counters}) for s in on]

    def most_slots_in_use(self) -> int:
        """In any one switch, at this moment."""
        names = "allocations", "results", "expirations"
        counts = ([sum(self._cells(switch, name)) for name in names] for switch in self._held)
        return max((taken - summed - expired for taken, summed, expired in counts), default=0)

    def _pipeline(self, switch: str) -> Pipeline:
        pipeline = self._network.switches[switch].pipeline
        assert pipeline is not None  # only a switch that is on is asked
        return pipeline

    def _cells(self, switch: str, counter: str) -> list[int]:
        return [
            packets for packets, _ in self._pipeline(switch).read_counter(self._counters[counter])
        ]

    def _start(self, restarted: bool) -> None:
        network = self._network
        self._reconciler = Reconciler(network.topology, network.policy, self._notice, restarted)
        self._reconcile()

    def _notice(self, event: str, subject: str, detail: str) -> None:
        self.events.append((self._network.now, event, subject, detail))

    def _reconcile(self) -> None:
        for switch, held in self._held.items():
            if self._reconciler.must_read(switch, self._network.now / 1e9):
                self._install(switch, self._reconciler.adopt(switch, held))
            if entries := self._reconciler.due(switch):
                self._install(switch, entries)

    def _install(self, switch: str, entries: list[Entry]) -> None:
        pipeline = self._pipeline(switch)
        groups, sessions = (
            {number: [(port, 1) for port in ports] for number, ports in members.items()}
            for members in replication(self._network.topology, switch)
        )
        pipeline.set_replication(groups, sessions)
        self._tables.install(entries, pipeline)
        self._held[switch] = entries
        self._reconciler.wrote(switch, entries)
