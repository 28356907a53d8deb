"""Passes on what the ranks write, line by line.

A rank writes to two named pipes. Relays read those, since a process may often have only 1,024
files open, and there may be as many ranks.
"""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from ..terminal import say
from . import relay
from .limits import RANKS_PER_RELAY

_LINGER = 2.0  # seconds
_STREAMS = "out", "err"

LineHandler = Callable[[int, bytes], None]


def _printer(stream: IO[bytes]) -> LineHandler:
    def print_line(rank: int, line: bytes) -> None:
        stream.write(b"[%d] %s" % (rank, line))
        stream.flush()

    return print_line


class Output:
    """Standard output goes to `on_output`, or else to ours, each line behind its rank."""

    def __init__(self, folder: Path, ranks: int, on_output: LineHandler | None) -> None:
        self._folder = folder
        self._relays: list[tuple[Any, threading.Thread]] = []
        self._lost = False
        handlers = on_output or _printer(sys.stdout.buffer), _printer(sys.stderr.buffer)
        for first in range(0, ranks, RANKS_PER_RELAY):
            for stream, handle in enumerate(handlers):
                self._start_relay(range(ranks)[first : first + RANKS_PER_RELAY], stream, handle)

    def pipes(self, rank: int) -> list[Path]:
        """For its standard output, and for its standard error."""
        return [self._folder / f"{rank}.{stream}" for stream in _STREAMS]

    def drain(self) -> int:
        """Once the ranks have ended. Returns a status: 1 if some output could not be written."""
        for process, _ in self._relays:
            process.stdin.close()
        for process, reader in self._relays:
            reader.join()
            process.wait()
        return int(self._lost)

    def _start_relay(self, ranks: range, stream: int, handle: LineHandler) -> None:
        with contextlib.ExitStack() as stack:
            descriptors = {}
            for rank in ranks:
                (path := self.pipes(rank)[stream]).unlink(missing_ok=True)  # an earlier job's
                os.mkfifo(path)
                descriptors[rank] = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                stack.callback(os.close, descriptors[rank])
            pipes = (f"{rank}:{descriptor}" for rank, descriptor in descriptors.items())
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", relay.__file__, str(_LINGER), *pipes],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=list(descriptors.values()),
                start_new_session=True,
            )
        reader = threading.Thread(target=self._read, args=(process.stdout, handle), daemon=True)
        reader.start()
        self._relays.append((process, reader))

    def _read(self, merged: IO[bytes], handle: LineHandler) -> None:
        """It reads on when lines cannot be written, or the ranks would block on their pipes."""
        with merged:
            for rank, _, line in (text.partition(b" ") for text in merged):
                try:
                    handle(int(rank), line)
                except BrokenPipeError:  # a reader such as `head` has seen enough
                    pass
                except OSError as error:
                    if not self._lost:
                        self._lost = True
                        say(f"cannot write the output: {error.strerror}")
