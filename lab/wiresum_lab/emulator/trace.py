"""A fabric's part of a trace: its faults and its controller's events, on the ranks' clock."""

import secrets
from collections.abc import Iterator, Sequence

from wiresum._recording.traces import Event, lines_of, trace_folder, track_name

from ..files import write_file
from ..model.timeline import Record

_CONTROLLER_LANE = 1  # the faults have those after it, as many as overlap


def write_trace(
    name: str, started: float, seconds: float, faults: Sequence[Record], events: Sequence[Record]
) -> None:
    """If WIRESUM_TRACE asks for it. The rest is as in a report: times count from `started`."""
    if (folder := trace_folder()) is None:
        return
    track = 1 + secrets.randbelow(1000)  # so that the fabrics of several runs seldom share one
    timeline = (
        {"pid": track, **event}
        for event in (*_of_faults(faults, started, seconds), *_of_controller(events, started))
    )
    path = folder / f"{name}-{_microseconds(started)}.json"
    write_file(path, "".join(lines_of([track_name(track, name), *timeline])))


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)


def _lane(number: int, name: str) -> Event:
    return {"name": "thread_name", "ph": "M", "tid": number, "args": {"name": name}}


def _of_faults(faults: Sequence[Record], started: float, seconds: float) -> Iterator[Event]:
    free_from: list[float] = []  # for each lane
    struck = [fault for fault in faults if fault["struck_at"] is not None]
    for fault in sorted(struck, key=lambda each: each["struck_at"]):
        start = fault["struck_at"]
        end = max(start, seconds) if fault["lifted_at"] is None else fault["lifted_at"]
        lane = next((at for at, free in enumerate(free_from) if free < start), len(free_from))
        if lane == len(free_from):
            yield _lane(_CONTROLLER_LANE + 1 + lane, "faults")
        free_from[lane : lane + 1] = [end]
        yield {
            "name": fault["fault"],
            "ph": "X",
            "tid": _CONTROLLER_LANE + 1 + lane,
            "ts": _microseconds(started + start),
            "dur": _microseconds(end - start),
            "args": {"packets": fault["packets"]},
        }


def _of_controller(events: Sequence[Record], started: float) -> Iterator[Event]:
    yield _lane(_CONTROLLER_LANE, "controller")
    for event in events:
        yield {
            "name": f"{event['event']} {event['subject']}",
            "ph": "i",
            "s": "t",
            "tid": _CONTROLLER_LANE,
            "ts": _microseconds(started + event["at"]),
            "args": {"detail": event["detail"]},
        }
