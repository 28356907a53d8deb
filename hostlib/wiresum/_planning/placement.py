"""From where each host stands in the fabric, what the engine needs to sum in the switches."""

import functools
import socket
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..wire import MASK_BYTES, MAX_WORDS, WORD_BYTES, Block

_IP_AND_UDP_BYTES = 28

# In blocks of 8 KiB. The largest stays below what a link queues; the least still fills it.
_LEAST_WINDOW, _MOST_WINDOW = 4, 40

# The round trip to aim for, in such blocks. On faster links it must still cover a late host.
_TARGET_BLOCKS = 32
_FASTEST_RATE = 100_000_000


def reach_of(leaves: int) -> int:
    """By what those grow. A block waits for the worst queue of any leaf, which has a long tail."""
    return max(1, (leaves - 1).bit_length() - 1)


class HostInfo(NamedTuple):
    """What one host learnt from its switch and its kernel."""

    address: str
    leaf: str
    pod: int
    rate: int  # bits a second; zero if unshaped
    flush_timeout: float  # seconds
    mtu: int
    socket_buffer: int  # bytes granted


class Job(NamedTuple):
    """engine/job.hpp describes the fields."""

    rank: int
    addresses: list[int]
    patterns: list[bytes]
    leaves: list[int]
    words: int
    least_window: int
    first_window: int
    most_window: int
    head_start: int
    most_queued: int
    target: float
    flush_timeout: float


def _number(address: str) -> int:
    return int.from_bytes(socket.inet_aton(address))


def _masks(hosts: int) -> int:
    return -(-hosts // (8 * MASK_BYTES))


def block_words(seats: Sequence[HostInfo], hosts: int) -> int:
    overhead = _IP_AND_UDP_BYTES + len(Block(masks=_masks(hosts)))
    return min(MAX_WORDS, (min(seat.mtu for seat in seats) - overhead) // WORD_BYTES)


def plan_job(job: int, rank: int, seats: Sequence[HostInfo], words: int, sharing: int = 1) -> Job:
    """`sharing` is how many such jobs of the communicator go through one NIC."""
    size, own = len(seats), seats[rank]
    on_leaf = Counter(seat.leaf for seat in seats)
    in_pod = Counter(seat.pod for seat in seats)

    @functools.cache  # Scapy is slow, and most leaders' pods and leaves are as full as another's
    def pattern(in_leaders_pod: int, on_leaders_leaf: int) -> bytes:
        # What can reach this host's leaf and pod, then the core, and the leader's pod and leaf.
        rising = [on_leaf[own.leaf], in_pod[own.pod]]
        falling = [size - in_leaders_pod, size - on_leaders_leaf, size - 1]
        header = Block(job=job, masks=_masks(size), count=1, contributors=1 << rank)
        header.expected = rising + falling
        return bytes(header)

    # The kernel may charge a datagram twice its size, and a whole window can arrive at once.
    buffered = min(seat.socket_buffer for seat in seats) // (2 * words * WORD_BYTES + 1024)
    reach, usual = reach_of(len(on_leaf)), _MOST_WINDOW * MAX_WORDS // words // sharing
    most = max(1, min(usual * reach, buffered))
    least = min(_LEAST_WINDOW * MAX_WORDS // words, most)
    rate = min(_FASTEST_RATE, *(seat.rate or _FASTEST_RATE for seat in seats))
    return Job(
        rank=rank,
        addresses=[_number(seat.address) for seat in seats],
        patterns=[pattern(in_pod[leader.pod], on_leaf[leader.leaf]) for leader in seats],
        leaves=[_number(seat.leaf) for seat in seats],
        words=words,
        least_window=least,
        first_window=max(least, most * (3 * reach - 2) // (3 * reach)),
        most_window=most,
        head_start=most if reach == 1 else 2 * least,
        most_queued=usual if reach == 1 else max(2, usual // 4),
        target=reach * _TARGET_BLOCKS * 8 * MAX_WORDS * WORD_BYTES / rate,
        flush_timeout=max(seat.flush_timeout for seat in seats),
    )
