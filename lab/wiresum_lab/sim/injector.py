"""Faults in simulated time."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from wiresum_topologies.graph import owner

from ..emulator.injector import REORDER_BLOCKS
from ..model.faults import CONTROLLER, Fault
from .communicator import Communicator
from .control import Control
from .encoding import nanoseconds
from .network import Network

# As native/link.hpp numbers them.
_IMPAIRMENTS = {
    "rate": 0,
    "loss": 1,
    "down": 1,
    "duplicate": 2,
    "delay": 3,
    "reorder": 4,
    "corrupt": 5,
}


class Injector:
    """Its clock starts when it is made."""

    def __init__(
        self, network: Network, control: Control, communicators: Sequence[Communicator]
    ) -> None:
        self._network, self._control, self._communicators = network, control, communicators
        self._origin = network.now
        self._faults = faults = network.options.faults
        self.records: list[dict[str, Any]] = [
            {"fault": fault.text, "struck_at": None, "lifted_at": None, "packets": 0}
            for fault in faults
        ]
        self._agenda = sorted(
            (self._origin + network.slow_time(moment), lifts, number)
            for number, fault in enumerate(faults)
            for lifts, moment in enumerate(
                (fault.start, fault.start if fault.kind == "restart" else fault.end)
            )
            if moment != math.inf
        )
        self._in_force: dict[int, contextlib.ExitStack] = {}
        self._holds: Counter[tuple[str, str]] = Counter()  # faults that overlap on a node
        self._over = False

    def next_at(self) -> float:
        return self._agenda[0][0] if self._agenda else math.inf

    def strike_due(self) -> None:
        while self.next_at() <= self._network.now:
            moment, lifts, number = self._agenda.pop(0)
            record, fault = self.records[number], self._faults[number]
            record["lifted_at" if lifts else "struck_at"] = self._network.real_time(
                moment - self._origin
            )
            if lifts:
                self._in_force.pop(number).close()
            else:
                stack = self._in_force[number] = contextlib.ExitStack()
                stack.enter_context((self._on_links if fault.hops else self._on_node)(number))

    def finish(self) -> list[dict[str, Any]]:
        self._over = True
        while self._in_force:
            self._in_force.popitem()[1].close()
        return self.records

    @contextlib.contextmanager
    def _on_links(self, number: int) -> Iterator[None]:
        network, fault = self._network, self._faults[number]
        chance, hold = float(fault.value), nanoseconds(REORDER_BLOCKS * network.timing.block)
        if fault.kind in ("delay", "rate"):
            chance, hold = 1.0, network.slow_time(fault.value) if fault.kind == "delay" else 0
        links = [network.links[hop] for hop in fault.hops]
        network.process.send("impair", number, _IMPAIRMENTS[fault.kind], chance, hold, links)
        self._set_rates(fault)
        yield
        self._set_rates(fault)
        network.process.send("lift", number)
        self.records[number]["packets"] = network.process.number()

    def _set_rates(self, fault: Fault) -> None:
        """Where rate faults overlap, the latest holds."""
        network, active = self._network, [self._faults[number] for number in self._in_force]
        for hop in fault.hops if fault.kind == "rate" else ():
            rates = [
                network.slow_rate(f.value) for f in active if f.kind == "rate" and hop in f.hops
            ]
            rate = rates[-1] if rates else network.topology.rate(*hop)
            network.process.send("set_rate", network.links[hop], rate)

    @contextlib.contextmanager
    def _on_node(self, number: int) -> Iterator[None]:
        """The packets that it touches are those sent to the node meanwhile."""
        fault = self._faults[number]
        key = fault.target, "kill" if fault.kind == "restart" else fault.kind

        def arrivals() -> int:
            hops = self._network.traffic().items()
            return sum(counts[0] for (_, to), counts in hops if owner(to) == fault.target)

        before = arrivals()
        self._holds[key] += 1
        if self._holds[key] == 1:
            self._turn(*key, on=False)
        yield
        self._holds[key] -= 1
        if not (self._holds[key] or self._over):
            self._turn(*key, on=True)
        self.records[number]["packets"] = arrivals() - before

    def _turn(self, node: str, kind: str, on: bool) -> None:
        network = self._network
        if node == CONTROLLER and on:
            self._control.resume()
        elif node == CONTROLLER:
            self._control.running = False
        elif kind == "stop-clock":
            network.process.send("clock", network.switch_number(node), on)
        elif node in network.topology.switches:
            self._control.power(node, on)
        else:
            for communicator in self._communicators:
                communicator.signal(node, *(["kill"] if kind == "kill" else ["pause", not on]))
