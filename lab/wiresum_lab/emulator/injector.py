"""Strikes a running fabric with faults, from outside the P4 program and the host library."""

import contextlib
import json
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from wiresum_controller.timing import Timing
from wiresum_topologies.graph import owner

from .._cables import Impairment
from ..model.faults import CONTROLLER, Fault, Hop
from ..terminal import say
from . import network
from .fabric import Fabric

Record = dict[str, Any]
Signaller = Callable[[str, signal.Signals], None]

_IMPAIRMENTS = {
    "loss": Impairment.LOSE,
    "down": Impairment.LOSE,
    "duplicate": Impairment.DUPLICATE,
    "corrupt": Impairment.CORRUPT,
    "reorder": Impairment.REORDER,
    "delay": Impairment.DELAY,
    "rate": Impairment.NONE,  # the kernel does the shaping, and the cable only counts
}
REORDER_BLOCKS = 5  # a reordered packet is overtaken by up to so many full ones


class Injector:
    """Its clock starts when it is made. Each fault has a thread, which waits out its times."""

    def __init__(self, fabric: Fabric, signal_host: Signaller) -> None:
        self.started = time.time()
        self._fabric = fabric
        self._signal_host = signal_host
        self._over = threading.Event()
        self._threads: list[threading.Thread] = []
        self._records: list[Record] = []
        self._lock = threading.Lock()
        self._rate_faults: list[Fault] = []

    def elapsed(self) -> float:
        return time.time() - self.started

    def inject(self, fault: Fault) -> threading.Thread:
        """The thread ends when the fault has been lifted."""
        record = {"fault": fault.text, "struck_at": None, "lifted_at": None, "packets": 0}
        self._records.append(record)
        self._threads.append(threading.Thread(target=self._run, args=(fault, record), daemon=True))
        self._threads[-1].start()
        return self._threads[-1]

    def finish(self) -> list[Record]:
        self._over.set()
        for thread in self._threads:
            thread.join()
        for record in self._records:
            if record["struck_at"] is None:
                say(
                    f"{record['fault']} never struck: the run was over after {self.elapsed():.1f} s"
                )
        return self._records

    def _run(self, fault: Fault, record: Record) -> None:
        if not self._wait_until(fault.start):
            return
        record["struck_at"] = self.elapsed()
        if fault.hops:
            effect = self._on_links
        elif fault.kind == "stop-clock":
            effect = self._on_clock
        else:
            effect = self._on_process
        with effect(fault, record):
            lifted = fault.kind == "restart" or self._wait_until(fault.end)
        if lifted:
            record["lifted_at"] = self.elapsed()

    def _wait_until(self, moment: float) -> bool:
        """False if the run is over first."""
        return not self._over.wait(None if moment == math.inf else max(0, moment - self.elapsed()))

    @contextlib.contextmanager
    def _on_links(self, fault: Fault, record: Record) -> Iterator[None]:
        topology, cables = self._fabric.topology, self._fabric.cables
        chance, hold = fault.value, REORDER_BLOCKS * Timing.of(topology).block
        if fault.kind in ("delay", "rate"):
            chance, hold = 1, fault.value
        entries = [network.cable_end(topology, *hop) for hop in fault.hops]
        handle = cables.apply(_IMPAIRMENTS[fault.kind], chance, hold, entries)
        with self._reshaped(fault) if fault.kind == "rate" else contextlib.nullcontext():
            yield
        record["packets"] = cables.lift(handle)

    @contextlib.contextmanager
    def _reshaped(self, fault: Fault) -> Iterator[None]:
        def reshape(change: Callable[[Fault], None]) -> None:
            with self._lock:
                change(fault)
                for hop in fault.hops:
                    self._fabric.shape(*hop, self._rate_of(hop))

        reshape(self._rate_faults.append)
        yield
        reshape(self._rate_faults.remove)

    def _rate_of(self, hop: Hop) -> int:
        """Where rate faults overlap, the latest holds."""
        rates = [int(fault.value) for fault in self._rate_faults if hop in fault.hops]
        return rates[-1] if rates else self._fabric.topology.rate(*hop)

    @contextlib.contextmanager
    def _on_clock(self, fault: Fault, record: Record) -> Iterator[None]:
        queue = f"dev {fault.target}-gen"
        network.shell([f"tc qdisc replace {queue} root pfifo limit 0"])
        yield
        statistics = network.shell(
            [f"tc -s -j qdisc show {queue}", f"tc qdisc del {queue} root || true"]
        )
        record["packets"] = json.loads(statistics)[0]["drops"]

    @contextlib.contextmanager
    def _on_process(self, fault: Fault, record: Record) -> Iterator[None]:
        """The packets that it touches are those sent to the node meanwhile."""
        fabric, node = self._fabric, fault.target

        def arrivals() -> int:
            hops = fabric.traffic().items()
            return sum(packets for (_, to), (packets, _) in hops if owner(to) == node)

        before = arrivals()
        if node != CONTROLLER and fabric.topology.tier[node] < 0:
            self._signal_host(node, signal.SIGKILL if fault.kind == "kill" else signal.SIGSTOP)
            yield
            self._signal_host(node, signal.SIGCONT)
        else:
            fabric.kill(node)
            yield
            if not self._over.is_set():
                fabric.revive(node)
        record["packets"] = arrivals() - before
