"""One simulated run, from its options to its report."""

import os
import random
from typing import Any

from rich.console import Console
from rich.progress import Progress

from wiresum_topologies.graph import QUEUE_BYTES
from wiresum_topologies.units import InputError, within

from .. import LabError
from .._simulator import SimulatorError
from ..model.captures import require_unused
from ..model.runs import Run
from ..model.simulation import Settings
from ..terminal import say
from .buffers import Buffers
from .communicator import Communicator
from .control import Control
from .network import Network, seconds_of
from .run import SimulatedRun


def _groups(run: Run, settings: Settings) -> list[list[str]]:
    """The hosts of each job."""
    workers = list(run.options.workers)
    shuffled = random.Random(run.options.seed).sample(workers, len(workers))
    groups = [set(shuffled[first :: settings.groups]) for first in range(settings.groups)]
    return [[host for host in workers if host in group] for group in groups] * run.jobs


def _require_room(run: Run, settings: Settings, buffers: list[Buffers]) -> None:
    """Beside its buffers a rank has scratch, and steps and headers for each other rank."""
    ranks = sum(
        len(b.lengths) * (min(3 * b.size, 3 << 20) + 1500 * len(b.lengths)) for b in buffers
    )
    queued = 2 * len(run.options.topology.links) * min(settings.buffer, run.size, QUEUE_BYTES)
    needed = sum(each.nbytes for each in buffers) + ranks + queued // 4 + (1 << 29)
    if needed > (there := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise InputError(
            f"this run would need about {needed / 2**30:,.1f} GiB of memory, "
            f"but the machine has {there / 2**30:,.1f}; try a smaller size, or fewer workers"
        )


def simulate(run: Run, settings: Settings) -> dict[str, Any]:
    """The keys of a scenario's run."""
    groups = _groups(run, settings)
    buffers = [
        Buffers(run.call, len(hosts) * run.options.ranks_per_host, run.size, seed)
        for seed, hosts in enumerate(groups, run.options.seed)
    ]
    _require_room(run, settings, buffers)
    if run.options.pcap is not None:
        with within("--pcap"):
            require_unused(run.options.pcap)
    say(f"simulating {run.options.describe()}")
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("setting up", total=None)
        network = Network(run.options, settings)
        try:
            network.build()
            control = Control(network)
            communicators = [
                Communicator(network, number, hosts, own, run.call.algorithm)
                for number, (hosts, own) in enumerate(zip(groups, buffers, strict=True))
            ]
            simulated = SimulatedRun(network, control, communicators, run.calls)
            while not simulated.over():
                simulated.step()
                label = f"at {seconds_of(simulated.elapsed()):.3g} s"
                bar.update(task, description=label, total=1, completed=simulated.share_done())
            network.write_captures()
            return simulated.report()
        except (SimulatorError, MemoryError) as error:
            raise LabError(f"the simulator failed: {error}") from error
        finally:
            network.simulation.close()
