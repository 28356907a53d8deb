"""Plays faults on a running fabric, from outside the P4 program and the host library."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable

from wiresum_controller.timing import Timing
from wiresum_topologies.graph import Hop

from .._cables import Impairment
from ..model.faults import CONTROLLER, Fault, packets_to
from ..model.timeline import Record, Script, Timeline
from . import network
from .fabric import Fabric

Signaller = Callable[[str, signal.Signals], None]


class Injector:
    """The timeline's target. Its clock starts when it is made."""

    def __init__(self, fabric: Fabric, signal_host: Signaller) -> None:
        self.started = time.time()
        self._fabric = fabric
        self._signal_host = signal_host
        self._timeline = Timeline(self, Timing.of(fabric.topology).unit)
        self._over = threading.Event()
        self._threads: list[threading.Thread] = []

    def inject(self, fault: Fault) -> threading.Thread:
        """The thread ends when the fault has been lifted."""
        script = self._timeline.script(fault)
        self._threads.append(threading.Thread(target=self._play, args=[script], daemon=True))
        self._threads[-1].start()
        return self._threads[-1]

    def finish(self) -> list[Record]:
        self._over.set()
        for thread in self._threads:
            thread.join()
        return self._timeline.records()

    def _play(self, script: Script) -> None:
        with contextlib.closing(script):
            for moment in script:
                if self._over.wait(None if moment == math.inf else moment - self.elapsed()):
                    return

    def elapsed(self) -> float:
        return time.time() - self.started

    def impair(self, hops: tuple[Hop, ...], impairment: str, chance: float, hold: float) -> int:
        ends = [network.cable_end(self._fabric.topology, *hop) for hop in hops]
        return self._fabric.cables.apply(Impairment[impairment.upper()], chance, hold, ends)

    def lift(self, handle: int) -> int:
        return self._fabric.cables.lift(handle)

    def set_rate(self, hop: Hop, rate: int | None) -> None:
        self._fabric.shape(*hop, self._fabric.topology.rate(*hop) if rate is None else rate)

    def turn(self, node: str, kind: str, on: bool) -> None:
        is_reducer = node in self._fabric.options.reducers
        if kind == "stop-clock":  # a queue with no room drops the clock's packets, and counts them
            network.shell([f"tc qdisc replace dev {node}-gen root pfifo limit {1000 * on}"])
        elif kind == "pause":
            send = self._fabric.signal if is_reducer else self._signal_host
            send(node, signal.SIGCONT if on else signal.SIGSTOP)
        elif is_reducer or node == CONTROLLER or node in self._fabric.topology.switches:
            (self._fabric.revive if on else self._fabric.kill)(node)
        else:
            self._signal_host(node, signal.SIGKILL)

    def packets_for(self, node: str, kind: str) -> int:
        if kind == "stop-clock":
            return int(network.queues()[f"{node}-gen"]["drops"])
        return packets_to(node, self._fabric.traffic())
