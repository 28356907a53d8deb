"""JSON messages over blocking sockets, for the time before the engine takes the sockets over."""

import builtins
import json
import socket
import time
from collections.abc import Sequence
from typing import Any

from ._errors import TimeoutError, name_ranks

# A thousand ranks' placements fit many times over. Anything longer is not one of ours.
_LONGEST = 1 << 22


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
    ranks: Sequence[int], deadline: Deadline, global_ranks: Sequence[int] = ()
) -> TimeoutError:
    return TimeoutError(
        f"timed out after {deadline.seconds:g} s waiting for {name_ranks(ranks, global_ranks)} "
        "to call wiresum.init"
    )


def send_message(connection: socket.socket, message: object, deadline: Deadline) -> None:
    body = json.dumps(message).encode()
    connection.settimeout(deadline.left())
    connection.sendall(len(body).to_bytes(4) + body)


def receive_message(connection: socket.socket, deadline: Deadline) -> Any:
    """Reads not a byte beyond the message. Raises OSError for whatever is not one."""

    def exactly(size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            connection.settimeout(deadline.left())
            if not (more := connection.recv(size - len(data))):
                raise ConnectionError("the connection ended")
            data += more
        return data

    size = int.from_bytes(exactly(4))
    if size > _LONGEST:
        raise ConnectionError("the other end is not a wiresum rank")
    try:
        return json.loads(exactly(size))
    except (ValueError, RecursionError) as error:
        raise ConnectionError("the other end is not a wiresum rank") from error


def accept_rank(
    listener: socket.socket, deadline: Deadline, **fields: type
) -> tuple[socket.socket, Any]:
    """The next caller whose greeting has these fields. Others are hung up on."""
    while True:
        listener.settimeout(deadline.left())
        connection, _ = listener.accept()
        try:
            greeting = receive_message(connection, Deadline(min(5.0, deadline.left())))
        except OSError:
            greeting = None
        if isinstance(greeting, dict) and all(
            isinstance(greeting.get(name), kind) for name, kind in fields.items()
        ):
            return connection, greeting
        connection.close()
