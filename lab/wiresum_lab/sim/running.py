"""One simulated run, from its options to its report."""

import contextlib
import mmap
import os
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import Progress

from wiresum_topologies.graph import QUEUE_BYTES
from wiresum_topologies.units import InputError, within

from ..model.captures import require_unused
from ..model.scenarios import Run
from ..model.simulation import Settings
from ..model.workloads import Array
from ..terminal import say
from .communicator import Communicator
from .control import Control
from .network import Network
from .run import SimulatedRun
from .work import Work


def _groups(run: Run, settings: Settings) -> list[list[str]]:
    """The hosts of each job."""
    workers = list(run.options.workers)
    shuffled = random.Random(run.options.seed).sample(workers, len(workers))
    groups = [set(shuffled[first :: settings.groups]) for first in range(settings.groups)]
    return [[host for host in workers if host in group] for group in groups] * run.jobs


def _require_room(run: Run, settings: Settings, works: list[Work]) -> None:
    """Beside its buffers a rank has scratch, and steps and headers for each other rank."""
    ranks = sum(len(w.places) * (min(3 * w.size, 3 << 20) + 1500 * len(w.places)) for w in works)
    queued = 2 * len(run.options.topology.links) * min(settings.buffer, run.size, QUEUE_BYTES)
    needed = 4 * works[-1].end + ranks + queued // 4 + (1 << 29)
    if needed > (there := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise InputError(
            f"this run would need about {needed / 2**30:,.1f} GiB of memory, "
            f"but the machine has {there / 2**30:,.1f}; try a smaller size, or fewer workers"
        )


@contextlib.contextmanager
def _shared_memory(elements: int) -> Iterator[tuple[int, Array]]:
    file = os.memfd_create("wiresum")
    try:
        os.ftruncate(file, 4 * elements)
        yield file, np.frombuffer(mmap.mmap(file, 4 * elements), np.float32)
    finally:
        os.close(file)


def simulate(run: Run, settings: Settings) -> dict[str, Any]:
    """The keys of a scenario's run."""
    groups = _groups(run, settings)
    works: list[Work] = []
    for number, hosts in enumerate(groups):
        ranks, start = len(hosts) * run.options.ranks_per_host, works[-1].end if works else 0
        works.append(Work(settings, ranks, run.size, run.options.seed + number, start))
    _require_room(run, settings, works)
    if run.options.pcap is not None:
        with within("--pcap"):
            require_unused(run.options.pcap)
    say(f"simulating {run.options.describe()}")
    console = Console(stderr=True)
    with (
        _shared_memory(works[-1].end) as (file, memory),
        Progress(console=console, transient=True, disable=not console.is_terminal) as bar,
    ):
        task = bar.add_task("setting up", total=None)
        network = Network(run.options, settings, (file, memory.nbytes))
        with contextlib.closing(network.process):
            control = Control(network)
            communicators = [
                Communicator(network, n, *each)
                for n, each in enumerate(zip(groups, works, strict=True))
            ]
            simulated = SimulatedRun(network, control, communicators, memory, run.calls)
            while not simulated.over():
                simulated.step()
                label = f"at {network.real_time(simulated.elapsed()):.3g} s"
                bar.update(task, description=label, total=1, completed=simulated.share_done())
            network.write_captures()
            return simulated.report()
