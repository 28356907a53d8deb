"""`wiresum tree`: the way that one block took, read from the captures of `--pcap`."""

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
from ..terminal import console, table

_UDP_PAYLOAD = 42
_HEADER_BYTES = len(Block(masks=0))
_ID = struct.Struct(">I4xQQ")  # the magic, the job and the sequence; Scapy is too slow for all
_RISING = (Kind.CONTRIBUTION, Kind.BYPASS, Kind.REPAIR)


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


def show_tree(folder: Path, sequence: int, job: str | None, out: Path | None) -> None:
    from .plots import draw_tree

    topology, crossings = find_block(folder, sequence, job)
    start = crossings[0].time
    unit, scale = ("ms", 1e3) if crossings[-1].time - start >= 1e-3 else ("µs", 1e6)
    rows = [
        [scale * (c.time - start), c.sender, c.receiver, c.kind.name.lower(), c.ranks]
        for c in crossings
    ]
    console().print(table([unit, "from", "to", "packet", "contributors"], rows))
    carrying = [
        (c.sender, c.receiver, len(c.ranks) if c.kind in _RISING else 0)
        for c in crossings
        if c.kind not in (Kind.REQUEST, Kind.QUERY)
    ]
    out = out or folder / f"block-{sequence}.png"
    draw_tree(topology, carrying, f"Block {sequence} of job {crossings[0].job:016x}", out)
    print(f"drawn in {out}")
