"""Passes on what the ranks write, line by line."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

_LONGEST_LINE = 1 << 20
_LINGER = 2.0  # seconds

LineHandler = Callable[[int, bytes], None]


def _printer(stream: IO[bytes]) -> LineHandler:
    def print_line(rank: int, line: bytes) -> None:
        # A reader that has gone, such as `head`, must not leave the workers blocked on their pipes.
        with contextlib.suppress(BrokenPipeError):
            stream.write(b"[%d] %s\n" % (rank, line.removesuffix(b"\n")))
            stream.flush()

    return print_line


def _read(rank: int, source: IO[bytes] | Path, handle: LineHandler) -> None:
    with source.open("rb") if isinstance(source, Path) else source as pipe:
        while line := pipe.readline(_LONGEST_LINE):
            handle(rank, line)


class Output:
    """Standard output goes to `on_output`, or else to ours, each line behind its rank."""

    def __init__(self, on_output: LineHandler | None) -> None:
        self._handlers = on_output or _printer(sys.stdout.buffer), _printer(sys.stderr.buffer)
        self._readers: list[threading.Thread] = []

    def relay(self, rank: int, stdout: IO[bytes] | Path, stderr: IO[bytes] | Path) -> None:
        """A path is that of a named pipe."""
        for source, handle in zip((stdout, stderr), self._handlers, strict=True):
            reader = threading.Thread(target=_read, args=(rank, source, handle), daemon=True)
            reader.start()
            self._readers.append(reader)

    def drain(self) -> None:
        # A worker's own children may hold its pipes open for ever.
        until = time.monotonic() + _LINGER
        for reader in self._readers:
            reader.join(max(0, until - time.monotonic()))
