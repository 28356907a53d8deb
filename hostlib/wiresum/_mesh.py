"""A TCP connection from every rank to every other."""

import builtins
import contextlib
import resource
import secrets
import socket
from collections.abc import Iterator
from typing import Any

from ._errors import Error, PeerLostError, TimeoutError, name_ranks
from ._messages import Deadline, accept_rank, receive_message, send_message
from ._rendezvous import World, meet

# Our messages are short, so TCP often notices a loss only by its timer: 200 ms, unless told.
_TCP_RTO_MIN_US = 45
_LEAST_RETRANSMISSION = 20_000


def route_to(address: str) -> socket.socket:
    """A socket that has sent nothing, but knows the local address and MTU towards another."""
    probe = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        probe.connect((address, 9))
    except OSError as error:
        probe.close()
        raise Error(f"there is no route to {address}: {error.strerror}") from error
    return probe


def _allow_descriptors(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


class Mesh:
    """Owns the connections until `detach` hands them to the engine."""

    def __init__(self, world: World, timeout: float) -> None:
        self.rank, self.size = world.rank, world.size
        self.addresses: list[str] = []
        self.job = 0  # the communicator's id: random, and the same on every rank
        self._world = world
        self._timeout = timeout
        self._peers: dict[int, socket.socket] = {}

    def connect(self) -> None:
        _allow_descriptors(self.size + 512)
        with route_to(self._world.master[0]) as probe:
            address = probe.getsockname()[0]
        with socket.create_server((address, 0), backlog=self.size) as listener:
            card = {"at": listener.getsockname(), "job": secrets.randbits(64)}
            cards = meet(self._world, card, Deadline(self._timeout))
            self.addresses = [card["at"][0] for card in cards]
            self.job = cards[0]["job"]
            deadline = Deadline(self._timeout)
            for peer in range(self.rank):
                with self._blaming([peer]):
                    connection = socket.create_connection(tuple(cards[peer]["at"]), deadline.left())
                    self._adopt(peer, connection)
                    send_message(connection, {"rank": self.rank, "job": self.job}, deadline)
            while missing := [p for p in range(self.rank + 1, self.size) if p not in self._peers]:
                with self._blaming(missing):
                    connection, greeting = accept_rank(listener, deadline, rank=int, job=int)
                if greeting["job"] == self.job and greeting["rank"] in missing:
                    self._adopt(greeting["rank"], connection)
                else:
                    connection.close()

    def exchange(self, value: object) -> list[Any]:
        """Every rank's value, in rank order."""
        deadline = Deadline(self._timeout)
        if self.rank != 0:
            with self._blaming([0]):
                send_message(self._peers[0], value, deadline)
                return list(receive_message(self._peers[0], deadline))
        values = [value]
        for peer in range(1, self.size):
            with self._blaming([peer]):
                values.append(receive_message(self._peers[peer], deadline))
        for peer in range(1, self.size):
            with self._blaming([peer]):
                send_message(self._peers[peer], values, deadline)
        return values

    def detach(self) -> list[int]:
        """A descriptor for each rank, and -1 for this one."""
        return [-1 if p == self.rank else self._peers.pop(p).detach() for p in range(self.size)]

    def close(self) -> None:
        for connection in self._peers.values():
            connection.close()

    def _adopt(self, peer: int, connection: socket.socket) -> None:
        self._peers[peer] = connection
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):  # before Linux 6.15
            connection.setsockopt(socket.IPPROTO_TCP, _TCP_RTO_MIN_US, _LEAST_RETRANSMISSION)

    @contextlib.contextmanager
    def _blaming(self, ranks: list[int]) -> Iterator[None]:
        try:
            yield
        except builtins.TimeoutError:
            raise TimeoutError(
                f"timed out after {self._timeout:g} s waiting for {name_ranks(ranks)} "
                "during wiresum.init"
            ) from None
        except OSError as error:
            raise PeerLostError(f"lost {name_ranks(ranks)} during wiresum.init: {error}") from error
