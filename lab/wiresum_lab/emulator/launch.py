"""One run on a fabric: workers, the faults and the traffic around them, and what came of it."""

import signal
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from wiresum_topologies.graph import owner

from ..model.faults import Hop
from .background import Traffic
from .fabric import Fabric
from .injector import Injector, Signaller
from .mpi import MpiWorkers
from .output import LineHandler
from .workers import Workers


class Weather:
    """The options' faults and background traffic, timed from now."""

    def __init__(self, fabric: Fabric, signal_host: Signaller) -> None:
        self._fabric = fabric
        self._before = fabric.traffic()
        self.injector = Injector(fabric, signal_host)
        for fault in fabric.options.faults:
            self.injector.inject(fault)
        self._traffic = [Traffic(fabric, flow) for flow in fabric.options.background]

    def finish(self, outcome: Mapping[str, Any]) -> dict[str, Any]:
        """Adds to the workers' outcome what every report has. Times are seconds since the start."""
        seconds, started = self.injector.elapsed(), self.injector.started
        background = [traffic.finish() for traffic in self._traffic]
        carried = {
            hop: size - self._before[hop][1] for hop, (_, size) in self._fabric.traffic().items()
        }
        lost = self._fabric.losses()
        links = [
            {"from": a, "to": b, "bits_per_second": 8 * size / seconds, **lost[a, b]._asdict()}
            for (a, b), size in carried.items()
        ]
        events = [
            {"at": event.pop("time") - started, **event} for event in self._fabric.events.read()
        ]
        faults = self.injector.finish()
        lost_captures = self._fabric.stop_capture()
        return {
            **outcome,
            "status": outcome["status"] or lost_captures,
            "seconds": seconds,
            "faults": faults,
            "background": background,
            "events": events,
            "links": links,
            "interfaces": [self._interface(nic, carried) for nic in self._fabric.topology.nics],
            "switches": self._fabric.counters(),
        }

    def _interface(self, nic: str, carried: Mapping[Hop, int]) -> dict[str, Any]:
        leaf = self._fabric.topology.leaf_of(nic)
        return {
            "host": owner(nic),
            "interface": self._fabric.topology.interface(nic, leaf),
            "bytes_sent": carried[nic, leaf],
            "bytes_received": carried[leaf, nic],
        }


def no_workers(host: str, number: signal.Signals) -> None:
    """For a fabric that runs none."""


def run_workers(
    fabric: Fabric, command: Sequence[str], on_output: LineHandler | None = None
) -> dict[str, Any]:
    return see_through(fabric, Workers(fabric, command, on_output))


def see_through(fabric: Fabric, workers: Workers | MpiWorkers) -> dict[str, Any]:
    """From the workers' start to their end, in the fabric's weather."""
    weather = Weather(fabric, workers.signal_host)
    return weather.finish(workers.wait())


class Lineup:
    """Workers of our own, whose weather begins only once they have all said that they are ready.

    Their first argument is a file. They wait for it to appear.
    """

    def __init__(
        self, fabric: Fabric, module: str, arguments: Sequence[str], jobs: int = 1
    ) -> None:
        start = fabric.home.path / "start"
        self.last_lines = [b""] * jobs * fabric.options.ranks
        command = [sys.executable, "-P", "-m", module, str(start), *arguments]
        self.workers = Workers(fabric, command, self.last_lines.__setitem__, jobs)
        while not all(self.last_lines) and not self.workers.any_ended():
            time.sleep(0.01)
        self.weather = Weather(fabric, self.workers.signal_host)
        start.touch()

    def finish(self) -> dict[str, Any]:
        return self.weather.finish(self.workers.wait())
