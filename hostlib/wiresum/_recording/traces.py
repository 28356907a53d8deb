"""The files of WIRESUM_TRACE: JSON arrays in the Trace Event Format, with an event on each line.

This begins a rank's file, and the engine writes the rest. Times are microseconds since 1970.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .._errors import BadValueError, name_ranks
from .._sizes import MAX_HOSTS
from .records import Label

Event = dict[str, Any]

VERSION = 1  # of the events' names and arguments

# Viewers keep each track's number in 31 bits. Below the ranks' numbers is room for a fabric's.
_COMMUNICATORS = 1 << 20


def trace_folder() -> Path | None:
    """None if nothing is to be traced."""
    return folder_named_by("WIRESUM_TRACE")


def folder_named_by(variable: str) -> Path | None:
    """It is made if it is not there."""
    if not (text := os.environ.get(variable)):
        return None
    folder = Path(os.path.expanduser(text))  # noqa: PTH111 (a path's own raises for ~nobody-such)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadValueError(
            f"{variable}={text} cannot be made a folder: {error.strerror}"
        ) from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise BadValueError(f"{variable}={text} is a folder that you cannot write to")
    return folder


def track_of(label: Label) -> int:
    """What viewers call a process. Real ones' numbers would clash between hosts."""
    return (1 + int(label.communicator, 16) % _COMMUNICATORS) * MAX_HOSTS + label.rank


def track_name(track: int, name: str) -> Event:
    arguments = {"name": name, "wiresum_trace_version": VERSION}
    return {"name": "process_name", "ph": "M", "pid": track, "tid": 0, "args": arguments}


def new_trace(folder: Path, label: Label) -> int:
    """The descriptor of a new file, whose array has been begun."""
    who = name_ranks([label.rank], label.global_ranks)
    name = track_name(track_of(label), f"{who} of {label.size}, communicator {label.short_name}")
    with (folder / f"rank-{label.global_rank}-{label.communicator}.json").open("x") as file:
        file.write(f"[\n{json.dumps(name)}")
        file.flush()
        return os.dup(file.fileno())


def lines_of(events: Iterable[Event]) -> Iterable[str]:
    """A whole file."""
    yield "["
    for place, event in enumerate(events):
        yield f"{',' * bool(place)}\n{json.dumps(event, separators=(',', ':'))}"
    yield "\n]\n"
