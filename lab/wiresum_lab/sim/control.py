"""Drives the controller's reconciler in simulated time. Its messages take no time."""

import itertools
from typing import Any

from wiresum_controller.program import CPU_PORT, Entry, counter_row
from wiresum_controller.reconciler import BEACON, Reconciler
from wiresum_topologies.graph import QUEUE_BYTES

from .network import Network
from .tables import Tables, replication


class Control:
    def __init__(self, network: Network) -> None:
        self._network = network
        self.events: list[tuple[int, str, str, str]] = []  # a time, and what the controller says
        self.running = True
        # The entries in each switch that is on. A controller that reads the switch finds these.
        self._held: dict[str, list[Entry]] = {switch: [] for switch in network.topology.switches}
        self._tables = Tables(network.program)
        self._counters = sorted(network.program["counter_arrays"], key=lambda spec: spec["id"])
        self._start(restarted=False)
        self._reconciler.watch()

    def power(self, switch: str, on: bool) -> None:
        self._network.process.send("power", self._network.switch_number(switch), on)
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
        process = self._network.process
        for switch in self._network.topology.switches:
            if switch not in self._held:
                self._reconciler.lost(switch)
                continue
            process.send("packet_out", self._network.switch_number(switch), CPU_PORT, BEACON)
            for frame in process.blobs():
                self._reconciler.answered(switch, frame)
        self._reconcile()

    def counters(self) -> list[dict[str, Any]]:
        """As in `wiresum ctl counters`, without the ports."""
        rows, process = [], self._network.process
        for switch in (each for each in self._network.topology.switches if each in self._held):
            process.send("read_counters", self._network.switch_number(switch))
            numbers = iter(process.numbers(sum(spec["size"] for spec in self._counters)))
            cells = {s["name"]: itertools.islice(numbers, s["size"]) for s in self._counters}
            rows.append(counter_row(switch, cells))
        return rows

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
        number, send = self._network.switch_number(switch), self._network.process.send
        send("set_replication", number, replication(self._network.topology, switch))
        for table in self._tables.contents(map(self._fitted, entries)):
            send("set_table", number, table)
        self._held[switch] = entries
        self._reconciler.wrote(switch, entries)

    def _fitted(self, entry: Entry) -> Entry:
        """Makes a virtual queue as long as the simulated one."""
        if "queue_nanos" not in entry.parameters:
            return entry
        length = entry.parameters["queue_nanos"] * self._network.settings.buffer // QUEUE_BYTES
        return entry._replace(parameters={**entry.parameters, "queue_nanos": length})
