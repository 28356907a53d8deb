"""Runs one command for each rank, in the rank's host."""

import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from typing import Any

from ..terminal import say
from .fabric import Fabric
from .output import LineHandler, Output

# Once a rank has failed, the seconds that the others have to notice and say so, and then to obey.
GRACE, TERMINATION = 10.0, 2.0

# As under torchrun: a thread pool for each rank would only fight over the cores.
DEFAULTS = {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}


def shell_status(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


def summary(status: int, hosts: Sequence[str], statuses: Sequence[int]) -> dict[str, Any]:
    ranks = [
        {"rank": rank, "host": host, "status": statuses[rank]} for rank, host in enumerate(hosts)
    ]
    return {"status": status, "ranks": ranks}


class Workers:
    def __init__(
        self,
        fabric: Fabric,
        command: Sequence[str],
        on_output: LineHandler | None = None,
        jobs: int = 1,
    ) -> None:
        """With several jobs, each runs the command on every host, and ranks are numbered on."""
        self._hosts = fabric.options.rank_hosts * jobs
        self._ended: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._output = Output(fabric.home.path, len(self._hosts), on_output)
        self.processes: list[subprocess.Popen[bytes]] = []
        for rank, host in enumerate(self._hosts):
            job, rank_in_job = divmod(rank, fabric.options.ranks)
            environment = {**DEFAULTS, **os.environ, **fabric.environment(rank_in_job, job)}
            out, err = self._output.pipes(rank)
            with out.open("wb") as stdout, err.open("wb") as stderr:
                streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
                process = fabric.net[host].popen(list(command), env=environment, **streams)
            self.processes.append(process)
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
            if (ended := shell_status(self.processes[rank].returncode)) != 0 and status == 0:
                status = ended
                say(f"rank {rank} ended with status {status}")
                threading.Thread(target=self._stop_the_rest, daemon=True).start()
        lost_output = self._output.drain()
        statuses = [shell_status(process.returncode) for process in self.processes]
        return summary(status or lost_output, self._hosts, statuses)

    def _await(self, rank: int) -> None:
        self.processes[rank].wait()
        self._ended.put(rank)

    def _stop_the_rest(self) -> None:
        for delay, number in ((GRACE, signal.SIGTERM), (TERMINATION, signal.SIGKILL)):
            time.sleep(delay)
            for process in self.processes:
                process.send_signal(number)
