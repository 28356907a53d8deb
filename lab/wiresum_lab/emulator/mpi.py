"""Runs one command for each rank through Open MPI's mpirun.

mpirun runs in the first rank's host, and enters the others with a script in place of ssh. Another
script stands around each rank, since mpirun tells neither its process nor its status.
"""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wiresum_topologies.units import InputError

from ..files import write_file
from ..terminal import say
from . import sandbox
from .fabric import Fabric
from .output import LineHandler, Output
from .workers import DEFAULTS, GRACE, TERMINATION, shell_status, summary

REMEDY = "sudo apt-get install --no-install-recommends openmpi-bin"

_POLL = 0.05  # seconds

# The trap lets it outlive the rank, and note the status, when mpirun ends them both.
_RANK = """\
rank={folder}/$OMPI_COMM_WORLD_RANK
exec >"$rank.out" 2>"$rank.err"
. "$rank.env"
trap : TERM
echo $$ 1<>"$rank.pid"
(cd {directory} && exec {command})
status=$?
echo $status 1<>"$rank.status"
exit $status
"""


class Mpirun(NamedTuple):
    path: str
    version: str

    @property
    def has_prrte(self) -> bool:
        """From 5 on, PRRTE starts the ranks, and much has another name."""
        return int(self.version.partition(".")[0]) >= 5


def find_mpirun() -> Mpirun | None:
    """The first on PATH if that is Open MPI's, or else Debian's, which has a name of its own."""
    for name in ("mpirun", "mpirun.openmpi"):
        if path := shutil.which(name, path=sandbox.search_path()):
            said = subprocess.run([path, "--version"], capture_output=True, check=False).stdout
            if match := re.search(rb"\((?:Open MPI|OpenRTE)\) (\d+\.\S+)", said):
                return Mpirun(path, match[1].decode())
    return None


def require_mpirun() -> Mpirun:
    if (mpirun := find_mpirun()) is None:
        raise InputError(f"Open MPI's mpirun is not on PATH; run `{REMEDY}`")
    return mpirun


def _launcher_flags(mpirun: Mpirun) -> Iterator[str]:
    flag, ssh = ("--prtemca", "ssh") if mpirun.has_prrte else ("--mca", "rsh")
    parameters = {
        "plm": ssh,
        f"plm_{ssh}_agent": "sh enter",
        f"plm_{ssh}_no_tree_spawn": "1",
        "ras": "^slurm,gridengine",  # whose hosts are not the fabric's
        "regx": "naive",  # the default of version 4 refuses a host whose name has an underscore
    }
    for name, value in parameters.items():
        yield from (flag, name, value)
    # A rank can only yield to those of its own session, so the daemons must not start new ones.
    yield "--leave-session-attached"


def _library_variables(mpirun: Mpirun, folder: Path, shared_memory: bool) -> dict[str, str]:
    """Not flags, since PRRTE would take some of those for its own."""
    memory = "sm" if mpirun.has_prrte else "vader"
    parameters = {
        "pml": "ob1",
        "btl": f"tcp,self,{memory}" if shared_memory else "tcp,self",
        f"btl_{memory}_backing_directory": str(folder),
        "mpi_yield_when_idle": "1",
        "reachable": "weighted",  # by the routes, 5 finds no way between two NICs of one host
    }
    return {f"OMPI_MCA_{name}": value for name, value in parameters.items()}


class MpiWorkers:
    def __init__(
        self,
        fabric: Fabric,
        command: Sequence[str],
        on_output: LineHandler | None = None,
        shared_memory: bool = False,
    ) -> None:
        """Returns once the ranks have started. `shared_memory` is for ranks on the same host."""
        self._fabric, self._hosts = fabric, fabric.options.rank_hosts
        self._folder = fabric.home.path / "mpi"
        self._folder.mkdir()
        self._output = Output(self._folder, len(self._hosts), on_output)
        self._write_scripts(command)
        found = require_mpirun()
        for rank in range(len(self._hosts)):
            self._prepare(rank, _library_variables(found, self._folder, shared_memory))
        self._mpirun = self._start(found)
        while None in self._notes("pid") and self._mpirun.poll() is None:
            time.sleep(_POLL)

    def signal_host(self, host: str, number: signal.Signals) -> None:
        """To the host's workers, and to whatever they have started."""
        ranks = zip(self._hosts, self._notes("pid"), self._notes("status"), strict=True)
        for its_host, pid, status in ranks:
            if its_host == host and pid is not None and status is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(pid, number)

    def wait(self) -> dict[str, Any]:
        """For a report: each rank's status, and mpirun's, which is that of the first to fail."""
        while self._mpirun.poll() is None and not self._is_decided():
            time.sleep(_POLL)
        decided = next(filter(None, self._notes("status")), 0)
        try:
            status = shell_status(self._mpirun.wait(GRACE + TERMINATION))
        except subprocess.TimeoutExpired:  # it waits for a host that a fault has cut off
            self._mpirun.kill()
            status = decided
        lost_output = self._output.drain()
        if status != 0:
            say(f"mpirun ended with status {status}")
        killed = shell_status(-signal.SIGKILL)
        statuses = [killed if noted is None else noted for noted in self._notes("status")]
        return summary(status or lost_output, self._hosts, statuses)

    def _is_decided(self) -> bool:
        statuses = self._notes("status")
        return any(statuses) or None not in statuses

    def _notes(self, kind: str) -> list[int | None]:
        """What each rank's script has written so far."""
        paths = (self._folder / f"{rank}.{kind}" for rank in range(len(self._hosts)))
        texts = (path.read_text().strip() for path in paths)
        return [int(text) if text else None for text in texts]

    def _write(self, name: str, text: str) -> None:
        write_file(self._folder / name, os.fsencode(text))

    def _write_scripts(self, command: Sequence[str]) -> None:
        """The command is in a script too, or mpirun would read a colon in it as its own."""
        options, net = self._fabric.options, self._fabric.net
        slots = (f"{host} slots={options.ranks_per_host}\n" for host in options.workers)
        self._write("hosts", "".join(slots))
        cases = "".join(f"{host}) pid={net[host].pid};; " for host in options.workers)
        named = shlex.join(sandbox.NAMED)  # Open MPI tells hosts apart by name
        self._write("enter", f'case $1 in {cases}esac\nexec mnexec -a "$pid" {named} "$@"\n')
        script = _RANK.format(
            folder=shlex.quote(str(self._folder)),
            directory=shlex.quote(str(Path.cwd())),
            command=shlex.join(command),
        )
        self._write("rank", script)

    def _prepare(self, rank: int, library: dict[str, str]) -> None:
        # mpirun changes PATH, and is given a TMPDIR that goes with the fabric.
        own = {"PATH": os.environ["PATH"], "TMPDIR": os.environ.get("TMPDIR", "/tmp")}
        own |= self._fabric.environment(rank) | library
        own["OMPI_MCA_btl_tcp_if_include"] = own["WIRESUM_SOCKET_IFNAME"]
        self._write(f"{rank}.env", shlex.join(["export", *map("=".join, own.items())]))
        for note in ("pid", "status"):  # the script writes over these, so a full disk loses neither
            self._write(f"{rank}.{note}", " " * 16)

    def _start(self, found: Mpirun) -> subprocess.Popen[bytes]:
        mpirun = [found.path, "--allow-run-as-root", "--stdin", "none", "--hostfile", "hosts"]
        mpirun += ["-n", str(len(self._hosts)), "--map-by", "slot", "--bind-to", "none"]
        mpirun += _launcher_flags(found)
        return subprocess.Popen(
            ["sh", "enter", self._hosts[0], shlex.join(["exec", *mpirun, "sh", "rank"])],
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            cwd=self._folder,
            env={**DEFAULTS, **os.environ, "TMPDIR": str(self._folder)},
            start_new_session=True,
        )
