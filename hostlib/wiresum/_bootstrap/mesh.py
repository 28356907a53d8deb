"""A link from every rank to every other: TCP between hosts, and shared memory inside one."""

import builtins
import contextlib
import errno
import os
import secrets
import socket
import struct
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from .._engine import MOST_ARENA_RANKS, arena_bytes
from .._errors import BadValueError, MismatchError, PeerLostError, TimeoutError, name_ranks
from .._planning.layout import group_by_host
from .addresses import Addresses, family_of, listen_beside, source_of, with_port
from .descriptors import is_shortage
from .messages import Deadline, receive_message, send_message
from .pacing import follow_system, start_unpaced
from .rate import absorb_trains, measure_path
from .reception import Reception
from .rendezvous import World, exchange_endpoints
from .secret import greet, shared_secret

# Our messages are short, so TCP often notices a loss only by its timer: 200 ms, unless told.
_TCP_RTO_MIN_US = 45
_LEAST_RETRANSMISSION = 20_000

# Seconds for one of a peer's addresses before the next is tried. TCP repeats a lost SYN after one.
_TURN = 2.0

_BETWEEN_WATCHES = 0.02  # seconds

# Linux's tcp_md5sig, for every address. The key is no secret: this is only a better checksum.
_TCP_MD5SIG_EXT = 32
_SIGNING = struct.Struct("H6x16s104xBBHi80s")
# A socket of IPv6 needs a key for its IPv4 peers too.
_SIGNED = {socket.AF_INET: [b""], socket.AF_INET6: [b"", bytes(10) + b"\xff\xff"]}

# A rank's links inside its host share this much memory. Each has a ring in either direction.
_SHARED_BYTES = 4 << 20
_LEAST_LINK, _MOST_LINK = 128 << 10, 1 << 20
_PAGE = 4096

_OWN_FAULTS = errno.ENOMEM, errno.ENOBUFS, errno.ETOOMANYREFS


def _wants_signatures() -> bool:
    text = os.environ.get("WIRESUM_SIGN_TCP") or "0"
    if text not in ("0", "1"):
        raise BadValueError(f"WIRESUM_SIGN_TCP={text} must be 0 or 1")
    return text == "1"


def _sign(connection: socket.socket) -> bool:
    """Has the kernel drop, and so send again, segments whose damage TCP's checksum misses."""
    try:
        for peers in _SIGNED[connection.family]:
            signing = _SIGNING.pack(connection.family, peers, 1, 0, 7, 0, b"wiresum")
            connection.setsockopt(socket.IPPROTO_TCP, _TCP_MD5SIG_EXT, signing)
    except OSError:
        return False
    return True


def _dial(
    address: str, endpoint: dict[str, Any], source: str | None, timeout: float
) -> socket.socket:
    with contextlib.ExitStack() as stack:
        connection = stack.enter_context(socket.socket(family_of(address)))
        # The port that this takes may be the master's, where rank 0 must be able to listen again.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if source and family_of(source) == connection.family:
            connection.bind((source, 0))
        if endpoint["signed"] and not _sign(connection):
            raise ConnectionError("it signs its TCP segments, which this kernel cannot")
        start_unpaced(connection)
        connection.settimeout(timeout)
        connection.connect((address, endpoint["port"]))
        stack.pop_all()
    return connection


def _receive_memory(connection: socket.socket) -> int:
    _, memories, flags, _ = socket.recv_fds(connection, 1, 1)
    if flags & socket.MSG_CTRUNC:  # the kernel found no free descriptor for it
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    if not memories:
        raise ConnectionError("the connection ended")
    return memories[0]


class Mesh:
    """Owns the connections until `detach` hands them to the engine."""

    def __init__(self, world: World, timeout: float) -> None:
        self.rank, self.size = world.rank, world.size
        self.addresses: list[str] = []  # with several hosts, where each rank's links end
        self.hosts: tuple[tuple[int, ...], ...] = ((0,),)
        self.job = 0  # the communicator's id: random, and the same on every rank
        self.global_ranks = world.global_ranks
        self._world = world
        self._timeout = timeout
        self._peers: dict[int, socket.socket] = {}
        self._memories: dict[int, int] = {}  # by peer; under this rank's own number, the arena

    def connect(self) -> None:
        """Each rank calls those before it, and then answers those after it."""
        own = Addresses(self._world.master[0])
        with (
            listen_beside(self._world.master[1], own.chosen or self._world.listens_at) as far,
            socket.socket(socket.AF_UNIX) as near,
        ):
            start_unpaced(far)
            signed = _wants_signatures() and _sign(far)
            near.bind("")  # to a fresh name in the network namespace, which needs no file
            near.listen(socket.SOMAXCONN)
            endpoint = {
                "addresses": own.offer(),
                "port": far.getsockname()[1],
                "signed": signed,
                "near": near.getsockname().hex(),
                "host": self._world.host,
                "job": secrets.randbits(64),
                "has_secret": shared_secret() is not None,
            }
            endpoints = exchange_endpoints(self._world, endpoint, Deadline(self._timeout))
            self._require_all_or_none(endpoints)
            self.hosts = group_by_host(endpoint["host"] for endpoint in endpoints)
            self.job = endpoints[0]["job"]

            local = next(host for host in self.hosts if self.rank in host)
            distant = sorted(set(range(self.size)) - set(local))
            # A call within the host waits for its answer, so the others are made first.
            for peer in distant:
                if peer < self.rank:
                    self._call_far(peer, endpoints[peer], own)
            for peer in local[: local.index(self.rank)]:
                self._call_near(peer, endpoints[peer]["near"])
            with contextlib.closing(Reception(far, near)) as reception:
                self._answer(reception, local)
        if distant:
            self.addresses = self.exchange(source_of(self._peers[distant[0]]))
        elif self.size <= MOST_ARENA_RANKS:
            self._share_arena()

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

    def agree_on_path(self) -> tuple[int, int]:
        """The rate and round trip from rank 0 to the last host. Every rank calls it."""
        far, path = self.hosts[-1][0], (0, 0)
        if self.rank == 0:
            with self._blaming([far]):
                path = measure_path(self._peers[far], self._timeout)
        elif self.rank == far:
            with self._blaming([0]):
                absorb_trains(self._peers[0], self._timeout)
        rate, round_trip = self.exchange(path)[0]
        return int(rate), int(round_trip)

    def allow_pacing(self) -> None:
        for connection in self._peers.values():
            if connection.family != socket.AF_UNIX:
                follow_system(connection)

    def detach(self) -> tuple[list[tuple[int, int]], int]:
        """For each rank the descriptors of a socket and of shared memory, or -1. Then the arena."""
        links = [
            (self._peers.pop(peer).detach(), self._memories.pop(peer, -1))
            if peer != self.rank
            else (-1, -1)
            for peer in range(self.size)
        ]
        return links, self._memories.pop(self.rank, -1)

    def close(self) -> None:
        for connection in self._peers.values():
            connection.close()
        for memory in self._memories.values():
            os.close(memory)

    def _require_all_or_none(self, endpoints: Sequence[dict[str, Any]]) -> None:
        """torch's store lets ranks meet that do not agree on whether there is a secret."""
        lacking = [rank for rank, each in enumerate(endpoints) if not each.get("has_secret")]
        if 0 < len(lacking) < self.size:
            who = name_ranks(lacking, self.global_ranks)
            raise MismatchError(f"WIRESUM_SECRET is set on some ranks, but not on {who}")

    def _call_far(self, peer: int, endpoint: dict[str, Any], own: Addresses) -> None:
        """Tries the peer's addresses in turn. One that is only silent gets another turn."""
        deadline, ways = Deadline(self._timeout), own.ways_to(endpoint["addresses"])
        places = " or ".join(with_port(address, endpoint["port"]) for address in ways)
        detail = f" (called at {places}; WIRESUM_SOCKET_IFNAME chooses the interface)"
        with self._blaming([peer], detail):
            turns = deque(ways)
            while peer not in self._peers:
                address, left = turns.popleft(), deadline.left()
                timeout = min(_TURN, left / 2) if turns else left
                try:
                    self._adopt(peer, _dial(address, endpoint, own.chosen, timeout))
                except builtins.TimeoutError:
                    turns.append(address)
                    if self._world.watch:
                        self._world.watch()
                except OSError as error:
                    if not turns or is_shortage(error):
                        raise
            if address != ways[0]:
                own.note_detour(address)
            self._greet(peer, deadline)

    def _call_near(self, peer: int, name: str) -> None:
        """Waits for the memory, since Linux limits the descriptors that a user has in flight."""
        deadline = Deadline(self._timeout)
        with self._blaming([peer]):
            connection = self._peers[peer] = socket.socket(socket.AF_UNIX)
            connection.settimeout(deadline.left())
            connection.connect(bytes.fromhex(name))
            self._greet(peer, deadline)
            self._memories[peer] = _receive_memory(connection)

    def _greet(self, peer: int, deadline: Deadline) -> None:
        greet(self._peers[peer], {"rank": self.rank, "to": peer, "job": self.job}, deadline)

    def _answer(self, reception: Reception, local: Sequence[int]) -> None:
        missing, deadline = list(range(self.rank + 1, self.size)), Deadline(self._timeout)
        while missing:
            with self._blaming(missing):
                connection, greeting = self._next_caller(reception, len(missing), deadline)
            peer, is_near = greeting["rank"], connection.family == socket.AF_UNIX
            is_ours = (greeting["job"], greeting["to"]) == (self.job, self.rank)
            if not (is_ours and peer in missing and is_near == (peer in local)):
                connection.close()
                continue
            missing.remove(peer)
            deadline = Deadline(self._timeout)
            if is_near:
                self._share_memory(peer, connection, len(local) - 1)
            else:
                self._adopt(peer, connection)

    def _next_caller(
        self, reception: Reception, awaited: int, deadline: Deadline
    ) -> tuple[socket.socket, Any]:
        while True:
            watch, left = self._world.watch, deadline.left()
            with contextlib.suppress(builtins.TimeoutError):
                until = Deadline(min(_BETWEEN_WATCHES, left)) if watch else deadline
                return reception.next_rank(awaited, until, rank=int, to=int, job=int)
            if watch:
                watch()

    def _share_memory(self, peer: int, connection: socket.socket, neighbours: int) -> None:
        self._peers[peer] = connection
        size = min(max(_LEAST_LINK, _SHARED_BYTES // neighbours), _MOST_LINK)
        self._make_memory(peer, size - size % _PAGE, [peer])

    def _share_arena(self) -> None:
        if self.rank == 0:
            self._make_memory(0, arena_bytes(self.size), range(1, self.size))
            return
        with self._blaming([0]):
            self._peers[0].settimeout(self._timeout)
            self._memories[self.rank] = _receive_memory(self._peers[0])

    def _make_memory(self, owner: int, size: int, peers: Sequence[int]) -> None:
        memory = self._memories[owner] = os.memfd_create("wiresum")
        os.ftruncate(memory, size)
        for peer in peers:
            with self._blaming([peer]):
                socket.send_fds(self._peers[peer], [b"!"], [memory])

    def _adopt(self, peer: int, connection: socket.socket) -> None:
        self._peers[peer] = connection
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):  # before Linux 6.15
            connection.setsockopt(socket.IPPROTO_TCP, _TCP_RTO_MIN_US, _LEAST_RETRANSMISSION)

    @contextlib.contextmanager
    def _blaming(self, ranks: list[int], detail: str = "") -> Iterator[None]:
        """For what only the other end can cause. This rank's own shortages pass through."""
        try:
            yield
        except OSError as error:
            if is_shortage(error) or error.errno in _OWN_FAULTS:
                raise
            who = f"{name_ranks(ranks, self.global_ranks)} during wiresum.init{detail}"
            if isinstance(error, builtins.TimeoutError):
                raise TimeoutError(
                    f"timed out after {self._timeout:g} s waiting for {who}"
                ) from None
            raise PeerLostError(f"lost {who}: {error}") from error
