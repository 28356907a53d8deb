"""The programs that run in a fabric's hosts, however they were started, as /proc shows them."""

import contextlib
import os
import shlex
import signal
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .fabric import Fabric
from .network import OWN_MARK


class Program(NamedTuple):
    pid: int
    host: str
    command: list[str]
    environment: dict[str, str]
    paused: bool


def _words(path: Path) -> list[str]:
    return path.read_text(errors="replace").split("\0")[:-1]


def _network_of(pid: int) -> int:
    return Path(f"/proc/{pid}/ns/net").stat().st_ino


def programs(fabric: Fabric) -> Iterator[Program]:
    """The oldest first. Mininet's shells and the fabric's own commands are left out."""
    hosts = {_network_of(fabric.net[host].pid): host for host in fabric.topology.hosts}
    for pid in sorted(int(entry.name) for entry in Path("/proc").glob("[0-9]*")):
        with contextlib.suppress(OSError):  # it has ended meanwhile
            if (host := hosts.get(_network_of(pid))) is None:
                continue
            folder = Path(f"/proc/{pid}")
            command = _words(folder / "cmdline")
            environment = dict(word.partition("=")[::2] for word in _words(folder / "environ"))
            if command and command[-1] != f"mininet:{host}" and OWN_MARK not in environment:
                state = (folder / "stat").read_bytes().rpartition(b")")[2].split()[0]
                yield Program(pid, host, command, environment, state == b"T")


def signal_programs(fabric: Fabric, host: str, number: signal.Signals) -> None:
    for program in programs(fabric):
        if program.host == host:
            with contextlib.suppress(ProcessLookupError):
                os.kill(program.pid, number)


def jobs(fabric: Fabric) -> list[dict[str, Any]]:
    """A job is the programs that have a rank, and the same port for their rendezvous."""
    found: dict[str, dict[str, Program]] = defaultdict(dict)
    for program in programs(fabric):
        variables = program.environment
        is_shell = program.command == [variables.get("SHELL", "bash")]  # as `wiresum shell` starts
        if "RANK" in variables and "MASTER_PORT" in variables and not is_shell:
            found[variables["MASTER_PORT"]].setdefault(variables["RANK"], program)
    rows = []
    for port, ranks in found.items():
        first = next(iter(ranks.values()))
        rows.append(
            {
                "port": port,
                "ranks": f"{len(ranks)} of {first.environment.get('WORLD_SIZE', '?')}",
                "paused": sorted({each.host for each in ranks.values() if each.paused}),
                "command": shlex.join([Path(first.command[0]).name, *first.command[1:]]),
            }
        )
    return rows
