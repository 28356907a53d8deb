"""The fabrics that this user has running. Each has an owner-only folder for its sockets."""

import contextlib
import fcntl
import os
import secrets
import shutil
import stat
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wiresum_controller.questions import SOCKET

from .. import LabError
from . import rpc

NAME_VARIABLE = "WIRESUM_FABRIC"

# Inside a fabric everyone is user 0, so the folder's name is handed down.
ROOT_VARIABLE = "WIRESUM_RUNTIME_DIR"


@dataclass(frozen=True)
class Home:
    """A fabric's folder. The command that started the fabric holds its lock until it ends."""

    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def bridge_mark(self) -> Path:
        """It exists where a kernel bridge stands in for the switches and their controller."""
        return self.path / "bridge"

    @property
    def control_socket(self) -> Path:
        return self.path / SOCKET

    @property
    def real_mark(self) -> Path:
        """It exists where a controller drives switches that the lab has not started."""
        return self.path / "real"

    @property
    def fabric_socket(self) -> Path:
        return self.path / "fabric.sock"

    def call(self, name: str, descriptors: Sequence[int] = (), **arguments: object) -> Any:
        """One of the procedures in service.py. It waits for a fabric that is still starting."""
        while not self.fabric_socket.exists() and not self.is_abandoned():
            if self.real_mark.exists():
                raise LabError(f"{self.name} is a controller of real switches, and not emulated")
            time.sleep(0.05)
        return rpc.call(self.fabric_socket, name, descriptors, **arguments)

    def switch_socket(self, switch: str) -> Path:
        return self.path / f"{switch}.p4rt"

    def endpoint(self, switch: str) -> str:
        return f"unix:{self.switch_socket(switch)}"

    def start(self, name: str, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        """A process that writes to its log here, and that Ctrl-C does not reach."""
        with self.log(name).open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **options}
            return subprocess.Popen(command, start_new_session=True, **options)

    def log(self, process: str) -> Path:
        return self.path / f"{process}.log"

    def is_abandoned(self, wait: bool = False) -> bool:
        try:
            with (self.path / "lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        except FileNotFoundError:
            pass
        return True

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


@contextlib.contextmanager
def _locked_root() -> Iterator[Path]:
    # Not TMPDIR: every terminal must find it, and a socket's path can have only 107 bytes.
    root = Path(os.environ.get(ROOT_VARIABLE) or f"/tmp/wiresum-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise LabError(
            f"{root} must be a folder that only you can open; "
            f"remove it, or set {ROOT_VARIABLE} to another"
        )
    with (root / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield root


def running() -> list[Home]:
    """Also clears away what a killed fabric has left."""
    with _locked_root() as root:
        homes = [Home(path) for path in sorted(root.glob("fabric-*"))]
        abandoned = [home for home in homes if home.is_abandoned()]
        for home in abandoned:
            home.remove()
    return [home for home in homes if home not in abandoned]


@contextlib.contextmanager
def new_home() -> Iterator[Home]:
    running()
    with contextlib.ExitStack() as stack:
        with _locked_root() as root:
            home = Home(root / f"fabric-{secrets.token_hex(3)}")
            home.path.mkdir(mode=0o700)
            fcntl.flock(stack.enter_context((home.path / "lock").open("w")), fcntl.LOCK_EX)
        stack.callback(home.remove)
        yield home


def find(name: str | None) -> Home:
    homes = {home.name: home for home in running()}
    name = name or os.environ.get(NAME_VARIABLE)
    if not homes:
        raise LabError("no fabric is running; start one with `wiresum up`, `run` or `controller`")
    if name in homes:
        return homes[name]
    if not name and len(homes) == 1:
        return next(iter(homes.values()))
    problem = f"no fabric is called {name!r}" if name else "several fabrics are running"
    raise LabError(f"{problem}; pick one of {', '.join(homes)} with --fabric or {NAME_VARIABLE}")
