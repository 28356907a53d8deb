"""The UDP socket by which a rank sums in the switches or at reducers."""

import builtins
import contextlib
import os
import re
import socket
import time
from collections.abc import Sequence

from .._planning.placement import Job
from .._sizes import WORD_BYTES
from .descriptors import socket_buffer

_IP_MTU, _SO_NO_CHECK = 14, 11  # Linux's, which the socket module does not name


class NoNetworkError(Exception):
    """Why this communicator cannot sum in the network. Every rank raises it, or none."""


def open_datagrams() -> socket.socket:
    datagrams = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    datagrams.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, socket_buffer())
    return datagrams


def fit_to_jobs(datagrams: socket.socket, jobs: Sequence[Job]) -> None:
    queued = max(job.flow.most_queued * job.words * WORD_BYTES for job in jobs)
    datagrams.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, min(socket_buffer(), queued))
    # Blocks have a check of their own, but the kernel makes no batch without UDP's.
    datagrams.setsockopt(
        socket.SOL_SOCKET, _SO_NO_CHECK, all(job.flow.batch_datagrams == 1 for job in jobs)
    )


def mtu_of(connected: socket.socket) -> int:
    return connected.getsockopt(socket.IPPROTO_IP, _IP_MTU)


def has_offloads() -> bool:
    """Before Linux 6.2, a switch on the same machine could not read a batch of datagrams."""
    return [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]] >= [6, 2]


def next_datagram(datagrams: socket.socket, size: int, job: int, seconds: float) -> bytes | None:
    """The next one of this size that has the job's id. A stranger's must not use up a try."""
    until = time.monotonic() + seconds
    with contextlib.suppress(builtins.TimeoutError):
        while (left := until - time.monotonic()) > 0:
            datagrams.settimeout(left)
            if len(datagram := datagrams.recv(size + 1)) == size and job.to_bytes(8) in datagram:
                return datagram
    return None
