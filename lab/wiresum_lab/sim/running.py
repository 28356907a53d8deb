"""One simulated run, from its options to its report."""

import contextlib
import mmap
import os
import random
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import Progress

from wiresum_controller.session import ROUND
from wiresum_topologies.units import InputError

from ..fabric import say
from ..scenarios import Run
from ..workloads import Array
from .control import Control
from .encoding import nanoseconds
from .network import Network
from .settings import Settings
from .strikes import Strikes
from .teams import Team, Work

# Other traffic starts so many blocks' time before the ranks, to fill the queues.
_HEAD_START = 128

# Progress and the slots in use are noted so often, in blocks' time.
_SAMPLE = 16

_NEVER = (1 << 63) - 1


def _groups(run: Run, settings: Settings) -> list[list[str]]:
    """The hosts of each job."""
    workers = list(run.options.workers)
    shuffled = random.Random(run.options.seed).sample(workers, len(workers))
    groups = [set(shuffled[first :: settings.groups]) for first in range(settings.groups)]
    return [[host for host in workers if host in group] for group in groups] * run.jobs


def _require_room(run: Run, settings: Settings, works: list[Work]) -> None:
    """Beside its buffers a rank has scratch, and steps and headers for each other rank."""
    ranks = sum(len(w.places) * (min(3 * w.size, 3 << 20) + 1500 * len(w.places)) for w in works)
    queued = 2 * len(run.options.topology.links) * min(settings.buffer, run.size)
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
            teams = [
                Team(network, n, *each) for n, each in enumerate(zip(groups, works, strict=True))
            ]
            course = _Course(network, control, teams, memory, run.calls)
            while not course.over():
                course.step()
                label = f"at {network.real_time(course.elapsed()):.3g} s"
                bar.update(task, description=label, total=1, completed=course.share_done())
            return course.report()


class _Job:
    """What is noted of a team."""

    def __init__(self, team: Team) -> None:
        self.team = team
        self.began = 0
        self.calls: list[int] = []  # how long each took
        self.openings: list[int] = []
        self.progress: list[tuple[int, int]] = []  # a time, and rank 0's results by then
        self.wrong = 0
        self.stats: Counter[str] = Counter()
        self.error: str | None = None


class _Course:
    def __init__(
        self, network: Network, control: Control, teams: list[Team], memory: Array, calls: int
    ) -> None:
        self._network, self._control, self._memory, self._calls = network, control, memory, calls
        self._jobs = [_Job(team) for team in teams]
        if network.options.background:
            network.run(nanoseconds(_HEAD_START * network.timing.block), len(teams))
        self._origin = self._round_at = self._sample_at = network.now
        self._traffic, self._delivered = network.traffic(), network.delivered()
        self._strikes = Strikes(network, control, teams)
        self._strikes.strike_due()
        self._most_slots = 0
        for job in self._jobs:
            self._begin(job)

    def elapsed(self) -> int:
        return self._network.now - self._origin

    def over(self) -> bool:
        return not any(map(self._goes_on, self._jobs))

    def share_done(self) -> float:
        """Calls in the switches count by their blocks, and others only once they have ended."""
        job = self._jobs[0]
        blocks = job.team.work.size / (self._network.settings.payload or 8192)
        return min(1, max(len(job.calls), job.progress[-1][1] / blocks) / self._calls)

    def step(self) -> None:
        network = self._network
        if network.now >= self._round_at:
            self._control.round()
            self._round_at += nanoseconds(ROUND)
        if network.now >= self._sample_at:
            self._sample()
            self._sample_at += nanoseconds(_SAMPLE * network.timing.block)
        until = min(self._round_at, self._sample_at, self._strikes.next_at())
        busy = network.run(int(until), len(self._jobs))
        for job, ranks in zip(self._jobs, busy, strict=True):
            if self._goes_on(job) and not ranks:
                self._end(job)
        self._strikes.strike_due()

    def _goes_on(self, job: _Job) -> bool:
        return job.error is None and len(job.calls) < self._calls

    def _begin(self, job: _Job) -> None:
        job.began = self._network.now
        job.team.start(self._memory)

    def _end(self, job: _Job) -> None:
        reports = [job.team.report(rank) for rank in range(len(job.team.hosts))]
        job.calls.append(max(report.ended for report in reports) - job.began)
        if sent := [report.first_block for report in reports if report.first_block != _NEVER]:
            job.openings.append(max(sent) - job.began)
        job.progress.append((self.elapsed(), reports[0].stats["blocks"]))
        job.stats = Counter()
        for report in reports:
            job.stats.update(report.stats)
        if error := next(filter(None, (job.team.error(each.outcome) for each in reports)), None):
            job.error = f"{type(error).__name__}: {error}"
            say(job.error)
            return
        job.wrong += job.team.work.wrong(self._memory)
        if self._goes_on(job):
            self._begin(job)

    def _sample(self) -> None:
        for job in filter(self._goes_on, self._jobs):
            if not job.progress or job.progress[-1][0] < self.elapsed():
                job.progress.append((self.elapsed(), job.team.report(0).stats["blocks"]))
        for row in self._control.counters():
            held = row["allocations"] - row["results"] - row["expirations"]
            self._most_slots = max(self._most_slots, held)

    def _job_report(self, job: _Job) -> dict[str, Any]:
        real, size = self._network.real_time, job.team.work.size
        progress = dict(job.progress)
        if blocks := job.progress[-1][1]:
            summed = [(real(t), size * len(job.calls) * n / blocks) for t, n in progress.items()]
        else:
            ends = np.cumsum([0, *job.calls]).tolist()
            summed = [(real(end), size * number) for number, end in enumerate(ends)]
        seconds = [real(call) for call in job.calls]
        mean = sum(seconds) / len(seconds)
        return {
            "goodput_bits_per_second": 8 * size / mean if mean and not job.error else 0.0,
            "ranks": len(job.team.hosts),
            "algorithm": job.team.choice,
            "call_seconds": seconds,
            "opening_seconds": [real(opening) for opening in job.openings],
            "progress": summed,
            "wrong": job.wrong,
            "error": job.error,
            **job.stats,
        }

    def report(self) -> dict[str, Any]:
        network, real = self._network, self._network.real_time
        seconds = real(max(1, self.elapsed()))
        jobs = [self._job_report(job) for job in self._jobs]
        rates = np.array([job["goodput_bits_per_second"] for job in jobs])
        links = [
            {
                "from": a,
                "to": b,
                "bits_per_second": 8 * (size - self._traffic[a, b][1]) / seconds,
                "drops": drops - self._traffic[a, b][2],
            }
            for (a, b), (_, size, drops) in network.traffic().items()
        ]
        flows = zip(network.options.background, self._delivered, network.delivered(), strict=True)
        return {
            "status": int(any(job["error"] for job in jobs)),
            "seconds": seconds,
            "bytes": self._jobs[0].team.work.size,
            "goodput_bits_per_second": float(rates.sum()),
            "jain_index": rates.sum() ** 2 / (len(rates) * (rates**2).sum()) if rates.any() else 1,
            "most_slots_in_use": self._most_slots,
            "jobs": jobs,
            "background": [
                {
                    "flow": f.text,
                    "source": f.source,
                    "delivered_bits_per_second": 8 * (b - a) / seconds,
                }
                for f, a, b in flows
            ],
            "events": [
                {
                    "at": real(at - self._origin),
                    "event": event,
                    "subject": subject,
                    "detail": detail,
                }
                for at, event, subject, detail in self._control.events
            ],
            "links": links,
            "switches": self._control.counters(),
            "faults": self._strikes.finish(),
        }
