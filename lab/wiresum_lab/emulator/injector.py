"""Plays faults on a running fabric, from outside the P4 program and the host library."""

import signal
import threading
import time
from collections.abc import Callable

from wiresum_controller.events import EventLog
from wiresum_controller.timing import Timing
from wiresum_topologies.graph import Hop

from .. import LabError
from .._cables import Impairment
from ..model.faults import CONTROLLER, Fault, packets_to, require_no_restarts
from ..model.timeline import Record, Timeline
from . import network
from .fabric import Fabric
from .injection import Injection
from .live_faults import LiveFaults
from .service import Service

Signaller = Callable[[str, signal.Signals], None]
Starter = Callable[[str], None]


class Injector:
    """The timeline's target. Once it is made, its clock runs, and the fabric takes requests."""

    def __init__(
        self, fabric: Fabric, signal_host: Signaller, start_host: Starter | None = None
    ) -> None:
        self.started = time.time()
        self._fabric = fabric
        self._signal_host, self._start_host = signal_host, start_host
        self._timeline = Timeline(self, Timing.of(fabric.topology).unit)
        self.injections: list[Injection] = []
        self._over, self._lock = False, threading.Lock()
        self.service = Service(fabric, LiveFaults(fabric, self))

    def inject(self, fault: Fault, log: EventLog | None = None) -> Injection:
        if self._start_host is None:
            require_no_restarts([fault], "only `wiresum run --keep-going` and the soak do that")
        with self._lock:
            if self._over:
                raise LabError(f"{fault.text} comes too late: the run is over")
            injection = Injection(fault, self._timeline.script(fault), self.elapsed, log)
            injection.start()
            self.injections.append(injection)
        return injection

    def finish(self) -> list[Record]:
        with self._lock:
            self._over = True
        for injection in self.injections:
            injection.abandon()
        for injection in self.injections:
            injection.join()
        return self._timeline.records()

    def elapsed(self) -> float:
        return time.time() - self.started

    def impair(self, hops: tuple[Hop, ...], impairment: str, chance: float, hold: float) -> int:
        return self._fabric.detours.apply(Impairment[impairment.upper()], chance, hold, hops)

    def lift(self, handle: int) -> int:
        return self._fabric.detours.lift(handle)

    def set_rate(self, hop: Hop, rate: int | None) -> None:
        self._fabric.shape(*hop, self._fabric.topology.rate(*hop) if rate is None else rate)

    def turn(self, node: str, kind: str, on: bool) -> None:
        is_reducer = node in self._fabric.options.reducers
        if kind == "stop-clock" and self._fabric.own_clocks:
            self._fabric.own_clocks.turn(node, self._fabric.pid(node), on)
        elif kind == "stop-clock":
            # A queue with no room drops the clock's packets, and counts them.
            stem = self._fabric.topology.stem(node)
            network.shell([f"tc qdisc replace dev {stem}-gen root pfifo limit {1000 * on}"])
        elif kind == "pause":
            send = self._fabric.signal if is_reducer else self._signal_host
            send(node, signal.SIGCONT if on else signal.SIGSTOP)
        elif is_reducer or node == CONTROLLER or node in self._fabric.topology.switches:
            (self._fabric.revive if on else self._fabric.kill)(node)
        elif not on:
            self._signal_host(node, signal.SIGKILL)
        elif self._start_host:
            self._start_host(node)

    def packets_for(self, node: str, kind: str) -> int:
        if kind == "stop-clock" and self._fabric.own_clocks:
            return self._fabric.own_clocks.withheld(node)
        if kind == "stop-clock":
            return int(network.queues()[f"{self._fabric.topology.stem(node)}-gen"]["drops"])
        return packets_to(node, self._fabric.traffic())
