"""How ranks that know only their launcher's environment learn each other's addresses."""

import builtins
import contextlib
import ipaddress
import os
import socket
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from .._errors import BadValueError, Error, MismatchError, PeerLostError, TimeoutError
from .._sizes import MAX_HOSTS
from .addresses import (
    EVERYWHERE,
    LOOPBACK,
    Endpoint,
    address_of_store,
    family_of,
    listen,
    resolve,
    this_host,
    with_port,
)
from .descriptors import is_shortage, make_room
from .launchers import Launch
from .messages import Deadline, absent, receive_message, send_message
from .reception import Reception
from .secret import SecretError, greet
from .store import StoreRendezvous, first_line

# How long before a rank's deadline it must hear from rank 0 who is missing.
_NOTICE = 0.2


@dataclass(frozen=True)
class World:
    rank: int
    size: int
    master: Endpoint
    host: str = field(default_factory=this_host)
    rendezvous: Callable[[object, Deadline], list[Any]] | None = None  # instead of at the master's
    global_ranks: tuple[int, ...] = ()  # in a subgroup, each member's rank in the whole job
    listens_at: str = LOOPBACK  # or EVERYWHERE, since other hosts may know this one by any address
    job_name: str = ""  # set where another job could have come by the same port
    watch: Callable[[], None] | None = None  # raises if a rank is lost while the others connect

    @classmethod
    def in_store(
        cls, store: Any, rank: int, size: int, global_ranks: Sequence[int] = ()
    ) -> "World":
        """Of ranks that share a torch store, which they may have met in before."""
        if size > MAX_HOSTS:
            raise BadValueError(f"{size} ranks are too many; the most is {MAX_HOSTS}")
        make_room(size)
        return cls(
            rank,
            size,
            (address_of_store(store), 0),
            rendezvous=StoreRendezvous(store, rank, size, global_ranks),
            global_ranks=tuple(global_ranks),
            listens_at=EVERYWHERE,
        )

    @classmethod
    def from_environment(cls) -> "World":
        launch = Launch()
        make_room(launch.size)
        if launch.size == 1:
            return cls(0, 1, (LOOPBACK, 0))
        name, (port, job_name) = launch.master_name(), launch.master_port()
        address = master_address(name)
        stays_on_host = launch.is_on_one_host and not os.environ.get("WIRESUM_JOIN")
        is_private = stays_on_host and ipaddress.ip_address(address).is_loopback
        listens_at = address if is_private else EVERYWHERE
        return cls(
            launch.rank, launch.size, (address, port), listens_at=listens_at, job_name=job_name
        )


def master_address(name: str) -> str:
    try:
        return resolve(name)
    except Error as error:
        raise BadValueError(f"MASTER_ADDR={name}: {error}") from error


def exchange_endpoints(world: World, endpoint: object, deadline: Deadline) -> list[Any]:
    """Every rank's endpoint, in rank order."""
    if world.rendezvous is not None:
        return world.rendezvous(endpoint, deadline)
    if (store := _torch_store(world, deadline)) is not None:
        return StoreRendezvous(store, world.rank, world.size)(endpoint, deadline)
    return (
        _host(world, endpoint, deadline) if world.rank == 0 else _attend(world, endpoint, deadline)
    )


def _is_endpoint(endpoint: object) -> bool:
    """Anything can be at the other end of the master's port. This is what `Mesh` writes."""
    match endpoint:
        case {
            "addresses": [_, *_] as addresses,
            "port": int(port),
            "signed": bool(),
            "near": str(near),
            "host": str(),
            "job": int(job),
        }:
            with contextlib.suppress(ValueError):
                for address in addresses:
                    ipaddress.ip_address(address if isinstance(address, str) else "")
                bytes.fromhex(near)
                return port in range(1 << 16) and job in range(1 << 64)
    return False


def _torch_store(world: World, deadline: Deadline) -> Any:
    """torch's store, wherever that already holds MASTER_PORT."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.distributed_c10d._get_default_store()
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        from torch.distributed import TCPStore

        try:
            return TCPStore(*world.master, timeout=timedelta(seconds=deadline.seconds))
        except RuntimeError as error:
            raise PeerLostError(
                f"cannot reach torchrun's store at {_where(world)}: {first_line(error)}"
            ) from error
    return None


def _host(world: World, endpoint: object, deadline: Deadline) -> list[Any]:
    guests: list[socket.socket] = []

    def tell_guests(reply: object) -> None:
        for guest in guests:
            _tell(guest, reply, deadline.seconds)

    try:
        # The port is free again before anyone hears back, for the next init or for torch.
        with _listen(world) as listener, contextlib.closing(Reception(listener)) as reception:
            endpoints = _gather(reception, world, endpoint, deadline, guests)
    except Error as error:
        tell_guests({"error": str(error), "timeout": isinstance(error, TimeoutError)})
        raise
    else:
        tell_guests({"endpoints": endpoints})
    finally:
        for guest in guests:
            guest.close()
    return endpoints


def _tell(guest: socket.socket, reply: object, seconds: float) -> None:
    with guest, contextlib.suppress(OSError):
        send_message(guest, reply, Deadline(seconds))


def _where(world: World) -> str:
    return f"MASTER_ADDR:MASTER_PORT, {with_port(*world.master)}"


def _listen(world: World) -> socket.socket:
    try:
        return listen(world.listens_at, world.master[1])
    except OSError as error:
        if is_shortage(error):
            raise
        raise Error(
            f"rank 0 cannot listen on {_where(world)}: {os.strerror(error.errno or 0)}; "
            "set MASTER_PORT to another port"
        ) from error


def _gather(
    reception: Reception, world: World, endpoint: object, deadline: Deadline, guests: list[Any]
) -> list[Any]:
    endpoints = {0: endpoint}
    earliest = Deadline(deadline.at - time.monotonic())
    while awaited := world.size - len(endpoints):
        try:
            guest, greeting = reception.next_rank(
                awaited, earliest, rank=int, size=int, job=str, endpoint=dict, left=float
            )
        except builtins.TimeoutError:
            raise absent([r for r in range(world.size) if r not in endpoints], deadline) from None
        rank, size, left = greeting["rank"], greeting["size"], greeting["left"]
        if not (0 <= rank < size and left > 0 and _is_endpoint(greeting["endpoint"])):
            guest.close()
            continue
        if greeting["job"] != world.job_name:
            reason = f"another job meets at {_where(world)}; set MASTER_PORT to another port"
            _tell(guest, {"error": reason, "timeout": False}, _NOTICE)
            continue
        guests.append(guest)
        if size != world.size:
            raise MismatchError(f"rank {rank} has WORLD_SIZE={size}, and rank 0 has {world.size}")
        if rank in endpoints:
            raise MismatchError(f"two processes have RANK={rank}")
        endpoints[rank] = greeting["endpoint"]
        earliest.at = min(earliest.at, time.monotonic() + left - _NOTICE)
    return [endpoints[rank] for rank in range(world.size)]


def _attend(world: World, endpoint: object, deadline: Deadline) -> list[Any]:
    greeting = {"rank": world.rank, "size": world.size, "job": world.job_name, "endpoint": endpoint}
    with _call(world, deadline) as host:
        try:
            greet(host, {**greeting, "left": deadline.left()}, deadline)
            reply = receive_message(host, deadline)
        except builtins.TimeoutError:
            detail = f"; what listens at {_where(world)}, does not answer"
            raise absent([0], deadline, detail=detail) from None
        except SecretError as error:
            raise MismatchError(f"cannot join rank 0 at {_where(world)}: {error}") from None
        except OSError as error:
            raise PeerLostError(f"lost rank 0 during wiresum.init: {error}") from error
    match reply:
        case {"error": str(reason), "timeout": bool(timeout)}:
            raise (TimeoutError if timeout else MismatchError)(reason)
        case {"endpoints": list(endpoints)} if len(endpoints) == world.size and all(
            map(_is_endpoint, endpoints)
        ):
            return endpoints
    raise Error(f"what answers at {_where(world)}, is not rank 0")


def _call(world: World, deadline: Deadline) -> socket.socket:
    """Tries until rank 0 listens."""
    while (timeout := deadline.at - time.monotonic()) > 0:
        if connection := call_once(world.master, timeout):
            return connection
        time.sleep(0.02)
    raise absent([0], deadline, detail=f"; nothing can be reached at {_where(world)}")


def call_once(endpoint: Endpoint, timeout: float) -> socket.socket | None:
    """Calls a port where nothing may listen yet."""
    with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
        connection = stack.enter_context(socket.socket(family_of(endpoint[0])))
        # On the callee's host, TCP can give this socket that very port and connect it to itself.
        # With this option, that does not keep the callee from listening there.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        connection.settimeout(timeout)
        connection.connect(endpoint)
        if connection.getsockname() != connection.getpeername():
            stack.pop_all()
            return connection
    return None
