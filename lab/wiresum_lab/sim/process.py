"""The running simulator, and the words that it speaks. native/words.hpp is the other end."""

import contextlib
import os
import struct
import subprocess
from array import array
from collections.abc import Iterable
from typing import Any

from .. import LabError
from .building import simulator

# Each packet goes to another of a thousand hosts, so with small pages most time goes to the TLB.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def encode(values: Iterable[Any], out: bytearray) -> None:
    """A list or an array has its length before it. A tuple is just its members."""
    for value in values:
        if isinstance(value, int):
            out += value.to_bytes(8, "little", signed=value < 0)
        elif isinstance(value, tuple):
            encode(value, out)
        elif isinstance(value, float):
            out += struct.pack("<d", value)
        elif isinstance(value, str):
            encode([value.encode()], out)
        else:
            out += len(value).to_bytes(8, "little")
            if isinstance(value, bytes | array):
                out += value
            else:
                encode(value, out)


class Process:
    def __init__(self, shared_file: int) -> None:
        pipe = subprocess.PIPE
        self._child: Any = subprocess.Popen(
            [simulator()],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            pass_fds=[shared_file],
            env=_HUGE_PAGES | os.environ,
        )

    def send(self, *values: Any) -> None:
        encode(values, out := bytearray())
        self.send_raw(out)

    def send_raw(self, words: Any) -> None:
        try:
            self._child.stdin.write(words)
        except BrokenPipeError:
            raise self._death() from None

    def numbers(self, count: int) -> list[int]:
        return array("Q", self._read(8 * count)).tolist()

    def number(self) -> int:
        return self.numbers(1)[0]

    def blobs(self) -> list[bytes]:
        return [self._read(self.number()) for _ in range(self.number())]

    def close(self) -> None:
        self._child.kill()
        with contextlib.suppress(BrokenPipeError), self._child:
            pass

    def _read(self, size: int) -> bytes:
        with contextlib.suppress(BrokenPipeError):
            self._child.stdin.flush()
        data: bytes = self._child.stdout.read(size)
        if len(data) < size:
            raise self._death()
        return data

    def _death(self) -> LabError:
        reason = self._child.stderr.read().decode(errors="replace").strip()
        return LabError(f"the simulator ended with status {self._child.wait()}: {reason}")
