"""The way that one block took, read from the captures of `--pcap`."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from scapy.error import Scapy_Exception
from scapy.utils import RawPcapReader

from wiresum.wire import MAGIC, MAGIC_V2, Block, BlockV2, Kind
from wiresum_topologies.graph import Hop, Topology
from wiresum_topologies.units import InputError

from ..model.captures import captured_topology, file_for

_UDP_PAYLOAD = 42

# By the magic: the layer, and where its job and sequence are. Scapy is too slow for all packets.
_VERSIONS = {
    MAGIC.to_bytes(4): (Block, struct.Struct(">8xQQ32x")),
    MAGIC_V2.to_bytes(4): (BlockV2, struct.Struct(">8xII24x")),
}


class Crossing(NamedTuple):
    time: float
    sender: str
    receiver: str
    kind: Kind
    job: int
    hosts: int  # whose contributions it holds
    ranks: list[int]  # none where the job is too large for a packet to name them


def _ranks(contributors: int, count: int, hosts: int) -> list[int]:
    ranks = [rank for rank in range(contributors.bit_length()) if contributors >> rank & 1]
    return ranks if len(ranks) == count and contributors < 1 << hosts else []


def _crossings(folder: Path, hop: Hop, sequence: int, hosts: int) -> Iterator[Crossing]:
    path = file_for(folder, *hop)
    try:
        with RawPcapReader(str(path)) as packets:
            for frame, about in packets:
                header = frame[_UDP_PAYLOAD:]
                layer, id_at = _VERSIONS.get(header[:4], (None, None))
                if not layer or not id_at or len(header) < id_at.size:
                    continue
                job, found = id_at.unpack_from(header)
                if found == sequence and 0 < header[4] < Kind.HELLO:
                    block = layer(header)
                    ranks = _ranks(block.contributors, block.count, hosts)
                    time = about.sec + about.usec / (1e9 if packets.nano else 1e6)
                    yield Crossing(time, *hop, Kind(header[4]), job, block.count, ranks)
    except (OSError, Scapy_Exception) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def find_block(folder: Path, sequence: int, job: str | None) -> tuple[Topology, list[Crossing]]:
    """Every packet of the block on every link, in order of time."""
    topology = captured_topology(folder)
    hosts = len(topology.nics)
    found = sorted(c for hop in topology.hops for c in _crossings(folder, hop, sequence, hosts))
    jobs = list(dict.fromkeys(f"{crossing.job:08x}" for crossing in found))
    if not jobs:
        raise InputError(f"{folder} has no packet of block {sequence}")
    chosen = [name for name in jobs if name.startswith((job or "").lower().removeprefix("0x"))]
    if len(chosen) != 1:
        raise InputError(f"--job: pick one of the jobs that have this block: {', '.join(jobs)}")
    return topology, [crossing for crossing in found if crossing.job == int(chosen[0], 16)]


def leader_of(topology: Topology, crossings: list[Crossing]) -> str | None:
    """The NIC that sent the result, or failing that, the one that contributions came to."""
    senders = [c.sender for c in crossings if c.kind == Kind.RESULT]
    receivers = [c.receiver for c in crossings if c.kind in (Kind.CONTRIBUTION, Kind.BYPASS)]
    return next((end for end in senders + receivers if topology.tier[end] < 0), None)
