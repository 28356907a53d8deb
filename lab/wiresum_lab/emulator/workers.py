"""Runs one command for each rank, in the rank's host."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..terminal import say
from .fabric import Fabric
from .output import LineHandler, Output

# Once a rank has failed, the seconds that the others have to notice and say so, and then to obey.
GRACE, TERMINATION = 10.0, 2.0
_POLL = 0.1  # seconds

# As under torchrun: a thread pool for each rank would only fight over the cores.
DEFAULTS = {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}


def shell_status(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


_KILLED = shell_status(-signal.SIGKILL)


def summary(
    status: int, hosts: Sequence[str], statuses: Sequence[int], restarts: Sequence[int] = ()
) -> dict[str, Any]:
    restarts = restarts or [0] * len(hosts)
    ranks = [
        {"rank": rank, "host": host, "status": statuses[rank], "restarts": restarts[rank]}
        for rank, host in enumerate(hosts)
    ]
    return {"status": status, "ranks": ranks}


class Workers:
    def __init__(
        self,
        fabric: Fabric,
        command: Sequence[str],
        on_output: LineHandler | None = None,
        jobs: int = 1,
        keep_going: bool = False,
    ) -> None:
        """With several jobs, each runs the command on every host, and ranks are numbered on.

        With `keep_going`, a rank that fails stops no other, and a killed one can start again.
        """
        self._fabric, self._command, self.keep_going = fabric, list(command), keep_going
        self._hosts = fabric.options.rank_hosts * jobs
        self._output = Output(fabric.home.path, len(self._hosts), on_output)
        self._changed = threading.Condition()  # it guards all below
        self._statuses: list[int] = []  # of the processes that have ended, in that order
        self._restarts = [0] * len(self._hosts)
        self._struck: dict[int, contextlib.ExitStack] = {}  # what holds each killed rank's pipes
        self._paused: set[str] = set()
        with self._changed:
            self.processes = [self._start(rank) for rank in range(len(self._hosts))]

    def any_ended(self) -> bool:
        return any(process.returncode is not None for process in self.processes)

    def any_failed(self) -> bool:
        return any(map(self._is_failure, self._statuses))

    def signal_host(self, host: str, number: signal.Signals) -> None:
        """To the host's workers, and to whatever they have started."""
        with self._changed:
            if number in (signal.SIGSTOP, signal.SIGCONT):
                (self._paused.add if number == signal.SIGSTOP else self._paused.discard)(host)
            for rank, process in enumerate(self.processes):
                if self._hosts[rank] != host or process.returncode is not None:
                    continue
                if number == signal.SIGKILL and self.keep_going:
                    self._hold_pipes(rank)
                try:
                    os.killpg(process.pid, number)
                except ProcessLookupError:  # too young to have a group of its own
                    process.send_signal(number)

    def start_host(self, host: str) -> None:
        """Starts the workers again that `signal_host` has killed there."""
        with self._changed:
            for rank in [rank for rank in self._struck if self._hosts[rank] == host]:
                with self._struck.pop(rank):
                    if self.processes[rank].wait() == -signal.SIGKILL:
                        self._restarts[rank] += 1
                        self.processes[rank] = self._start(rank)
            if host in self._paused:
                self.signal_host(host, signal.SIGSTOP)

    def stop(self, grace: float = 0) -> None:
        """Ends every rank, after so many seconds."""
        for delay, number in ((grace, signal.SIGTERM), (TERMINATION, signal.SIGKILL)):
            time.sleep(delay)
            for process in self.processes:
                process.send_signal(number)

    def wait(self, will_restart: Callable[[], bool] = bool) -> dict[str, Any]:
        """For a report: each rank's last status, and that of the first to fail, or zero.

        If every rank has been killed, the run goes on for as long as `will_restart`.
        """
        with self._changed:
            while len(self._statuses) < len(self._hosts) + sum(self._restarts) or (
                set(self._statuses) == {_KILLED} and will_restart()
            ):
                self._changed.wait(_POLL)
            while self._struck:
                self._struck.popitem()[1].close()
        status = next(
            filter(self._is_failure, self._statuses), 0 if 0 in self._statuses else _KILLED
        )
        lost_output = self._output.drain()
        statuses = [shell_status(process.returncode) for process in self.processes]
        return summary(status or lost_output, self._hosts, statuses, self._restarts)

    def _is_failure(self, status: int) -> bool:
        return status != 0 and not (self.keep_going and status == _KILLED)

    def _start(self, rank: int) -> subprocess.Popen[bytes]:
        job, rank_in_job = divmod(rank, self._fabric.options.ranks)
        environment = {**DEFAULTS, **os.environ, **self._fabric.environment(rank_in_job, job)}
        environment["WIRESUM_RESTARTS"] = str(self._restarts[rank])
        out, err = self._output.pipes(rank)
        with out.open("wb") as stdout, err.open("wb") as stderr:
            streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
            host = self._fabric.net[self._hosts[rank]]
            process: subprocess.Popen[bytes] = host.popen(self._command, env=environment, **streams)
        threading.Thread(target=self._await, args=(rank, process), daemon=True).start()
        return process

    def _hold_pipes(self, rank: int) -> None:
        """A pipe ends with its last writer, and the rank's next process needs it."""
        held = self._struck.setdefault(rank, contextlib.ExitStack())
        for pipe in self._output.pipes(rank):
            with contextlib.suppress(OSError):  # the rank has just ended, and its reader with it
                held.callback(os.close, os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))

    def _await(self, rank: int, process: subprocess.Popen[bytes]) -> None:
        status = shell_status(process.wait())
        with self._changed:
            is_first_failure = self._is_failure(status) and not self.any_failed()
            self._statuses.append(status)
            self._changed.notify_all()
            if is_first_failure or (status != 0 and self.keep_going):
                say(f"rank {rank} ended with status {status}")
        if is_first_failure and not self.keep_going:
            self.stop(GRACE)
