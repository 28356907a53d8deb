"""Merges the ranks' pipes into one: python relay.py SECONDS RANK:DESCRIPTOR...

Each line goes to standard output behind its rank and a space. It ends with the last pipe, or
SECONDS after its standard input, since a rank's own children may hold a pipe open for ever.
It imports nothing of wiresum's, so that it starts at once.
"""

import contextlib
import math
import os
import selectors
import sys
import time

_LONGEST_LINE = 1 << 20  # also the most that a pipe holds


class _Pipe:
    def __init__(self, rank: int, descriptor: int) -> None:
        self._rank, self._descriptor = rank, descriptor
        self._unfinished = b""

    def pass_on(self) -> bool:
        """The whole lines that it has. False at its end."""
        with contextlib.suppress(BlockingIOError):
            if not (data := os.read(self._descriptor, _LONGEST_LINE)):
                self.finish()
                return False
            *lines, self._unfinished = (self._unfinished + data).split(b"\n")
            self._write(lines)
            if len(self._unfinished) >= _LONGEST_LINE:
                self.finish()
        return True

    def finish(self) -> None:
        if self._unfinished:
            self._write([self._unfinished])
            self._unfinished = b""

    def _write(self, lines: list[bytes]) -> None:
        sys.stdout.buffer.writelines(b"%d %s\n" % (self._rank, line) for line in lines)
        sys.stdout.buffer.flush()


def main() -> None:
    linger, deadline = float(sys.argv[1]), math.inf
    selector = selectors.PollSelector()
    selector.register(sys.stdin, selectors.EVENT_READ)
    pipes = set()
    for rank, descriptor in (map(int, argument.split(":")) for argument in sys.argv[2:]):
        pipes.add(pipe := _Pipe(rank, descriptor))
        selector.register(descriptor, selectors.EVENT_READ, pipe)
    while pipes and (left := deadline - time.monotonic()) > 0:
        for key, _ in selector.select(min(left, linger)):
            if key.data is None:
                deadline = time.monotonic() + linger
            elif key.data.pass_on():
                continue
            selector.unregister(key.fd)
            pipes.discard(key.data)
    for pipe in pipes:
        pipe.pass_on()
        pipe.finish()


if __name__ == "__main__":
    main()
