"""Finds out whether switches aggregate here, and agrees on the UDP port to use them by."""

import contextlib
import functools
import socket
from collections.abc import Sequence
from typing import Any, TypeVar

from .._errors import name_ranks
from .._planning.layout import Layout
from .._planning.placement import HostInfo, Job, Rails, rails_of
from .._sizes import HEADER_BYTES
from ..wire import BlockV2, Kind, Placement, Surroundings
from .addresses import family_of, route_to
from .datagrams import NoNetworkError, has_offloads, mtu_of, next_datagram, open_datagrams
from .launchers import tenant
from .mesh import Mesh

_PORT_TRIES = 16
_HELLO_TRIES, _HELLO_INTERVAL = 40, 0.05

_Host = TypeVar("_Host")


def find_switches(mesh: Mesh) -> tuple[Layout, socket.socket | None, Job | None]:
    """Each rail is a job of its own to the switches. A rank that is on none gets no socket."""
    if socket.AF_INET6 in map(family_of, mesh.addresses):
        raise NoNetworkError("the ranks reach each other by IPv6, and switches sum only in IPv4")
    rails = rails_of(mesh.hosts)
    if any(len({mesh.addresses[rank] for rank in rail}) < len(rail) for rail in rails):
        raise NoNetworkError("several hosts share one address, so no switch lies between them")
    rail = next((rail for rail in rails if mesh.rank in rail), ())
    datagrams = _bind_common_port(mesh, rail)
    try:
        infos = _greet_switches(mesh, rail, datagrams, [rank for rail in rails for rank in rail])
        placed = Rails(mesh.hosts, infos, mesh.job)
        if placed.layout.block_words < 2:
            raise NoNetworkError("the MTU is too small for a block of two words")
        if (job := placed.job_of(mesh.rank)) is None:
            datagrams.close()
            return placed.layout, None, None
        return placed.layout, datagrams, job
    except BaseException:
        datagrams.close()
        raise


def _bind_common_port(mesh: Mesh, rail: Sequence[int]) -> socket.socket:
    """A switch copies one result to every host, so a rail's ranks all listen on one port."""
    address, first = mesh.addresses[mesh.rank], rail[0] if rail else mesh.rank
    for _ in range(_PORT_TRIES):
        with contextlib.ExitStack() as stack:
            datagrams = stack.enter_context(open_datagrams())
            if mesh.rank == first:
                datagrams.bind((address, 0))
            port = mesh.exchange(datagrams.getsockname()[1])[first]
            if mesh.rank != first:
                with contextlib.suppress(OSError):
                    datagrams.bind((address, port))
            if all(mesh.exchange(datagrams.getsockname()[1] == port)):
                stack.pop_all()
                return datagrams
    raise NoNetworkError("no UDP port is free on all the hosts")


def _greet_switches(
    mesh: Mesh, rail: Sequence[int], datagrams: socket.socket, on_rails: Sequence[int]
) -> dict[int, HostInfo]:
    # Twice, since perhaps a link was down, and the first exchange has just waited that out.
    for _ in range(2):
        answers = mesh.exchange(_greet_switch(mesh, rail, datagrams) if rail else None)
        if not (unanswered := [rank for rank in on_rails if answers[rank] is None]):
            return {rank: HostInfo(*answers[rank]) for rank in on_rails}
    first = name_ranks([min(unanswered)], mesh.global_ranks)
    raise NoNetworkError(f"no aggregating switch answered {first}")


def _greet_switch(mesh: Mesh, rail: Sequence[int], datagrams: socket.socket) -> HostInfo | None:
    peers, welcomes = greeted([mesh.addresses[rank] for rank in rail], rail.index(mesh.rank)), []
    for number, peer in enumerate(peers):
        if (welcome := _say_hello(datagrams, peer, (mesh.job + number) % (1 << 64))) is None:
            return None
        welcomes.append(welcome)
    with route_to(peers[0]) as probe:
        mtu = mtu_of(probe)
    buffer = datagrams.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
    info = host_info(mesh.addresses[mesh.rank], welcomes, mtu, buffer, has_offloads())
    return info._replace(tenant=tenant())


def greeted(rail: Sequence[_Host], own: int) -> list[_Host]:
    """To whom a host addresses hellos: the next host, and the first.

    A welcome tells how far that one is. The furthest from the first is at least half as far as any
    two hosts are apart, and just as far where all have like places in the fabric.
    """
    return [rail[(own + 1) % len(rail)]] + [rail[0]] * (0 < own < len(rail) - 1)


def hello_of(job: int) -> bytes:
    return bytes(BlockV2(kind=Kind.HELLO, contributors=job) / Placement() / Surroundings())


def host_info(
    address: str, welcomes: Sequence[bytes], mtu: int, socket_buffer: int, offloads: bool
) -> HostInfo:
    placements, ways = zip(*(_read(welcome[HEADER_BYTES:]) for welcome in welcomes), strict=True)
    return HostInfo(
        address=address,
        leaf=placements[0].address,
        pod=placements[0].pod,
        rate=placements[0].rate,
        flush_timeout=placements[0].timeout / 1e6,
        mtu=mtu,
        socket_buffer=socket_buffer,
        offloads=offloads,
        delay=max(way.delay for way in ways) / 1e9,
        hops=max(way.hops for way in ways),
        queue=ways[0].queue,
        lateness=ways[0].lateness / 1e6,
        tree=ways[0].tree,
        slots=placements[0].slots,
        share=ways[0].share,
        one_leader=bool(ways[0].one_leader),
    )


@functools.lru_cache(maxsize=256)  # Scapy is slow, and the simulator has thousands of ranks
def _read(body: bytes) -> tuple[Any, Any]:
    placement = Placement(body)
    return placement, Surroundings(bytes(placement.payload))


def _say_hello(datagrams: socket.socket, peer: str, job: int) -> bytes | None:
    """Returns the welcome."""
    hello, heard = hello_of(job), set()
    for _ in range(_HELLO_TRIES):
        with contextlib.suppress(OSError):
            datagrams.sendto(hello, (peer, datagrams.getsockname()[1]))
        answer = next_datagram(datagrams, len(hello), job, _HELLO_INTERVAL)
        if answer == hello:
            return None  # a peer's hello got here, so no switch caught it
        if answer is None:
            continue
        # A welcome has no check of its own, so it counts once it has come twice alike.
        if answer in heard and BlockV2(answer).kind == Kind.WELCOME:
            return answer
        heard.add(answer)
    return None
