"""Measures the rate and the round trip between two hosts, where no switch has told it."""

import math
import socket
import time

from .._planning.layout import UNLIMITED
from .messages import Deadline, receive_message, send_message

# A train this long outlasts the round trip, and the burst that a shaped link lets through.
_LONG_ENOUGH = 0.004  # seconds
_TRAINS = [16 << 10 << doubling for doubling in range(8)]  # bytes, up to 2 MiB
_PING = 1  # byte

# A busy processor can only make a train seem slower. So of several tries the best counts.
_TRIES, _PINGS = 3, 8
_BEYOND_DOUBT = 0.1  # seconds

# A shorter round trip is mostly the hosts' own work, and counts as none.
_NEAR = 0.001  # seconds


def measure_path(connection: socket.socket, timeout: float) -> tuple[int, int]:
    """Its rate and its round trip, as a `Layout` has them. The other end is in `absorb_trains`.

    They are rounded to powers of ten and of two, so that one network gives one answer.
    """

    def best_time(size: int, tries: int, good: float) -> float:
        seconds = math.inf
        for _ in range(tries):
            seconds = min(seconds, _time_train(connection, size, Deadline(timeout)))
            if not good < seconds < good + _BEYOND_DOUBT:
                break
        return seconds

    round_trip = best_time(_PING, _PINGS, _NEAR)
    round_trip *= round_trip > _NEAR
    for size in _TRAINS:
        seconds = best_time(size, _TRIES, round_trip + _LONG_ENOUGH) - round_trip
        if seconds > _LONG_ENOUGH:
            break
    send_message(connection, 0, Deadline(timeout))
    rate = int(10 ** round(math.log10(8 * size / max(seconds, _NEAR))))
    milliseconds = 2 ** round(math.log2(1000 * round_trip)) if round_trip else 0
    return min(UNLIMITED, rate), milliseconds


def absorb_trains(connection: socket.socket, timeout: float) -> None:
    buffer = bytearray(256 << 10)
    while (left := receive_message(connection, deadline := Deadline(timeout))) in (_PING, *_TRAINS):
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
