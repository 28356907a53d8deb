"""What the kernel has counted in a network namespace."""

from pathlib import Path
from typing import Any


def _statistics(node: Any, name: str) -> list[str]:
    return Path(f"/proc/{'self' if node is None else node.pid}/net", name).read_text().splitlines()


def _devices(node: Any = None) -> dict[str, list[int]]:
    rows = (line.partition(":") for line in _statistics(node, "dev")[2:])
    return {name.strip(): [int(number) for number in text.split()] for name, _, text in rows}


def interface_counts() -> dict[str, tuple[tuple[int, int], tuple[int, int]]]:
    """For each interface of this namespace: packets and bytes sent, and the same received."""
    return {name: ((row[9], row[8]), (row[1], row[0])) for name, row in _devices().items()}


def veth_drops(node: Any = None) -> dict[str, int]:
    """For each interface of a Mininet host, or else of the switches: packets its peer refused."""
    return {name: row[11] for name, row in _devices(node).items()}


def udp_drops(host: Any) -> int:
    """The datagrams that found a socket of this Mininet host full."""
    names, numbers = (line.split() for line in _statistics(host, "snmp") if line[:4] == "Udp:")
    return int(numbers[names.index("RcvbufErrors")])
