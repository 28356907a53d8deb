"""Starts a switch of either target. From then on, both speak only P4Runtime."""

import ctypes
import os
import socket
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from wiresum._hello import socket_buffer
from wiresum_controller.program import CPU_PORT

from .options import BMV2
from .registry import Home

_PIDFD_GETFD = 438  # the system call's number, on every architecture


def start_switch(
    target: str, name: str, interfaces: Mapping[int, str], home: Home
) -> subprocess.Popen[bytes]:
    ports = [
        part for port, interface in interfaces.items() for part in ("-i", f"{port}@{interface}")
    ]
    service = ["--grpc-server-addr", home.endpoint(name), "--cpu-port", str(CPU_PORT)]
    if target == "bmv2":
        command = [BMV2, *ports, "--no-p4", "--", *service]
    else:
        buffer = ["--send-buffer", str(socket_buffer())]
        command = [sys.executable, "-P", "-m", "wiresum_softswitch", *ports, *service, *buffer]
    with home.log(name).open("ab") as log:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )


def unblock_ports(process: subprocess.Popen[bytes]) -> bool:
    """Makes BMv2's packet sockets large and non-blocking. Returns whether the kernel allowed it.

    BMv2 sends on all its ports from one thread, and has no option for its sockets. As it leaves
    them, a queue of some twenty jumbo frames on one port stalls every other port.
    """
    libc = ctypes.CDLL(None)
    try:
        handle = os.pidfd_open(process.pid)
    except OSError:
        return False
    try:
        for entry in Path(f"/proc/{process.pid}/fd").iterdir():
            if not entry.is_socket():
                continue
            descriptor = libc.syscall(_PIDFD_GETFD, handle, int(entry.name), 0)
            if descriptor < 0:
                return False
            with socket.socket(fileno=descriptor) as borrowed:
                if borrowed.family == socket.AF_PACKET:
                    borrowed.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, socket_buffer())
                    borrowed.setblocking(False)
    except OSError:  # a fault has killed it meanwhile
        return False
    finally:
        os.close(handle)
    return True
