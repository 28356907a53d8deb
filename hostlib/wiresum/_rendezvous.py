"""How ranks that know only torchrun's environment learn each other's addresses."""

import builtins
import contextlib
import ipaddress
import os
import socket
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._addresses import address_of_store, this_host
from ._errors import BadValueError, Error, MismatchError, PeerLostError, TimeoutError
from ._messages import Deadline, absent, accept_rank, receive_message, send_message
from ._sizes import MAX_HOSTS
from ._store import StoreMeeting

# How long before a rank's deadline it must hear from rank 0 who is missing.
_NOTICE = 0.2


@dataclass(frozen=True)
class World:
    rank: int
    size: int
    master: tuple[str, int]
    host: str = field(default_factory=this_host)
    meeting: Callable[[object, Deadline], list[Any]] | None = None  # instead of at the master's
    global_ranks: tuple[int, ...] = ()  # in a subgroup, each member's rank in the whole job

    @classmethod
    def in_store(
        cls, store: Any, rank: int, size: int, global_ranks: Sequence[int] = ()
    ) -> "World":
        """Of ranks that share a torch store, which they may have met in before."""
        if size > MAX_HOSTS:
            raise BadValueError(f"{size} ranks are too many; the most is {MAX_HOSTS}")
        return cls(
            rank,
            size,
            (address_of_store(store), 0),
            meeting=StoreMeeting(store, rank, size, global_ranks),
            global_ranks=tuple(global_ranks),
        )

    @classmethod
    def from_environment(cls) -> "World":
        size = _number("WORLD_SIZE", range(1, MAX_HOSTS + 1))
        rank = _number("RANK", range(size))
        if size == 1:
            return cls(rank, size, ("127.0.0.1", 0))
        name = _variable("MASTER_ADDR")
        try:
            address = socket.gethostbyname(name)
        except (OSError, UnicodeError) as error:
            raise BadValueError(f"MASTER_ADDR={name} has no IPv4 address: {error}") from error
        return cls(rank, size, (address, _number("MASTER_PORT", range(1, 1 << 16))))


def _variable(name: str) -> str:
    if not os.environ.get(name):
        raise BadValueError(
            f"{name} is not set. Start workers with `wiresum run` or torchrun, "
            "or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT"
        )
    return os.environ[name]


def _number(name: str, valid: range) -> int:
    text = _variable(name)
    if not text.strip().isdecimal() or len(text) > 20 or int(text) not in valid:
        raise BadValueError(f"{name}={text} must be a number from {valid[0]} to {valid[-1]}")
    return int(text)


def meet(world: World, card: object, deadline: Deadline) -> list[Any]:
    """Every rank's card, in rank order."""
    if world.meeting is not None:
        return world.meeting(card, deadline)
    if (store := _torch_store(world)) is not None:
        return StoreMeeting(store, world.rank, world.size)(card, deadline)
    return _host(world, card, deadline) if world.rank == 0 else _attend(world, card, deadline)


def _is_card(card: object) -> bool:
    """Anything can be at the other end of the master's port. This is what `Mesh` writes."""
    match card:
        case {
            "at": [str(address), int(port)],
            "signed": bool(),
            "near": str(near),
            "host": str(),
            "job": int(job),
        }:
            with contextlib.suppress(ValueError):
                ipaddress.IPv4Address(address)
                bytes.fromhex(near)
                return port in range(1 << 16) and job in range(1 << 64)
    return False


def _torch_store(world: World) -> Any:
    """torch's store, wherever that already holds MASTER_PORT."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.distributed_c10d._get_default_store()
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        from torch.distributed import TCPStore

        return TCPStore(*world.master, is_master=False)
    return None


def _host(world: World, card: object, deadline: Deadline) -> list[Any]:
    guests: list[socket.socket] = []

    def tell_guests(reply: object) -> None:
        for guest in guests:
            with guest, contextlib.suppress(OSError):
                send_message(guest, reply, Deadline(deadline.seconds))

    try:
        # The port is free again before anyone hears back, for the next init or for torch.
        with _listen(world) as listener:
            cards = _gather(listener, world, card, deadline, guests)
    except Error as error:
        tell_guests({"error": str(error), "timeout": isinstance(error, TimeoutError)})
        raise
    tell_guests({"cards": cards})
    return cards


def _listen(world: World) -> socket.socket:
    try:
        return socket.create_server(world.master, backlog=world.size)
    except OSError as error:
        address, port = world.master
        raise Error(
            f"rank 0 cannot listen on MASTER_ADDR:MASTER_PORT, {address}:{port}: {error.strerror}"
        ) from error


def _gather(
    listener: socket.socket, world: World, card: object, deadline: Deadline, guests: list[Any]
) -> list[Any]:
    cards = {0: card}
    earliest = Deadline(deadline.at - time.monotonic())
    while len(cards) < world.size:
        try:
            guest, greeting = accept_rank(
                listener, earliest, rank=int, size=int, card=dict, left=float
            )
        except builtins.TimeoutError:
            raise absent([r for r in range(world.size) if r not in cards], deadline) from None
        rank, size, left = greeting["rank"], greeting["size"], greeting["left"]
        if not (0 <= rank < size and left > 0 and _is_card(greeting["card"])):
            guest.close()
            continue
        guests.append(guest)
        if size != world.size:
            raise MismatchError(f"rank {rank} has WORLD_SIZE={size}, and rank 0 has {world.size}")
        if rank in cards:
            raise MismatchError(f"two processes have RANK={rank}")
        cards[rank] = greeting["card"]
        earliest.at = min(earliest.at, time.monotonic() + left - _NOTICE)
    return [cards[rank] for rank in range(world.size)]


def _attend(world: World, card: object, deadline: Deadline) -> list[Any]:
    try:
        with _call(world.master, deadline) as host:
            greeting = {"rank": world.rank, "size": world.size, "card": card}
            send_message(host, {**greeting, "left": deadline.left()}, deadline)
            reply = receive_message(host, deadline)
    except builtins.TimeoutError:
        raise absent([0], deadline) from None
    except OSError as error:
        raise PeerLostError(f"lost rank 0 during wiresum.init: {error}") from error
    match reply:
        case {"error": str(reason), "timeout": bool(timeout)}:
            raise (TimeoutError if timeout else MismatchError)(reason)
        case {"cards": list(cards)} if len(cards) == world.size and all(map(_is_card, cards)):
            return cards
    address, port = world.master
    raise Error(f"what answers at MASTER_ADDR:MASTER_PORT, {address}:{port}, is not rank 0")


def _call(address: tuple[str, int], deadline: Deadline) -> socket.socket:
    """Tries until rank 0 listens."""
    while True:
        patience = deadline.left()
        with contextlib.suppress(OSError):
            connection = socket.create_connection(address, patience)
            # On loopback, TCP can connect a socket to itself while nobody listens.
            if connection.getsockname() != address:
                return connection
            connection.close()
        time.sleep(0.02)
