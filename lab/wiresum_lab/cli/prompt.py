"""The prompt of `wiresum up`: Mininet's, with commands of our own. Only `exit` ends it."""

import contextlib
import os
import re
import select
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mininet.cli import CLI
from mininet.log import output

from wiresum_topologies.units import InputError, require_one_of

from .. import LabError, python_module
from ..emulator.fabric import Fabric
from ..emulator.mininet_api import MininetApi, require_program
from ..emulator.node_shell import NodeShell
from ..emulator.service import Service
from ..emulator.workers import Workers
from ..terminal import say, single_keys
from . import ctl

_POLL = 0.05  # seconds
_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|(?:^|\s)#.*""")


def _arguments(line: str, usage: str, *counts: int) -> list[str]:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise InputError(f"{str(error).lower()} in {line}") from None
    if counts and len(words) not in counts:
        raise InputError(f"usage: {usage}")
    return words


@contextlib.contextmanager
def _noting_ctrl_c() -> Iterator[list[int]]:
    """Meanwhile the key raises nothing here, and adds to the list."""
    pressed: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, before)


class Prompt(CLI):  # type: ignore[misc]
    """Making one reads commands until `exit`. The docstrings of the commands are their help."""

    identchars = CLI.identchars + "-."
    helpStr = """\
h0 ping h1              runs a command in a node; a host's name stands for its address
run python worker.py    starts all ranks; with & at the end, in the background
fault loss:all:1%       strikes a fault, until `heal`
top                     shows the fabric live
shell h0                enters a host, for programs that need a whole terminal
"""

    def __init__(self, fabric: Fabric, service: Service) -> None:
        self._fabric, self._service = fabric, service
        self._jobs: list[tuple[Workers, threading.Thread]] = []
        self._sourcing: list[Path] = []
        MininetApi(fabric, service.faults)
        self._shells = {
            name: NodeShell(node, fabric.host_environment(name))
            for name, node in fabric.net.items()
        }
        sys.stdin.reconfigure(errors="replace")  # type: ignore[union-attr]
        super().__init__(fabric.net)

    def run(self) -> None:
        while True:
            try:
                for node in self.mn.values():  # Ctrl-C may have left one busy, as in `pingall`
                    with contextlib.suppress(LabError):
                        if node.waiting:
                            node.sendInt()
                            node.waitOutput()
                self.cmdloop()
                return
            except KeyboardInterrupt:
                output("\nInterrupt\n")

    def getLocals(self) -> Any:
        """For `py`. Python's own `exit` would close standard input, and so end the prompt."""
        self.locals.update(exit=sys.exit, quit=sys.exit)
        return super().getLocals()

    def precmd(self, line: str) -> str:
        line = _COMMENT.sub(r"\1", line.removeprefix("\ufeff")).strip()
        return f"sh {line[1:]}" if line.startswith("!") else line

    def onecmd(self, line: str) -> Any:
        try:
            return super().onecmd(line)
        except (InputError, LabError) as error:
            say(str(error))
        except SystemExit:
            say("only the command `exit` ends the fabric")
        except Exception as error:
            say(f"{type(error).__name__}: {error}")
        finally:
            sys.stdout.flush()
            self._service.routes.restore()
        return None

    def default(self, line: str) -> None:
        name, command, _ = self.parseline(line)
        if not line:
            raise InputError("usage: noecho NODE COMMAND")
        if name not in self.mn:
            raise InputError(f"{line.split()[0]!r} is no command and no node; try `help`")
        if not command:
            raise InputError(f"usage: {name} COMMAND, or `shell {name}`")
        hosts = {host: self._fabric.topology.address[host] for host in self._fabric.topology.hosts}
        command = " ".join(hosts.get(word, word) for word in command.split(" "))
        # Input that is no terminal holds the next commands, which this one must not read.
        self._shells[name].send(command, stdin="" if self.isatty() else os.devnull)
        with single_keys(echo=True) if self.isatty() else contextlib.nullcontext():
            self._follow(self.mn[name])

    def _follow(self, node: Any) -> None:
        poller = select.poll()
        for stream in (node.master, *[0] * self.isatty()):
            poller.register(stream, select.POLLIN)
        with _noting_ctrl_c() as pressed:
            while node.waiting:
                if pressed:
                    pressed.pop()
                    node.sendInt()
                if 0 in dict(poller.poll(1000 * _POLL)):
                    os.write(node.master, os.read(0, 1024) or b"\x03")  # empty after a hang-up
                output(node.monitor(0))

    def do_fault(self, line: str) -> None:
        """fault SPEC: strikes a fault, such as loss:all:1% or kill:spine0@2s..4s."""
        (spec,) = _arguments(line, "fault SPEC, such as loss:all:1%", 1)
        ctl.act(self._fabric.home, "fault", spec)

    def do_heal(self, line: str) -> None:
        """heal [SPEC]: lifts the faults that match, or all."""
        words = _arguments(line, "heal [SPEC]", 0, 1)
        ctl.act(self._fabric.home, "heal", words[0] if words else None)

    def do_ctl(self, line: str) -> None:
        """ctl TOPIC: asks the controller, as `wiresum ctl` does."""
        self._wiresum("ctl", line)

    def do_shell(self, line: str) -> None:
        """shell HOST [-- COMMAND]: enters a host, with a terminal of its own."""
        self._wiresum("shell", line)

    def do_top(self, line: str) -> None:
        """top: shows links, slots, jobs and events, live, until you press q."""
        self._wiresum("top", line)

    def do_sh(self, line: str) -> None:
        """sh COMMAND: runs a shell command beside the switches."""
        if not line:
            raise InputError("usage: sh COMMAND")
        self._call(["sh", "-c", line])

    def _wiresum(self, command: str, line: str) -> None:
        self._call(python_module("__main__", command, *_arguments(line, command)))

    def _call(self, command: list[str]) -> None:
        with _noting_ctrl_c():
            subprocess.call(command, stdin=None if self.isatty() else subprocess.DEVNULL)

    def do_run(self, line: str) -> None:
        """run COMMAND [&]: runs a shell command once for each rank. Ctrl-C or `stop` ends it."""
        command = line.removeprefix("--").removesuffix("&").strip()
        if not command:
            raise InputError("usage: run COMMAND [&], such as run python worker.py")
        # Each job meets at a port of its own. Job 0 is whatever is started host by host.
        own = self._fabric.environment(0, job=len(self._jobs) + 1)
        settings = map("=".join, own.items() - self._fabric.environment(0).items())
        faults = self._service.faults
        faults.lift(faults.kills_of(*self._fabric.options.workers))  # they struck earlier ranks
        with _noting_ctrl_c() as pressed:
            workers = Workers(self._fabric, ["env", *settings, "bash", "-c", command])
            waiter = threading.Thread(target=workers.wait, daemon=True)
            self._jobs.append((workers, waiter))
            waiter.start()
            while not (line.endswith("&") or pressed) and waiter.is_alive():
                waiter.join(_POLL)
            if pressed:
                self._stop(workers, waiter)

    def do_wait(self, line: str) -> None:
        """wait: waits for the ranks that `run` has started in the background."""
        _arguments(line, "wait", 0)
        with _noting_ctrl_c() as pressed:
            for _, waiter in self._jobs:
                while waiter.is_alive() and not pressed:
                    waiter.join(_POLL)

    def do_stop(self, line: str) -> None:
        """stop: kills the ranks that `run` has started in the background."""
        _arguments(line, "stop; for a switch, `switch NAME stop`", 0)
        if not (running := [job for job in self._jobs if job[1].is_alive()]):
            raise LabError("no ranks of `run` are running")
        for job in running:
            self._stop(*job)

    def _stop(self, workers: Workers, waiter: threading.Thread) -> None:
        with _noting_ctrl_c():
            for host in self._fabric.options.workers:
                workers.signal_host(host, signal.SIGKILL)
            waiter.join()

    def do_link(self, line: str) -> None:
        """link NODE NODE down|up: strikes or heals a `down` fault between the two."""
        self.mn.configLinkStatus(*_arguments(line, "link NODE NODE down|up", 3))

    def do_switch(self, line: str) -> None:
        """switch NAME stop|start: kills the switch, or starts it again."""
        name, action = _arguments(line, "switch NAME stop|start", 2)
        require_one_of(self._fabric.topology.switches, name)
        require_one_of(("stop", "start"), action)
        getattr(self.mn[name], action)()

    def do_dpctl(self, line: str) -> None:
        """dpctl: is for OpenFlow. These switches answer to `ctl`."""
        self.mn.switches[0].dpctl()

    def do_pingallfull(self, line: str) -> None:
        """pingallfull [SECONDS]: pings between all hosts, and gives the times."""
        self.mn.pingFull(timeout=line)

    def do_pingpair(self, line: str) -> None:
        """pingpair [HOST HOST]: pings between two hosts, by default the first."""
        self.mn.ping(self._pair(line, "pingpair"))

    def do_pingpairfull(self, line: str) -> None:
        """pingpairfull [HOST HOST]: the same as pingpair, with the times."""
        self.mn.pingFull(self._pair(line, "pingpairfull"))

    def _pair(self, line: str, command: str) -> list[Any]:
        hosts = self._fabric.topology.hosts
        if len(names := _arguments(line, f"{command} [HOST HOST]", 0, 2) or hosts[:2]) < 2:
            raise InputError(f"{command} needs two hosts, and this fabric has one")
        for name in names:
            require_one_of(hosts, name)
        return [self.mn[name] for name in names]

    def do_source(self, line: str) -> Any:
        """source FILE: reads commands from a file."""
        (name,) = _arguments(line, "source FILE", 1)
        if not (path := Path(name).expanduser().resolve()).is_file():
            raise InputError(f"source: there is no file {name!r}")
        if path in self._sourcing:
            raise InputError(f"source: {name} reads itself")
        try:
            lines = path.read_text("utf-8").splitlines()
        except UnicodeDecodeError:
            raise InputError(f"source: {name} is not text in UTF-8") from None
        self._sourcing.append(path)
        try:
            return any(self.onecmd(self.precmd(each)) for each in lines)
        finally:
            self._sourcing.pop()

    def do_xterm(self, line: str, term: str = "xterm") -> None:
        """xterm NODE...: opens a window for each node."""
        self._require_display(line.split())
        require_program("gnome-terminal" if term == "gterm" else term)
        super().do_xterm(line, term)

    def do_x(self, line: str) -> None:
        """x NODE COMMAND: starts a program of the X Window System in a node."""
        if len(line.split()) < 2:
            raise InputError("usage: x NODE COMMAND")
        self._require_display(line.split()[:1])
        super().do_x(line)

    def _require_display(self, nodes: list[str]) -> None:
        for node in nodes:
            require_one_of(list(self.mn), node)
        # One that is reached over TCP, as ssh's is, lies outside the fabric's network.
        if not os.environ.get("DISPLAY", "").startswith((":", "unix:")):
            raise LabError(
                "there is no local display; use `wiresum shell HOST` in another terminal"
            )
