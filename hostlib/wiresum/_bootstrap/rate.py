"""Measures the rate between two hosts, where no switch has told it."""

import math
import socket
import time

from .._planning.layout import UNLIMITED
from .messages import Deadline, receive_message, send_message

# A train this long outlasts the round trip, and the burst that a shaped link lets through.
_LONG_ENOUGH = 0.004  # seconds
_TRAINS = [16 << 10 << doubling for doubling in range(8)]  # bytes, up to 2 MiB

# A busy processor can only make a train seem slower. So of several tries the best counts.
_TRIES = 3
_BEYOND_DOUBT = 0.1  # seconds


def measure_rate(connection: socket.socket, timeout: float) -> int:
    """In bits a second, as a power of ten, so that one network gives one answer.

    The other end is in `absorb_trains`.
    """
    for size in _TRAINS:
        seconds = math.inf
        for _ in range(_TRIES):
            seconds = min(seconds, _time_train(connection, size, Deadline(timeout)))
            if not _LONG_ENOUGH < seconds < _BEYOND_DOUBT:
                break
        if seconds > _LONG_ENOUGH:
            break
    send_message(connection, 0, Deadline(timeout))
    return min(UNLIMITED, int(10 ** round(math.log10(8 * size / seconds))))


def absorb_trains(connection: socket.socket, timeout: float) -> None:
    buffer = bytearray(256 << 10)
    while (left := receive_message(connection, deadline := Deadline(timeout))) in _TRAINS:
        while left:
            connection.settimeout(deadline.left())
            if not (size := connection.recv_into(buffer, min(left, len(buffer)))):
                raise ConnectionError("the connection ended")
            left -= size
        send_message(connection, None, deadline)


def _time_train(connection: socket.socket, size: int, deadline: Deadline) -> float:
    train, began = bytes(size), time.monotonic()
    send_message(connection, size, deadline)
    connection.sendall(train)
    receive_message(connection, deadline)
    return time.monotonic() - began
