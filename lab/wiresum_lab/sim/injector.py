"""Plays faults in simulated time."""

import heapq
import math
from collections.abc import Sequence

from wiresum_topologies.graph import Hop

from .._cables import Impairment
from .._simulator import Effect
from ..model.faults import CONTROLLER, packets_to
from ..model.timeline import Record, Timeline
from .communicator import Communicator
from .control import Control
from .network import Network, nanoseconds, seconds_of


class Injector:
    """The timeline's target. Its clock starts when it is made."""

    def __init__(
        self, network: Network, control: Control, communicators: Sequence[Communicator]
    ) -> None:
        self._network, self._control, self._communicators = network, control, communicators
        self._origin = network.now
        self._effects: list[tuple[Effect, tuple[Hop, ...]]] = []  # by handle
        self._timeline = Timeline(self, network.timing.unit)
        self._scripts = [self._timeline.script(fault) for fault in network.options.faults]
        # A heap of when a script goes on, its steps so far, and its number. So a fault that
        # begins just as another ends comes first, and a node between the two stays off.
        self._due = [(self._origin, 0, number) for number in range(len(self._scripts))]
        self.play_due()

    def next_at(self) -> float:
        return self._due[0][0] if self._due else math.inf

    def play_due(self) -> None:
        while self.next_at() <= self._network.now:
            _, steps, number = heapq.heappop(self._due)
            if (moment := next(self._scripts[number], math.inf)) != math.inf:
                at = self._origin + nanoseconds(moment)
                heapq.heappush(self._due, (at, steps + 1, number))

    def finish(self) -> list[Record]:
        for script in self._scripts:
            script.close()
        return self._timeline.records()

    def elapsed(self) -> float:
        return seconds_of(self._network.now - self._origin)

    def impair(self, hops: tuple[Hop, ...], impairment: str, chance: float, hold: float) -> int:
        network, handle = self._network, len(self._effects)
        effect = network.simulation.add_effect(
            Impairment[impairment.upper()], chance=chance, hold=nanoseconds(hold)
        )
        self._effects.append((effect, hops))
        for hop in hops:
            network.links[hop].apply(handle, effect)
        return handle

    def lift(self, handle: int) -> int:
        effect, hops = self._effects[handle]
        for hop in hops:
            self._network.links[hop].lift(handle)
        return effect.touched

    def set_rate(self, hop: Hop, rate: int | None) -> None:
        network = self._network
        network.links[hop].set_rate(network.topology.rate(*hop) if rate is None else rate)

    def turn(self, node: str, kind: str, on: bool) -> None:
        network = self._network
        if node == CONTROLLER and on:
            self._control.resume()
        elif node == CONTROLLER:
            self._control.running = False
        elif kind == "stop-clock":
            network.switches[node].ticking = on
        elif node in network.topology.switches:
            self._control.power(node, on)
        else:
            for rank in (rank for each in self._communicators for rank in each.ranks_on(node)):
                if kind == "kill":
                    rank.kill()
                else:
                    rank.pause(not on)

    def packets_for(self, node: str, kind: str) -> int:
        if kind == "stop-clock":
            return self._network.now // nanoseconds(self._network.timing.tick)
        return packets_to(node, self._network.traffic())
