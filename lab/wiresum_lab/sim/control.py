"""The controller in simulated time: its own plans, beacons and verdicts, without gRPC."""

import itertools
from typing import Any

from wiresum.wire import ETHERTYPE_BEACON, Beacon
from wiresum_controller import program
from wiresum_controller.health import Health
from wiresum_controller.program import Entry
from wiresum_controller.routes import plan
from wiresum_topologies.graph import QUEUE_BYTES

from .network import Network
from .tables import Tables, replication

_ETHERNET = bytes(12) + ETHERTYPE_BEACON.to_bytes(2)
_BEACON = _ETHERNET + bytes(Beacon())


class Control:
    def __init__(self, network: Network) -> None:
        self._network = network
        self.events: list[tuple[int, str, str, str]] = []  # a time, and what the controller says
        self.running = True
        self.off: set[str] = set()
        self._health = Health(network.topology, self._notice)
        self._dead = self._health.dead_links()
        self._wanted = self._plan()
        self._installed: set[str] = set()
        self._tables = Tables(network.program)
        self._counters = sorted(network.program["counter_arrays"], key=lambda spec: spec["id"])
        for switch in network.topology.switches:
            self._install(switch)

    def power(self, switch: str, on: bool) -> None:
        self._network.process.send("power", self._network.switch_number(switch), on)
        self._installed.discard(switch)
        (self.off.discard if on else self.off.add)(switch)
        if self.running and not on:
            self._health.disconnected(switch)
            self._reconcile()

    def resume(self) -> None:
        self.running = True
        self._notice("controller-restarted", "controller", "")

    def round(self) -> None:
        """One beacon through every switch."""
        if not self.running:
            return
        process = self._network.process
        for switch in self._network.topology.switches:
            if switch in self.off:
                self._health.disconnected(switch)
                continue
            if switch not in self._installed:
                self._install(switch)
                self._notice(
                    "switch-restarted", switch, "it had lost its program, and has it again"
                )
            process.send(
                "packet_out", self._network.switch_number(switch), program.CPU_PORT, _BEACON
            )
            for answer in process.blobs():
                beacon = Beacon(answer[len(_ETHERNET) :])
                self._health.reported(switch, beacon.heard, beacon.silence / 1e6)
        self._reconcile()

    def counters(self) -> list[dict[str, Any]]:
        """As in `wiresum ctl counters`, without the ports."""
        rows, process = [], self._network.process
        for switch in (each for each in self._network.topology.switches if each not in self.off):
            process.send("read_counters", self._network.switch_number(switch))
            cells = iter(process.numbers(sum(spec["size"] for spec in self._counters)))
            sums = {s["name"]: sum(itertools.islice(cells, s["size"])) for s in self._counters}
            traffic = {"packets_in": sums.pop("received"), "packets_out": sums.pop("sent")}
            rows.append({"switch": switch, **traffic, **sums})
        return rows

    def _notice(self, event: str, subject: str, detail: str) -> None:
        self.events.append((self._network.now, event, subject, detail))

    def _plan(self) -> dict[str, list[Entry]]:
        entries = plan(self._network.topology, self._network.policy, self._dead)
        return {switch: [self._fitted(entry) for entry in own] for switch, own in entries.items()}

    def _fitted(self, entry: Entry) -> Entry:
        """The virtual queues are as long as the simulated ones."""
        if "queue_nanos" not in entry.parameters:
            return entry
        length = entry.parameters["queue_nanos"] * self._network.settings.buffer // QUEUE_BYTES
        return entry._replace(parameters={**entry.parameters, "queue_nanos": length})

    def _install(self, switch: str) -> None:
        number, send = self._network.switch_number(switch), self._network.process.send
        send("set_replication", number, replication(self._network.topology, switch))
        for table in self._tables.contents(self._wanted[switch]):
            send("set_table", number, table)
        self._installed.add(switch)

    def _reconcile(self) -> None:
        if (dead := self._health.dead_links()) == self._dead:
            return
        self._dead = dead
        self._wanted = self._plan()
        for switch in sorted(self._installed):
            self._install(switch)
