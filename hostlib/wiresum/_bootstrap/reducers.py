"""Finds the reducers that WIRESUM_REDUCERS names, and plans the jobs that sum at them."""

import contextlib
import math
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

from .._errors import Error
from .._planning.layout import UNLIMITED, Layout
from .._planning.placement import HostInfo, Job, Rails, ReducerSet, rails_of
from .._planning.reducers import Reducers
from .addresses import EVERYWHERE, LOOPBACK, Endpoint, family_of, route_to
from .datagrams import NoNetworkError, has_offloads, mtu_of, next_datagram, open_datagrams
from .interfaces import speed_of
from .membership import LEAST_MTU, Link, Membership, ask_reducer
from .mesh import Mesh

_UDP_TRIES, _UDP_PATIENCE = 5, 0.2


class Found(NamedTuple):
    reducers: Reducers
    # A rank that is on no rail has none of these.
    datagrams: socket.socket | None = None
    job: Job | None = None
    membership: Membership | None = None


def find_reducers(
    mesh: Mesh,
    endpoints: Sequence[Endpoint],
    layout: Layout,
    datagrams: socket.socket | None,
    opened: contextlib.ExitStack,
) -> Found:
    """Every rank calls it. `datagrams` is its socket for the switches, which this job shares."""
    is_alone = len(mesh.hosts) == 1
    hosts = tuple((rank,) for rank in range(mesh.size)) if is_alone else mesh.hosts
    addresses = [LOOPBACK] * mesh.size if is_alone else mesh.addresses
    if socket.AF_INET6 in map(family_of, addresses):
        raise NoNetworkError("the ranks reach each other by IPv6, and reducers sum only in IPv4")
    rail = next((rail for rail in rails_of(hosts) if mesh.rank in rail), ())
    source = EVERYWHERE if is_alone else addresses[mesh.rank]
    own = None
    if rail:
        if datagrams is None:
            datagrams = opened.enter_context(open_datagrams())
            datagrams.bind((source, 0))
        neighbour = rail[(rail.index(mesh.rank) + 1) % len(rail)]
        own = _survey(datagrams, addresses[neighbour], endpoints)
    surveys = {rank: each for rank, each in enumerate(mesh.exchange(own)) if each}
    ports = {rank: int(each["port"]) for rank, each in surveys.items()}
    ahead = (addresses[neighbour], ports[neighbour]) if rail else None
    _require_udp(mesh, datagrams, ahead)

    links = _agreed_links(list(surveys.values()))
    rate, weights = _weigh(links, layout, min(each["speed"] for each in surveys.values()))
    present = [link for link in links if link]
    mtu = min([each["mtu"] for each in surveys.values()] + [link.mtu for link in present])
    buffer = min([each["buffer"] for each in surveys.values()] + [link.buffer for link in present])
    if mtu < LEAST_MTU:
        raise NoNetworkError(f"the MTU is {mtu}, and they need {LEAST_MTU}")
    # No switch has told of a leaf, a pod or a flush timeout. A block's way to its leader is by a
    # reducer, and so as long as a round trip between hosts.
    delay = layout.round_trip / 1000
    infos = {
        rank: HostInfo(addresses[rank], LOOPBACK, 0, rate, 0, mtu, buffer, each["offloads"], delay)
        for rank, each in surveys.items()
    }
    absent = sum(1 << index for index, link in enumerate(links) if link is None)
    named = ReducerSet(endpoints, weights, absent, ports)
    placed = Rails(hosts, infos, mesh.job, reducers=named)
    strength = sum(weight for weight, link in zip(weights, links, strict=True) if link)
    reducers = Reducers(replace(placed.layout, round_trip=layout.round_trip), strength)

    membership = None
    if job := placed.job_of(mesh.rank):
        membership = Membership(endpoints, job, source)
        opened.callback(membership.close_unless_kept)
        membership.join([index for index, link in enumerate(links) if link])
    mesh.exchange(None)  # so that a reducer knows every leader before the first block
    return Found(reducers, datagrams, job, membership) if job else Found(reducers)


def _survey(
    datagrams: socket.socket, neighbour: str, endpoints: Sequence[Endpoint]
) -> dict[str, Any]:
    """What this rank knows of itself and of each reducer."""
    source, port = datagrams.getsockname()
    with ThreadPoolExecutor(len(endpoints)) as pool:
        links = list(pool.map(lambda endpoint: ask_reducer(endpoint, source), endpoints))
    mtus = []
    for address in neighbour, *(address for address, _ in endpoints):
        with contextlib.suppress(Error), route_to(address) as probe:
            mtus.append(mtu_of(probe))
    return {
        "port": port,
        "mtu": min(mtus),
        "speed": speed_of(source),
        "buffer": datagrams.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF),
        "offloads": has_offloads(),
        "links": links,
    }


def _require_udp(mesh: Mesh, datagrams: socket.socket | None, ahead: Endpoint | None) -> None:
    """A firewall that passes only TCP between the hosts would leave every repair undone."""
    greeting, heard = b"wiresum" + mesh.job.to_bytes(8), ahead is None
    for _ in range(_UDP_TRIES):
        if datagrams and ahead:
            with contextlib.suppress(OSError):
                datagrams.sendto(greeting, ahead)
            heard = heard or bool(next_datagram(datagrams, len(greeting), mesh.job, _UDP_PATIENCE))
        if all(mesh.exchange(heard)):
            return
    raise NoNetworkError("the hosts cannot send each other UDP; a firewall may be in the way")


def _agreed_links(surveys: Sequence[dict[str, Any]]) -> list[Link | None]:
    """Of each reducer that answered every rank."""
    answers = zip(*(each["links"] for each in surveys), strict=True)
    return [Link(*min(map(tuple, own))) if all(own) else None for own in answers]


def _weigh(links: Sequence[Link | None], layout: Layout, speed: int) -> tuple[int, list[float]]:
    """The rate of the hosts' links, and each reducer's over that. `speed` is what their NICs say.

    Without switches that tell it, the rate is only known to a power of ten. A rate that a NIC or a
    reducer gives is more exact, but a virtual NIC or a limited link would belie it.
    """
    measured = layout.rate or UNLIMITED

    def is_credible(rate: int) -> bool:
        return rate > 0 and min(UNLIMITED, 10 ** round(math.log10(rate))) == measured

    trusts_nics = is_credible(speed) and not layout.block_words
    if layout.block_words:
        rate = measured
    elif trusts_nics:
        rate = speed
    else:
        stated = (link.rate for link in links if link)
        rate = min(filter(is_credible, stated), default=measured)
    rates = [link and (link.rate or link.speed * trusts_nics) for link in links]
    return rate, [(each or rate) / rate for each in rates]
