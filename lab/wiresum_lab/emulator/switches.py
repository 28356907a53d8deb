"""Starts a switch of either target. From then on, both speak only P4Runtime."""

import functools
import subprocess
import sys
from collections.abc import Mapping

from wiresum._bootstrap.hello import socket_buffer
from wiresum_controller.program import CPU_PORT

from .. import LabError
from ..model.options import BMV2
from .registry import Home

THRIFT_FLAG = "--thrift-port"
_NANOMSG_FLAG = "--notifications-addr"


@functools.cache
def ask_bmv2(flag: str) -> str:
    """What it prints. Its help lists only the flags that its build accepts."""
    done = subprocess.run([BMV2, flag], capture_output=True, text=True, check=False)
    if not done.stdout:
        reason = done.stderr.strip() or f"status {done.returncode}"
        raise LabError(f"{BMV2} does not start ({reason}); mend it, or use --switch embedded")
    return done.stdout.strip()


def _own_addresses(name: str, home: Home) -> list[str]:
    """By default every BMv2 binds one TCP port and one path in /tmp, and the second ends."""
    flags = {
        THRIFT_FLAG: "0",  # the kernel picks a free port, in the fabric's own namespace
        _NANOMSG_FLAG: f"ipc://{home.path / name}.nn",
    }
    return [f"{flag}={value}" for flag, value in flags.items() if flag in ask_bmv2("--help")]


def start_switch(
    target: str, name: str, interfaces: Mapping[int, str], home: Home
) -> subprocess.Popen[bytes]:
    ports = [
        part for port, interface in interfaces.items() for part in ("-i", f"{port}@{interface}")
    ]
    service = ["--grpc-server-addr", home.endpoint(name), "--cpu-port", str(CPU_PORT)]
    if target == "bmv2":
        command = [BMV2, *ports, *_own_addresses(name, home), "--no-p4", "--", *service]
    else:
        buffer = ["--send-buffer", str(socket_buffer())]
        command = [sys.executable, "-P", "-m", "wiresum_softswitch", *ports, *service, *buffer]
    with home.log(name).open("ab") as log:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
