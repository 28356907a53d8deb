"""The way that one block took, read from the captures of `--pcap`."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from scapy.error import Scapy_Exception
from scapy.utils import RawPcapReader

from wiresum.wire import MAGIC, Block, Kind
from wiresum_topologies.graph import Topology
from wiresum_topologies.units import InputError

from ..model.captures import captured_topology, file_for

_UDP_PAYLOAD = 42
_HEADER_BYTES = len(Block(masks=0))
_ID = struct.Struct(">I4xQQ")  # the magic, the job and the sequence; Scapy is too slow for all


class Crossing(NamedTuple):
    time: float
    sender: str
    receiver: str
    kind: Kind
    job: int
    ranks: list[int]


def _crossings(folder: Path, sender: str, receiver: str, sequence: int) -> Iterator[Crossing]:
    path = file_for(folder, sender, receiver)
    try:
        with RawPcapReader(str(path)) as packets:
            for frame, about in packets:
                header = frame[_UDP_PAYLOAD:]
                if len(header) < _HEADER_BYTES:
                    continue
                magic, job, found = _ID.unpack_from(header)
                if magic == MAGIC and found == sequence and 0 < header[4] < Kind.HELLO:
                    mask = Block(header).contributors
                    ranks = [rank for rank in range(mask.bit_length()) if mask >> rank & 1]
                    time = about.sec + about.usec / (1e9 if packets.nano else 1e6)
                    yield Crossing(time, sender, receiver, Kind(header[4]), job, ranks)
    except (OSError, Scapy_Exception) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def find_block(folder: Path, sequence: int, job: str | None) -> tuple[Topology, list[Crossing]]:
    """Every packet of the block on every link, in order of time."""
    topology = captured_topology(folder)
    hops = (hop for a, b, _ in topology.links for hop in ((a, b), (b, a)))
    found = sorted(crossing for hop in hops for crossing in _crossings(folder, *hop, sequence))
    jobs = list(dict.fromkeys(f"{crossing.job:016x}" for crossing in found))
    if not jobs:
        raise InputError(f"{folder} has no packet of block {sequence}")
    chosen = [name for name in jobs if name.startswith((job or "").lower().removeprefix("0x"))]
    if len(chosen) != 1:
        raise InputError(f"--job: pick one of the jobs that have this block: {', '.join(jobs)}")
    return topology, [crossing for crossing in found if crossing.job == int(chosen[0], 16)]
