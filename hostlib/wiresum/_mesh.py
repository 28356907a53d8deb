"""A link from every rank to every other: TCP between hosts, and shared memory inside one."""

import builtins
import contextlib
import os
import resource
import secrets
import socket
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ._addresses import chosen_address, route_to
from ._errors import BadValueError, PeerLostError, TimeoutError, name_ranks
from ._layout import group_by_host
from ._messages import Deadline, accept_rank, receive_message, send_message
from ._rendezvous import World, meet

# Our messages are short, so TCP often notices a loss only by its timer: 200 ms, unless told.
_TCP_RTO_MIN_US = 45
_LEAST_RETRANSMISSION = 20_000

# Linux's tcp_md5sig, for every IPv4 address. The key is no secret: this is only a better checksum.
_TCP_MD5SIG_EXT = 32
_SIGNING = struct.pack("H126xBBHi80s", socket.AF_INET, 1, 0, 7, 0, b"wiresum")

# A rank's links inside its host share this much memory. Each has a ring in either direction.
_SHARED_BYTES = 4 << 20
_LEAST_LINK, _MOST_LINK = 128 << 10, 1 << 20
_PAGE = 4096


def _wants_signatures() -> bool:
    text = os.environ.get("WIRESUM_SIGN_TCP") or "0"
    if text not in ("0", "1"):
        raise BadValueError(f"WIRESUM_SIGN_TCP={text} must be 0 or 1")
    return text == "1"


def _sign(connection: socket.socket) -> bool:
    """Has the kernel drop, and so send again, segments whose damage TCP's checksum misses."""
    try:
        connection.setsockopt(socket.IPPROTO_TCP, _TCP_MD5SIG_EXT, _SIGNING)
    except OSError:
        return False
    return True


def _open_descriptors() -> int:
    with contextlib.suppress(OSError):
        return sum(1 for _ in Path("/proc/self/fd").iterdir())
    return 0


def _allow_descriptors(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


class Mesh:
    """Owns the connections until `detach` hands them to the engine."""

    def __init__(self, world: World, timeout: float) -> None:
        self.rank, self.size = world.rank, world.size
        self.addresses: list[str] = []
        self.hosts: tuple[tuple[int, ...], ...] = ((0,),)
        self.job = 0  # the communicator's id: random, and the same on every rank
        self._world = world
        self._timeout = timeout
        self._peers: dict[int, socket.socket] = {}
        self._memories: dict[int, int] = {}

    def connect(self) -> None:
        _allow_descriptors(_open_descriptors() + 2 * self.size + 512)
        if (address := chosen_address()) is None:
            with route_to(self._world.master[0]) as probe:
                address = probe.getsockname()[0]
        with (
            socket.create_server((address, 0), backlog=self.size) as far,
            socket.socket(socket.AF_UNIX) as near,
        ):
            signed = _wants_signatures() and _sign(far)
            near.bind("")  # to a fresh name in the network namespace, which needs no file
            near.listen(self.size)
            card = {
                "at": far.getsockname(),
                "signed": signed,
                "near": near.getsockname().hex(),
                "host": self._world.host,
                "job": secrets.randbits(64),
            }
            cards = meet(self._world, card, Deadline(self._timeout))
            self.addresses = [card["at"][0] for card in cards]
            self.hosts = group_by_host(card["host"] for card in cards)
            self.job = cards[0]["job"]

            deadline = Deadline(self._timeout)
            local = next(host for host in self.hosts if self.rank in host)
            for peer in range(self.rank):
                with self._blaming([peer]):
                    if peer in local:
                        self._call_near(peer, cards[peer]["near"], len(local) - 1, deadline)
                    else:
                        self._call_far(peer, cards[peer], deadline)
            later = range(self.rank + 1, self.size)
            self._answer(far, [peer for peer in later if peer not in local], deadline)
            self._answer(near, [peer for peer in later if peer in local], deadline)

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

    def detach(self) -> list[tuple[int, int]]:
        """For each rank the descriptors of a socket and of shared memory, or -1."""
        return [
            (self._peers.pop(peer).detach(), self._memories.pop(peer, -1))
            if peer != self.rank
            else (-1, -1)
            for peer in range(self.size)
        ]

    def close(self) -> None:
        for connection in self._peers.values():
            connection.close()
        for memory in self._memories.values():
            os.close(memory)

    def _call_far(self, peer: int, card: dict[str, Any], deadline: Deadline) -> None:
        self._adopt(peer, connection := socket.socket())
        if chosen_address():
            connection.bind((self.addresses[self.rank], 0))
        if card["signed"] and not _sign(connection):
            raise ConnectionError("it signs its TCP segments, which this kernel cannot")
        connection.settimeout(deadline.left())
        connection.connect(tuple(card["at"]))
        send_message(connection, {"rank": self.rank, "job": self.job}, deadline)

    def _call_near(self, peer: int, name: str, neighbours: int, deadline: Deadline) -> None:
        connection = self._peers[peer] = socket.socket(socket.AF_UNIX)
        connection.settimeout(deadline.left())
        connection.connect(bytes.fromhex(name))
        send_message(connection, {"rank": self.rank, "job": self.job}, deadline)
        memory = self._memories[peer] = os.memfd_create("wiresum")
        size = min(max(_LEAST_LINK, _SHARED_BYTES // neighbours), _MOST_LINK)
        os.ftruncate(memory, size - size % _PAGE)
        socket.send_fds(connection, [b"!"], [memory])

    def _answer(self, listener: socket.socket, callers: list[int], deadline: Deadline) -> None:
        while missing := [peer for peer in callers if peer not in self._peers]:
            with self._blaming(missing):
                connection, greeting = accept_rank(listener, deadline, rank=int, job=int)
            peer = greeting["rank"]
            if greeting["job"] != self.job or peer not in missing:
                connection.close()
            elif listener.family != socket.AF_UNIX:
                self._adopt(peer, connection)
            else:
                self._peers[peer] = connection
                with self._blaming([peer]):
                    if not (memories := socket.recv_fds(connection, 1, 1)[1]):
                        raise ConnectionError("its shared memory did not come")
                self._memories[peer] = memories[0]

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
