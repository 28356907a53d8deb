"""A rank's connections to its reducers. A reducer heeds a host's datagrams while one is open.

TCP's handshake shows the reducer that the host really has its address, the greeting tells it the
job, and the end of the connection lets it forget. No tensor's data goes this way.
"""

import contextlib
import os
import socket
import threading
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .._engine import Engine
from .._errors import BadValueError
from .._planning.placement import Job
from .._sizes import MOST_REDUCERS
from .addresses import Endpoint, split_endpoint
from .messages import Deadline, hung_up, receive_message
from .secret import greet

VERSION = 2  # of the greeting, its answer, and the blocks

LEAST_MTU = 640  # a block can be in 15 pieces

# Seconds for a reducer to answer. At `init` many hosts call at once, and a lost SYN takes one.
_FIRST_PATIENCE, _PATIENCE = 2.0, 0.5
_BETWEEN_TRIES = 0.25


class Link(NamedTuple):
    """What a reducer says of its own. A rate is in bits a second, and zero if unknown."""

    mtu: int
    buffer: int  # bytes of its UDP socket's
    rate: int  # as it was told
    speed: int  # as its NIC has it


def named_reducers() -> list[str]:
    """Sorted, so that ranks may list them in any order."""
    names = sorted(set(os.environ.get("WIRESUM_REDUCERS", "").replace(",", " ").split()))
    if len(names) > MOST_REDUCERS:
        raise BadValueError(f"WIRESUM_REDUCERS names {len(names)}; the most is {MOST_REDUCERS}")
    return names


def locate(names: Iterable[str]) -> list[Endpoint]:
    try:
        return list(dict.fromkeys(map(split_endpoint, names)))
    except ValueError as error:
        raise BadValueError(f"WIRESUM_REDUCERS: {error}") from None


def keep_alive(connection: socket.socket) -> None:
    """So that it ends within a quarter of a minute when the other machine has gone."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (
        (socket.TCP_KEEPIDLE, 5),
        (socket.TCP_KEEPINTVL, 2),
        (socket.TCP_KEEPCNT, 5),
    ):
        connection.setsockopt(socket.IPPROTO_TCP, option, value)


def ask_reducer(endpoint: Endpoint, source: str) -> Link | None:
    """None if it is not there, or turns this rank away."""
    with contextlib.suppress(OSError):
        connection, link = _call(endpoint, source, {}, _FIRST_PATIENCE)
        connection.close()
        return link
    return None


def _call(
    endpoint: Endpoint, source: str, member: dict[str, Any], seconds: float
) -> tuple[socket.socket, Link]:
    deadline = Deadline(seconds)
    with contextlib.ExitStack() as stack:
        connection = stack.enter_context(socket.create_connection(endpoint, seconds, (source, 0)))
        keep_alive(connection)
        greet(connection, {"reducer": VERSION, "member": member}, deadline)
        match receive_message(connection, deadline):
            case {"link": [int(), int(), int(), int()] as link} if min(link) >= 0:
                stack.pop_all()
                return connection, Link(*link)
    raise ConnectionError("it is no reducer, or has refused")


class Membership:
    def __init__(self, endpoints: Sequence[Endpoint], job: Job, source: str) -> None:
        self._endpoints, self._source = endpoints, source
        self._member = {
            "port": job.ports[job.rank],
            "batch": job.flow.batch_datagrams,
            "hosts": len(job.ports),
            "job": job.id,
            "rank": job.rank,
            "datagram": job.longest_datagram,
        }
        self._connections: dict[int, socket.socket] = {}  # by the reducer's place
        self._is_kept = False

    def join(self, places: Iterable[int], seconds: float = _FIRST_PATIENCE) -> None:
        """Those of these reducers that answer."""
        for place in places:
            with contextlib.suppress(OSError):
                called = _call(self._endpoints[place], self._source, self._member, seconds)
                self._connections[place] = called[0]

    def keep(self, engine: Engine) -> None:
        """Until the engine has closed, a thread joins each reducer that comes or comes back."""
        self._is_kept = True
        threading.Thread(target=self._keep, args=[engine], name="wiresum", daemon=True).start()

    def close_unless_kept(self) -> None:
        if not self._is_kept:
            self._close(list(self._connections))

    def _keep(self, engine: Engine) -> None:
        while not engine.wait_closed(_BETWEEN_TRIES):
            self._close(self._ended())
            for place in set(range(len(self._endpoints))) - set(self._connections):
                if not engine.wait_closed(0):
                    self.join([place], _PATIENCE)
        self._close(list(self._connections))

    def _ended(self) -> list[int]:
        ended = hung_up(self._connections.values())  # a reducer says nothing after its answer
        return [place for place, each in self._connections.items() if each in ended]

    def _close(self, places: Iterable[int]) -> None:
        for place in places:
            self._connections.pop(place).close()
