"""The engine's structures as words. native/decoding.hpp reads them."""

from array import array
from typing import Any

from wiresum._planning.placement import Job
from wiresum._planning.schedule import Schedule

from .process import encode


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)


def job_words(job: Job | None) -> tuple[Any, ...]:
    if job is None:
        return (False,)
    distinct = {pattern: index for index, pattern in enumerate(dict.fromkeys(job.patterns))}
    return (
        True,
        list(distinct),
        job.rank,
        array("Q", job.addresses),
        array("Q", [distinct[pattern] for pattern in job.patterns]),
        array("Q", job.leaves),
        job.words,
        job.least_window,
        job.first_window,
        job.most_window,
        job.head_start,
        job.most_queued,
        nanoseconds(job.target),
        nanoseconds(job.flush_timeout),
    )


def schedule_words(schedule: Schedule) -> bytearray:
    steps = array("q", [len(schedule.steps)])
    for action, peer, source, target, summary, combine, *rest in schedule.steps:
        steps.extend((action._value_, peer, *source, *target, *summary, combine._value_, *rest))
    scratches = [(dtype.value, length) for dtype, length in schedule.scratches]
    deferred_plan: tuple[Any, ...] = (False,)
    if schedule.deferred_plan is not None:
        deferred_plan = (
            True,
            [list(host) for host in schedule.deferred_plan.hosts],
            *schedule.deferred_plan[1:],
        )
    settings = [
        scratches,
        schedule.depth,
        schedule.all_to_all_check,
        deferred_plan,
        schedule.encoding.value,
    ]
    encode(settings, out := bytearray(steps))
    return out
