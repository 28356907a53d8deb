"""One run on a fabric: workers, the faults and the traffic around them, and what came of it."""

import time
from collections.abc import Mapping
from typing import Any

from wiresum_topologies.graph import Hop, owner

from .. import python_module
from ..model.reports import fabric_report
from .background import FlowSender
from .fabric import Fabric
from .injector import Injector, Signaller, Starter
from .mpi import MpiWorkers
from .trace import write_trace
from .workers import Workers


class EmulatedRun:
    """The options' faults and background traffic, timed from now."""

    def __init__(
        self, fabric: Fabric, signal_host: Signaller, start_host: Starter | None = None
    ) -> None:
        self._fabric = fabric
        self._before = fabric.traffic()
        self.injector = Injector(fabric, signal_host, start_host)
        for fault in fabric.options.faults:
            self.injector.inject(fault)
        self._background = [FlowSender(fabric, flow) for flow in fabric.options.background]

    def will_restart(self) -> bool:
        """Whether a fault has killed workers that it has yet to start again."""
        now = self.injector.elapsed()
        return any(
            each.fault.restarts_workers and each.fault.start <= now and each.is_alive()
            for each in list(self.injector.injections)
        )

    def finish(self, outcome: Mapping[str, Any]) -> dict[str, Any]:
        """Adds to the workers' outcome what every report has. Times are seconds since the start."""
        fabric, seconds, started = self._fabric, self.injector.elapsed(), self.injector.started
        background = [(sender.flow, sender.finish()) for sender in self._background]
        carried = {hop: size - self._before[hop][1] for hop, (_, size) in fabric.traffic().items()}
        lost = fabric.losses()
        links = {hop: (size, lost[hop]._asdict()) for hop, size in carried.items()}
        events = [{"at": event.pop("time") - started, **event} for event in fabric.events.read()]
        faults = self.injector.finish()
        write_trace(fabric.home.name, started, seconds, faults, events)
        lost_captures = fabric.stop_capture()
        return {
            **outcome,
            **fabric_report(seconds, links, background),
            "status": outcome["status"] or lost_captures,
            "faults": faults,
            "events": events,
            "interfaces": [self._interface(nic, carried) for nic in fabric.topology.nics],
            "switches": fabric.counters(),
        }

    def _interface(self, nic: str, carried: Mapping[Hop, int]) -> dict[str, Any]:
        leaf = self._fabric.topology.leaf_of(nic)
        return {
            "host": owner(nic),
            "interface": self._fabric.topology.interface(nic, leaf),
            "bytes_sent": carried[nic, leaf],
            "bytes_received": carried[leaf, nic],
        }


def run_workers(fabric: Fabric, workers: Workers | MpiWorkers) -> dict[str, Any]:
    """From the workers' start to their end, with the options' faults and background traffic."""
    if isinstance(workers, MpiWorkers):
        return EmulatedRun(fabric, workers.signal_host).finish(workers.wait())
    run = _run_around(fabric, workers)
    return run.finish(workers.wait(run.will_restart))


def _run_around(fabric: Fabric, workers: Workers) -> EmulatedRun:
    start_host = workers.start_host if workers.keep_going else None
    return EmulatedRun(fabric, workers.signal_host, start_host)


class StartBarrier:
    """Workers of our own, which start together with the faults once all have said they are ready.

    Their first argument is a file. They wait for it to appear.
    """

    def __init__(
        self, fabric: Fabric, module: str, *arguments: int, jobs: int = 1, keep_going: bool = False
    ) -> None:
        start = fabric.home.path / "start"
        self.last_lines = [b""] * jobs * fabric.options.ranks
        command = python_module(module, start, *arguments)
        self.workers = Workers(fabric, command, self.last_lines.__setitem__, jobs, keep_going)
        while not all(self.last_lines) and not self.workers.any_ended():
            time.sleep(0.01)
        self.run = _run_around(fabric, self.workers)
        start.touch()

    def finish(self) -> dict[str, Any]:
        return self.run.finish(self.workers.wait())
