"""What torchrun, mpirun and srun tell a rank through its environment."""

import contextlib
import os
import re
import socket
import struct
import zlib
from typing import NamedTuple

from .._errors import BadValueError
from .._sizes import MAX_HOSTS


class _Variables(NamedTuple):
    rank: str
    size: str
    local_rank: str
    local_size: str


_TORCHRUN = _Variables("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_OPEN_MPI = _Variables(*(f"OMPI_COMM_WORLD_{name}" for name in map(str.upper, _Variables._fields)))
_MPICH = _Variables("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS")
_SLURM = _Variables("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE")

# One launcher may start another, whose ranks then inherit its variables. The inner ones are first.
_LAUNCHERS = _TORCHRUN, _OPEN_MPI, _MPICH, _SLURM

# These lie below the ports that Linux hands out by itself, and below torchrun's 29500.
_DEFAULT_PORTS = range(20_000, 29_000)


class Launch:
    """This process's place in its job."""

    def __init__(self) -> None:
        self._names = next((names for names in _LAUNCHERS if os.environ.get(names.rank)), _TORCHRUN)
        self.size = _number(self._names.size, range(1, MAX_HOSTS + 1))
        self.rank = _number(self._names.rank, range(self.size))
        if os.environ.get("WORLD_SIZE") and _number("WORLD_SIZE", range(1 << 31)) != self.size:
            raise BadValueError(
                f"WORLD_SIZE={os.environ['WORLD_SIZE']} disagrees with "
                f"{self._names.size}={self.size}; set RANK too, or unset WORLD_SIZE"
            )
        # A script under srun may have copied Slurm's numbers into another launcher's variables.
        in_slurm = os.environ.get(_SLURM.rank), os.environ.get(_SLURM.size)
        self._is_srun = in_slurm == (str(self.rank), str(self.size))

    @property
    def is_on_one_host(self) -> bool:
        """False also where the launcher does not say."""
        return os.environ.get(self._names.local_size) == str(self.size)

    def master_name(self) -> str:
        if name := os.environ.get("MASTER_ADDR"):
            return name
        if self.is_on_one_host:
            return "127.0.0.1"
        nodes = os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_JOB_NODELIST")
        if self._is_srun and nodes:
            return _first_node(nodes)
        raise self._unset("MASTER_ADDR", "the host of rank 0")

    def master_port(self) -> tuple[int, str]:
        """With a default port comes the name that it is derived from, since two may give one."""
        if os.environ.get("MASTER_PORT"):
            return given_master_port(), ""
        if not (name := self._job_name()):
            raise self._unset("MASTER_PORT", "a port that is free on the host of rank 0")
        return _DEFAULT_PORTS[zlib.crc32(os.fsencode(name)) % len(_DEFAULT_PORTS)], name

    def _job_name(self) -> str | None:
        """The same on every rank, and another in each job that runs at the same time."""
        if self._names is _OPEN_MPI:
            return os.environ.get("PMIX_NAMESPACE")
        if self._names is _MPICH and self.is_on_one_host:
            return _process_behind(os.environ.get("PMI_FD", ""))
        if self._is_srun and (job := os.environ.get("SLURM_JOB_ID")):
            return f"{job}.{os.environ.get('SLURM_STEP_ID', '')}"
        return None

    def _unset(self, name: str, meaning: str) -> BadValueError:
        how = {_OPEN_MPI: f" (`mpirun -x {name}=...`)", _MPICH: f" (`mpirun -genv {name} ...`)"}
        return BadValueError(
            f"{name} is not set. Set it on every rank{how.get(self._names, '')} to {meaning}"
        )


def given_master_port() -> int:
    return _number("MASTER_PORT", range(1, 1 << 16))


def tenant() -> int:
    """The job's number, where a baseline gives each job slots or a tree of its own."""
    return _number("WIRESUM_TENANT", range(1 << 16)) if os.environ.get("WIRESUM_TENANT") else 0


def local_rank() -> int:
    """This rank's number on its host, or 0 where no launcher has said."""
    texts = (os.environ.get(names.local_rank, "") for names in _LAUNCHERS)
    return next((int(text) for text in texts if text.isdecimal()), 0)


def _number(name: str, valid: range) -> int:
    if not (text := os.environ.get(name)):
        raise BadValueError(
            f"{name} is not set. Start workers with `wiresum run`, torchrun, mpirun or srun, "
            "or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT"
        )
    if not text.strip().isdecimal() or len(text) > 20 or int(text) not in valid:
        raise BadValueError(f"{name}={text} must be a number from {valid[0]} to {valid[-1]}")
    return int(text)


def _first_node(nodes: str) -> str:
    """Of a list such as `rack[2-3]n[07,09-12],login`, which starts with rack2n07."""
    return re.sub(r"\[(\d+)[^]]*]", r"\1", nodes).split(",")[0]


def _process_behind(descriptor: str) -> str | None:
    """MPICH names no job, but one process of its own holds a socket to each rank of a host."""
    with (
        contextlib.suppress(OSError, ValueError, OverflowError),
        socket.fromfd(int(descriptor), socket.AF_UNIX, socket.SOCK_STREAM) as link,
    ):
        (process,) = struct.unpack("i", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))
        return f"process {process}" if process else None
    return None
