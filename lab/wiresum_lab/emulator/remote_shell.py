"""Runs a command in a host for someone outside the fabric.

The fabric's own process starts it, with the caller's standard streams. So the caller needs no right
to enter namespaces, and the command ends with the fabric. A terminal can control only one session,
so a caller at a terminal lends a pseudo-terminal, and copies between the two.
"""

import contextlib
import os
import select
import signal
import subprocess
import termios
import threading
import tty
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from wiresum_topologies.units import require_one_of

from ..terminal import in_foreground
from . import registry, sandbox
from .registry import Home

if TYPE_CHECKING:  # the caller's side starts sooner without it
    from .fabric import Fabric

_PASSED_ON = signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP
_LINGER = 1.0  # seconds, for which the command's own children may go on writing


def run_in(home: Home, node: str, command: Sequence[str]) -> int:
    """The caller's side. Without a command it is the user's shell. Returns the status."""
    home.call("require_node", node=node)
    environment = {**os.environ, "PATH": sandbox.search_path()}
    if not command:  # under the host's name, for its prompt to show
        command = [*sandbox.NAMED, node, 'exec env --default-signal "${SHELL:-bash}"']
    signals, noted = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(noted)
    for number in _PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda *_: None)
    with contextlib.ExitStack() as stack:
        streams = [0, 1, 2]
        if os.isatty(1) and in_foreground():
            terminal = stack.enter_context(_pseudo_terminal())
            streams = [terminal if os.isatty(stream) else stream for stream in streams]
            command = ["setsid", "--ctty", *command]
        else:
            command = ["setsid", *command]
        arguments = {"node": node, "command": command, "environment": environment}
        return int(home.call("run", [*streams, signals], folder=str(Path.cwd()), **arguments))


@contextlib.contextmanager
def _pseudo_terminal() -> Iterator[int]:
    master, slave = os.openpty()
    settings = termios.tcgetattr(0)
    termios.tcsetattr(slave, termios.TCSANOW, settings)

    def resize(*_: object) -> None:
        termios.tcsetwinsize(master, termios.tcgetwinsize(0))

    resize()
    signal.signal(signal.SIGWINCH, resize)
    output = threading.Thread(target=_copy, args=[master, 1], daemon=True)
    tty.setraw(0, termios.TCSANOW)
    try:
        threading.Thread(target=_copy, args=[0, master], daemon=True).start()
        output.start()
        yield slave
    finally:
        os.close(slave)
        output.join(_LINGER)
        with contextlib.suppress(termios.error):  # the terminal has hung up
            termios.tcsetattr(0, termios.TCSADRAIN, settings)


def _copy(source: int, target: int) -> None:
    with contextlib.suppress(OSError):  # a pseudo-terminal ends with an error
        while data := os.read(source, 1 << 16):
            while data:
                data = data[os.write(target, data) :]


def require_node(fabric: "Fabric", node: str) -> None:
    require_one_of((*fabric.topology.hosts, *fabric.topology.switches), node)


def run_for_caller(
    fabric: "Fabric",
    *descriptors: int,
    node: str,
    command: list[str],
    environment: Mapping[str, str],
    folder: str,
) -> int:
    """The fabric's side. After the three streams comes a pipe, with a byte for each signal."""
    stdin, stdout, stderr, signals = descriptors
    own = {name: os.environ[name] for name in (registry.ROOT_VARIABLE, registry.NAME_VARIABLE)}
    entering = ["mnexec", "-a", str(fabric.net[node].pid), "env", "--default-signal"]
    process = subprocess.Popen(
        [*entering, *command],
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        cwd=folder,
        env={**environment, **own, **fabric.host_environment(node)},
    )
    poller = select.poll()
    poller.register(signals, select.POLLIN)
    while process.poll() is None:
        if not poller.poll(50):
            continue
        # At the pipe's end the caller has been killed, and its command goes the same way.
        for number in os.read(signals, 64) or [signal.SIGKILL]:
            try:
                os.killpg(process.pid, number)
            except ProcessLookupError:  # too young to have a group of its own
                process.send_signal(number)
    return process.returncode if process.returncode >= 0 else 128 - process.returncode
