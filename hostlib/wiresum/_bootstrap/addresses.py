"""Which host this is, and by which of their addresses the ranks reach each other.

No rank can tell alone which of its addresses the others reach: it may know the master as
127.0.1.1, or share a file with the others and know no master at all. So each offers its addresses,
and a caller tries them, the likeliest first.
"""

import contextlib
import ipaddress
import os
import secrets
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._errors import BadValueError, Error
from .interfaces import interfaces
from .launchers import local_rank

LOOPBACK = "127.0.0.1"
EVERYWHERE = ""

Endpoint = tuple[str, int]  # an address and a port

# An endpoint with this many IPv6 addresses still fits the note that ranks share in a split.
_MOST_OFFERED = 12


def this_host() -> str:
    """A kernel and a network namespace. Names will not do: Mininet's hosts all have the same."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{Path('/proc/self/ns/net').stat().st_ino}"
    except OSError:
        return secrets.token_hex(16)


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def with_port(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def split_endpoint(text: str, any_port: bool = False) -> Endpoint:
    """The IPv4 address and the port of HOST:PORT. With `any_port`, port 0 is allowed too."""
    host, _, port = text.strip().rpartition(":")
    if not (
        host and port.isascii() and port.isdecimal() and 1 - any_port <= int(port[:6]) < 1 << 16
    ):
        raise ValueError(f"{text!r} must be HOST:PORT, such as 192.0.2.7:7000")
    try:
        return socket.gethostbyname(host), int(port)
    except (OSError, UnicodeError):
        raise ValueError(f"{host!r} has no IPv4 address") from None


def source_of(connection: socket.socket) -> str:
    """Its own address. One that listens on both families writes IPv4 addresses as IPv6 ones."""
    address = ipaddress.ip_address(connection.getsockname()[0])
    return str(getattr(address, "ipv4_mapped", None) or address)


def listen(address: str, port: int) -> socket.socket:
    """The backlog is as long as can be, since strangers wait in it too."""
    both = address == EVERYWHERE and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else family_of(address)
    return socket.create_server(
        (address, port), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=both
    )


def listen_beside(master_port: int, address: str) -> socket.socket:
    """On any port but the master's, which is free for as long as rank 0 has not come."""
    listener = listen(address, 0)
    if listener.getsockname()[1] != master_port:
        return listener
    with listener:
        return listen(address, 0)


def route_to(address: str) -> socket.socket:
    """A socket that has sent nothing, but knows the local address and MTU towards another."""
    with contextlib.ExitStack() as stack:
        try:
            probe = stack.enter_context(socket.socket(family_of(address), socket.SOCK_DGRAM))
            probe.connect((address, 9))
        except OSError as error:
            raise Error(f"there is no route to {address}: {error.strerror}") from error
        stack.pop_all()
    return probe


def resolve(name: str) -> str:
    """The first of its addresses that there is a route to. IPv4 goes first, for the switches."""
    try:
        found = socket.getaddrinfo(name.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise Error(f"it has no IPv4 or IPv6 address: {error}") from error
    addresses = sorted((str(entry[4][0]) for entry in found), key=family_of)
    for address in addresses:
        with contextlib.suppress(Error), route_to(address):
            return address
    raise Error(
        f"there is no route to {' or '.join(addresses)}; it must be an IPv4 address, "
        "or an IPv6 one that is not link-local"
    )


def address_of_store(store: Any) -> str:
    """Where a torch store is, or else this host. The way there is the likeliest to other ranks."""
    store = getattr(store, "_underlying_non_prefix_store", store)
    for name in getattr(store, "host", None), os.environ.get("MASTER_ADDR"), socket.gethostname():
        with contextlib.suppress(Error):
            if name:
                return resolve(name)
    return LOOPBACK


class Addresses:
    """This rank's own, and what follows from them for the order in which to try a peer's."""

    def __init__(self, master: str) -> None:
        self._master = master
        self._interfaces = interfaces()
        self._own = {str(interface.address.ip) for interface in self._interfaces}
        self._detour: str | None = None  # the last address that worked where a likelier failed
        self.chosen = self._of_named_interface()

    def offer(self) -> list[str]:
        """The one that leads to the master, and then the others that reach beyond this host."""
        if self.chosen:
            return [self.chosen]
        with route_to(self._master) as probe:
            first = source_of(probe)
        others = (
            str(interface.address.ip)
            for interface in self._interfaces
            if interface.has_carrier and not interface.address.ip.is_loopback
        )
        return list(dict.fromkeys([first, *others]))[:_MOST_OFFERED]

    def ways_to(self, offered: Sequence[str]) -> list[str]:
        """The addresses to try for a peer on another host, the likeliest first."""

        def unlikeliness(address: str) -> tuple[int, bool, bool, bool]:
            parsed = ipaddress.ip_address(address)
            is_on_link = any(parsed in own.address.network for own in self._interfaces)
            alike = _common_bits(address, self._detour) if self._detour else 0
            return -alike, address != self._master, address != offered[0], not is_on_link

        # An address that both hosts have, such as that of Docker's bridge, leads back to this one.
        foreign = [
            address
            for address in offered
            if address not in self._own and not ipaddress.ip_address(address).is_loopback
        ]
        return sorted(foreign, key=unlikeliness) or [offered[0]]

    def note_detour(self, address: str) -> None:
        """Other peers are then tried on that network first, so a dead end costs its time once."""
        self._detour = address

    def _of_named_interface(self) -> str | None:
        """That of the interface which the user named. Local ranks take several in turn."""
        if not (text := os.environ.get("WIRESUM_SOCKET_IFNAME")):
            return None
        names = text.split(",")
        name = names[local_rank() % len(names)].strip()
        for interface in self._interfaces:
            if interface.name == name:
                return str(interface.address.ip)
        known = ", ".join(dict.fromkeys(interface.name for interface in self._interfaces))
        raise BadValueError(
            f"WIRESUM_SOCKET_IFNAME={text}: no interface {name!r} has an IPv4 address, "
            f"or an IPv6 one that is not link-local. This host has {known}"
        )


def _common_bits(one: str, other: str) -> int:
    """The length of the prefix that two addresses share."""
    first, second = ipaddress.ip_address(one), ipaddress.ip_address(other)
    if first.version != second.version:
        return 0
    return first.max_prefixlen - (int(first) ^ int(second)).bit_length()
