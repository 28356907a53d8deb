"""Runs one command for each rank, each in its own host."""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import IO, Any

from .fabric import Fabric, say

# Once a rank has failed, the seconds that the others have to notice and say so, and then to obey.
_GRACE, _TERMINATION = 10.0, 2.0

_LONGEST_LINE = 1 << 20

LineHandler = Callable[[int, bytes], None]


def _printer(stream: IO[bytes]) -> LineHandler:
    def print_line(rank: int, line: bytes) -> None:
        # A reader that has gone, such as `head`, must not leave the workers blocked on their pipes.
        with contextlib.suppress(BrokenPipeError):
            stream.write(b"[%d] %s\n" % (rank, line.removesuffix(b"\n")))
            stream.flush()

    return print_line


class Workers:
    def __init__(
        self,
        fabric: Fabric,
        command: Sequence[str],
        on_output: LineHandler | None = None,
        jobs: int = 1,
    ) -> None:
        """Standard output goes to `on_output`, or else to ours, each line behind its rank.

        With several jobs, each runs the command on every host, and their ranks are numbered on.
        """
        self._hosts = fabric.options.workers * jobs
        self._ended: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._relays: list[threading.Thread] = []
        self.processes: list[subprocess.Popen[bytes]] = []
        # As under torchrun: a thread pool for each rank would only fight over the cores.
        defaults = {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
        for rank, host in enumerate(self._hosts):
            job, rank_in_job = divmod(rank, len(fabric.options.workers))
            process = fabric.net[host].popen(
                list(command),
                stdin=subprocess.DEVNULL,
                env={**defaults, **os.environ, **fabric.environment(rank_in_job, job)},
            )
            self.processes.append(process)
            self._relay(rank, process.stdout, on_output or _printer(sys.stdout.buffer))
            self._relay(rank, process.stderr, _printer(sys.stderr.buffer))
            threading.Thread(target=self._await, args=(rank,), daemon=True).start()

    def any_ended(self) -> bool:
        return any(process.returncode is not None for process in self.processes)

    def signal_host(self, host: str, number: signal.Signals) -> None:
        """To the host's workers, and to whatever they have started."""
        for process, its_host in zip(self.processes, self._hosts, strict=True):
            if its_host == host and process.returncode is None:
                try:
                    os.killpg(process.pid, number)
                except ProcessLookupError:  # too young to have a group of its own
                    process.send_signal(number)

    def wait(self) -> dict[str, Any]:
        """For a report: each rank's status, and that of the first to fail, or zero."""
        status = 0
        for _ in self.processes:
            rank = self._ended.get()
            if (ended := self._status(rank)) != 0 and status == 0:
                status = ended
                say(f"rank {rank} ended with status {status}")
                threading.Thread(target=self._stop_the_rest, daemon=True).start()
        # A worker's own children may hold its pipes open for ever.
        until = time.monotonic() + _TERMINATION
        for relay in self._relays:
            relay.join(max(0, until - time.monotonic()))
        ranks = [
            {"rank": rank, "host": host, "status": self._status(rank)}
            for rank, host in enumerate(self._hosts)
        ]
        return {"status": status, "ranks": ranks}

    def _status(self, rank: int) -> int:
        """As a shell gives it."""
        code = self.processes[rank].returncode
        return code if code >= 0 else 128 - code

    def _await(self, rank: int) -> None:
        self.processes[rank].wait()
        self._ended.put(rank)

    def _relay(self, rank: int, pipe: IO[bytes], handle: LineHandler) -> None:
        def relay() -> None:
            while line := pipe.readline(_LONGEST_LINE):
                handle(rank, line)

        self._relays.append(threading.Thread(target=relay, daemon=True))
        self._relays[-1].start()

    def _stop_the_rest(self) -> None:
        for delay, number in ((_GRACE, signal.SIGTERM), (_TERMINATION, signal.SIGKILL)):
            time.sleep(delay)
            for process in self.processes:
                process.send_signal(number)
