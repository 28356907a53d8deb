"""JSON messages over sockets, for whatever ranks say to each other outside the engine."""

import builtins
import json
import select
import socket
import time
from collections.abc import Collection, Sequence
from typing import Any

from .._errors import TimeoutError, name_ranks

# A thousand ranks' placements fit many times over. Anything longer is not one of ours.
LONGEST = 1 << 22
_HEADER = 4  # bytes, which hold the length of the rest


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.at = time.monotonic() + seconds

    def left(self) -> float:
        """Raises the builtin TimeoutError once there is no time left."""
        left = self.at - time.monotonic()
        if left <= 0:
            raise builtins.TimeoutError
        return left


def absent(
    ranks: Sequence[int], deadline: Deadline, global_ranks: Sequence[int] = (), detail: str = ""
) -> TimeoutError:
    return TimeoutError(
        f"timed out after {deadline.seconds:g} s waiting for {name_ranks(ranks, global_ranks)} "
        f"to call wiresum.init{detail}"
    )


def framed(message: object) -> bytes:
    body = json.dumps(message).encode()
    return len(body).to_bytes(_HEADER) + body


def send_message(connection: socket.socket, message: object, deadline: Deadline) -> None:
    connection.settimeout(deadline.left())
    connection.sendall(framed(message))


def receive_message(connection: socket.socket, deadline: Deadline) -> Any:
    message = IncomingMessage(LONGEST)
    while True:
        connection.settimeout(deadline.left())
        if message.read_from(connection):
            return message.value()


def hung_up(connections: Collection[socket.socket]) -> list[socket.socket]:
    """Of connections whose other ends have no more to say, so that anything to read is the end."""
    poller = select.poll()
    for connection in connections:
        poller.register(connection, select.POLLIN)
    readable = dict(poller.poll(0))
    return [each for each in connections if each.fileno() in readable]


class IncomingMessage:
    """Reads not a byte beyond the message. Raises OSError for whatever is not one."""

    def __init__(self, longest: int) -> None:
        self._longest = longest
        self._data = bytearray()
        self._size = _HEADER

    def read_from(self, connection: socket.socket) -> bool:
        """Reads once, and tells whether the message is whole."""
        if not (more := connection.recv(self._size - len(self._data))):
            raise ConnectionError("the connection ended")
        self._data += more
        if len(self._data) == _HEADER:
            self._size += int.from_bytes(self._data)
            if self._size > self._longest:
                raise ConnectionError("the other end is not a wiresum rank")
        return len(self._data) == self._size

    def value(self) -> Any:
        try:
            return json.loads(self._data[_HEADER:])
        except (ValueError, RecursionError) as error:
            raise ConnectionError("the other end is not a wiresum rank") from error
