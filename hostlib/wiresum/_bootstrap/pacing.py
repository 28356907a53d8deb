"""Keeps TCP from pacing on links that are faster than the hosts.

Where the system's congestion control is BBR, TCP sets a timer for each burst. That is a small cost
on a slow or a long path, but on a fast one the timers take much of the processors' time. A socket
that has paced once goes on pacing under any other congestion control. So a connection starts
without BBR, and gets it back unless its links turn out to be that fast.
"""

import contextlib
import socket

_OPTION = socket.IPPROTO_TCP, socket.TCP_CONGESTION
_LONGEST_NAME = 16

# The system may allow only the second, which every kernel has.
_UNPACED = b"cubic", b"reno"


def _congestion_control(connection: socket.socket) -> bytes:
    return connection.getsockopt(*_OPTION, _LONGEST_NAME).rstrip(b"\0")


def start_unpaced(connection: socket.socket) -> None:
    """Before it connects or listens."""
    for name in _UNPACED:
        with contextlib.suppress(OSError):  # a sandbox may not even have the option
            if _congestion_control(connection).startswith(b"bbr"):
                connection.setsockopt(*_OPTION, name)


def follow_system(connection: socket.socket) -> None:
    """Gives it the congestion control that a new socket gets."""
    with contextlib.suppress(OSError), socket.socket(connection.family) as new:
        connection.setsockopt(*_OPTION, _congestion_control(new))
