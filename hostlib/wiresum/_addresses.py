"""Which host this is, and by which of its addresses the other ranks should reach it."""

import contextlib
import fcntl
import os
import secrets
import socket
import struct
from pathlib import Path
from typing import Any

from ._errors import BadValueError, Error

_SIOCGIFADDR = 0x8915


def this_host() -> str:
    """A kernel and a network namespace. Names will not do: Mininet's hosts all have the same."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{Path('/proc/self/ns/net').stat().st_ino}"
    except OSError:
        return secrets.token_hex(16)


def route_to(address: str) -> socket.socket:
    """A socket that has sent nothing, but knows the local address and MTU towards another."""
    probe = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        probe.connect((address, 9))
    except OSError as error:
        probe.close()
        raise Error(f"there is no route to {address}: {error.strerror}") from error
    return probe


def chosen_address() -> str | None:
    """That of the interface which the user named. Local ranks take several in turn."""
    if not (text := os.environ.get("WIRESUM_SOCKET_IFNAME")):
        return None
    names, local = text.split(","), os.environ.get("LOCAL_RANK", "")
    name = names[int(local) % len(names) if local.isdecimal() else 0].strip()
    try:
        socket.if_nametoindex(name)
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            answer = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("64s", os.fsencode(name)))
    except OSError as error:
        known = ", ".join(name for _, name in socket.if_nameindex())
        raise BadValueError(
            f"WIRESUM_SOCKET_IFNAME={text}: no interface {name!r} has an IPv4 address. "
            f"This host has {known}"
        ) from error
    return socket.inet_ntoa(answer[20:24])


def address_of_store(store: Any) -> str:
    """An address that every rank of a torch store can reach, and so can find its own by."""
    store = getattr(store, "_underlying_non_prefix_store", store)
    for name in getattr(store, "host", None), os.environ.get("MASTER_ADDR"), socket.gethostname():
        with contextlib.suppress(OSError, UnicodeError):
            if name:
                return socket.gethostbyname(name)
    return "127.0.0.1"
