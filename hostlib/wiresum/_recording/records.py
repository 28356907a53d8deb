"""Each communicator's record of its latest calls, and how another process finds and reads it.

A record is a file in memory that has no path, so nothing is left when its rank dies. The engine
writes the calls, and a label in JSON follows them. Readers reach the file through the rank's
descriptors in /proc, which the kernel opens only to the same user.
"""

import contextlib
import json
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .._engine import RECORD_BYTES, RECORD_VERSION, CurrentCall, RecordedCall, read_record

_NAME = f"wiresum-calls-{RECORD_VERSION}"
_LINK = f"/memfd:{_NAME} (deleted)"
_LONGEST_LABEL = 64 << 10


class Label(NamedTuple):
    """Whose record it is."""

    communicator: str  # 16 random hexadecimal digits, the same on all its ranks
    rank: int
    global_ranks: list[int]  # each member's rank in the whole job

    @property
    def size(self) -> int:
        return len(self.global_ranks)

    @property
    def global_rank(self) -> int:
        return self.global_ranks[self.rank]

    @property
    def short_name(self) -> str:
        return self.communicator[:8]


@dataclass(frozen=True)
class Record:
    """Times are nanoseconds on this machine's monotonic clock."""

    label: Label
    calls: list[RecordedCall]  # oldest first
    current: CurrentCall | None  # the call that held the rank up, when its engine last looked

    @property
    def collectives(self) -> list[RecordedCall]:
        return [call for call in self.calls if call.is_collective]


def is_over(call: RecordedCall) -> bool:
    return call.is_done or call.has_failed


def new_record(label: Label) -> int:
    """The descriptor of an empty one."""
    with contextlib.ExitStack() as stack:
        descriptor = os.memfd_create(_NAME)
        stack.callback(os.close, descriptor)
        os.fchmod(descriptor, 0o600)
        os.pwrite(descriptor, json.dumps(label).encode(), RECORD_BYTES)
        stack.pop_all()
    return descriptor


def records_of(process: int | str = "self") -> Iterator[Record]:
    """Those of its open communicators. Nothing for a process that has ended, or is another's."""
    try:
        links = list(Path(f"/proc/{process}/fd").iterdir())
    except OSError:
        return
    for link in links:
        # At any moment the process may close the descriptor, or be about to write the label.
        with contextlib.suppress(OSError, ValueError):
            if _is_kept_at(link) and (record := _read(link)):
                yield record


def _is_kept_at(link: Path) -> bool:
    """Another reader has the file open too, but only its rank has it open for writing."""
    return str(link.readlink()) == _LINK and bool(link.lstat().st_mode & stat.S_IWUSR)


def _read(link: Path) -> Record | None:
    # By now the number may stand for a pipe, which must not make this wait.
    descriptor = os.open(link, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        if os.fstat(descriptor).st_uid != os.geteuid():
            return None
        label = Label(*json.loads(os.pread(descriptor, _LONGEST_LABEL, RECORD_BYTES)))
        calls, current = read_record(*(os.pread(descriptor, RECORD_BYTES, 0) for _ in range(2)))
    finally:
        os.close(descriptor)
    return Record(label, sorted(calls, key=lambda call: (call.began, call.number)), current)
