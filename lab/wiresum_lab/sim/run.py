"""A run as it goes: calls begin and end, faults strike, and all of it is noted for the report."""

from typing import Any

from wiresum_controller.health import ROUND

from ..model.reports import fabric_report, job_report, jobs_report
from ..terminal import say
from .communicator import Communicator
from .control import Control
from .injector import Injector
from .network import Network, nanoseconds, seconds_of

# Background traffic starts the time of so many blocks before the ranks, to fill the queues.
_HEAD_START = 128

# Progress and the slots in use are sampled once in the time of so many blocks. In a long run they
# are sampled more seldom, at this share of the time so far.
_SAMPLE, _SAMPLE_SHARE = 16, 0.002

_NEVER = (1 << 63) - 1


class _Job:
    """What the report will say of a communicator."""

    def __init__(self, communicator: Communicator) -> None:
        self.communicator = communicator
        self.began = 0
        self.calls: list[int] = []  # how long each took, of those that succeeded
        self.spans: list[tuple[int, int]] = []  # when each began and ended
        self.openings: list[int] = []
        self.progress: list[tuple[int, int]] = []  # a time, and rank 0's results by then
        self.wrong = 0
        self.stats: list[dict[str, int]] = []  # of each rank
        self.error: str | None = None


class SimulatedRun:
    def __init__(
        self, network: Network, control: Control, communicators: list[Communicator], calls: int
    ) -> None:
        self._network, self._control, self._calls = network, control, calls
        self._jobs = [_Job(communicator) for communicator in communicators]
        if network.options.background:
            network.run(nanoseconds(_HEAD_START * network.timing.unit))
        self._origin = self._round_at = self._sample_at = network.now
        self._traffic, self._delivered = network.traffic(), network.delivered()
        self._injector = Injector(network, control, communicators)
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
        blocks = job.communicator.buffers.size / (self._network.settings.payload or 8192)
        return min(1, max(len(job.calls), job.progress[-1][1] / blocks) / self._calls)

    def step(self) -> None:
        network = self._network
        if network.now >= self._round_at:
            self._control.round()
            self._round_at += nanoseconds(ROUND)
        if network.now >= self._sample_at:
            self._sample()
            least = nanoseconds(_SAMPLE * network.timing.unit)
            self._sample_at += max(least, int(_SAMPLE_SHARE * self.elapsed()))
        until = min(self._round_at, self._sample_at, self._injector.next_at())
        network.run(int(until))
        for job in self._jobs:
            if self._goes_on(job) and not job.communicator.is_busy():
                self._end(job)
        self._injector.play_due()

    def _goes_on(self, job: _Job) -> bool:
        return job.error is None and len(job.calls) < self._calls

    def _begin(self, job: _Job) -> None:
        job.began = self._network.now
        job.communicator.start()

    def _end(self, job: _Job) -> None:
        ranks = job.communicator.ranks
        job.spans.append((job.began, ended := max(rank.ended for rank in ranks)))
        if sent := [rank.first_block for rank in ranks if rank.first_block != _NEVER]:
            job.openings.append(max(sent) - job.began)
        job.stats = [core.stats() for core in job.communicator.cores]
        job.progress.append((self.elapsed(), job.stats[0]["blocks"]))
        if error := job.communicator.error():
            job.error = f"{type(error).__name__}: {error}"
            say(job.error)
            return
        job.calls.append(ended - job.began)
        job.wrong += job.communicator.buffers.count_wrong()
        if self._goes_on(job):
            self._begin(job)

    def _sample(self) -> None:
        for job in filter(self._goes_on, self._jobs):
            if not job.progress or job.progress[-1][0] < self.elapsed():
                job.progress.append((self.elapsed(), job.communicator.cores[0].stats()["blocks"]))
        self._most_slots = max(self._most_slots, self._control.most_slots_in_use())

    def _job_report(self, job: _Job) -> dict[str, Any]:
        communicator = job.communicator
        calls = [seconds_of(call) for call in job.calls]
        blocks = [(seconds_of(at), count) for at, count in dict(job.progress).items()]
        spans = [[seconds_of(at - self._origin) for at in span] for span in job.spans]
        size, block = communicator.buffers.size, communicator.block_bytes
        return {
            **job_report(size, calls, blocks, job.wrong, job.stats, spans, block),
            "ranks": len(communicator.ranks),
            "algorithm": communicator.algorithm,
            "opening_seconds": [seconds_of(opening) for opening in job.openings],
            "error": job.error,
        }

    def report(self) -> dict[str, Any]:
        network = self._network
        jobs = [self._job_report(job) for job in self._jobs]
        links = {
            hop: (size - self._traffic[hop][1], {"drops": drops - self._traffic[hop][2]})
            for hop, (_, size, drops) in network.traffic().items()
        }
        arrived = (
            now - then for now, then in zip(network.delivered(), self._delivered, strict=True)
        )
        background = zip(network.options.background, arrived, strict=True)
        fabric = fabric_report(seconds_of(max(1, self.elapsed())), links, background)
        for link in fabric["links"]:  # simulated calls have no pauses between them
            link["bits_per_second_in_calls"] = link["bits_per_second"]
        return {
            "status": int(any(job["error"] for job in jobs)),
            **fabric,
            **jobs_report(self._jobs[0].communicator.buffers.size, jobs),
            "most_slots_in_use": self._most_slots,
            "events": [
                {
                    "at": seconds_of(at - self._origin),
                    "event": event,
                    "subject": who,
                    "detail": detail,
                }
                for at, event, who, detail in self._control.events
            ],
            "switches": self._control.counters(),
            "faults": self._injector.finish(),
        }
