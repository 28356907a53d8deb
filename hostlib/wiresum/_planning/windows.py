"""The bounds of a job's flow control: its batches, its window and its times.

A job's window is how many blocks a host may have sent whose results are not back. Hosts with
different windows would miss each other in the switches, so one host steers it for all: it grows
while round trips stay under a target, and shrinks when they do not. The engine does the steering.

The constants here count *units*. A unit is 8 KiB, so smaller blocks come in larger numbers.
"""

import math
from typing import NamedTuple

from .._sizes import HEADER_BYTES

_ETHERNET_BYTES, IP_AND_UDP_BYTES = 14, 28
_PIECE_TAG_BYTES = 8  # as in engine/aggregation/pieces.cpp
_UNIT_BYTES = 8192

# A block crosses up to four links to its leader, and each stores it whole before it goes on. With
# fewer blocks under way than that, links would idle even in an empty fabric.
_LEAST_WINDOW = 4

# A whole window may wait at one link. It takes at most this share of the queue there, which is so
# many units of the usual 64 jumbo frames. A longer queue would only add delay.
_QUEUE_SHARE, _MOST_WINDOW = 0.57, 40

# The stream stalls if a block stays unanswered while so many more are sent, or while so many
# windows are. A first timeout is about three windows, so either covers several tries.
_HORIZON, _HORIZON_WINDOWS = 512, 6

# Long batches get that room too, since a window of few of them would leave the links idle.
_LEAST_BATCHES, _MOST_BATCHES = 4, 8

# A block spends about so many seconds in the hosts' kernels and threads, and fills no queue
# meanwhile. The window grows by the whole batches that the link sends in that time.
_IN_HOSTS = 250e-6

# The round trip to aim for is the time to send so many units. It is below the largest window, so
# a host backs off before that has all come to wait in a queue.
_TARGET = 32

# Seconds by which a process on a busy machine may be late, on any link. Where hosts and switches
# are such processes, no target or timeout can be shorter.
LATENESS = 0.021

# A batch is what the link sends in this time, as TCP's are, up to the kernel's limits.
_BATCH_SECONDS = 0.001
_MOST_BATCH_BYTES, _MOST_BATCH_DATAGRAMS = 65_000, 64

# A batch from every host converges on a reducer's link. Together they have at most so many blocks.
_MOST_CONVERGING = 24


class Path(NamedTuple):
    """What all hosts of a job have: the least of each, or the most of a time."""

    hosts: int
    rate: int  # bits a second
    mtu: int
    socket_buffer: int  # bytes
    offloads: bool
    rails_per_nic: int
    payload: int  # bytes of a block's words
    delay: float = 0  # seconds from one host to the furthest, for a signal
    hops: int = 0  # links on that way
    queue: float = math.inf  # bytes
    lateness: float = LATENESS


class Flow(NamedTuple):
    """engine/aggregation/job.hpp describes the fields."""

    batch: int
    batch_datagrams: int
    least_window: int
    first_window: int
    most_window: int
    filling_window: int
    buffered_window: int
    horizon: int
    most_queued: int
    block_time: float
    target: float
    least_patience: float = 0
    flush_timeout: float = 0


def reach_of(leaves: int) -> int:
    """1 for up to four leaves, and one more each time that they double.

    Windows and timeouts are multiplied by this, because a block waits for the slowest of all
    leaves, and the longest of n queues grows about as the logarithm of n.
    """
    return max(1, (leaves - 1).bit_length() - 1)


def unit_time(rate: float, lateness: float) -> float:
    """The *block time*, in which all other times are counted."""
    return max(8 * _UNIT_BYTES / rate, lateness / _TARGET)


def batch_bytes(rate: int) -> int:
    """The most that a batch takes on a link of so many bits a second."""
    return min(_MOST_BATCH_BYTES, int(rate * _BATCH_SECONDS) // 8)


def in_switches(path: Path, leaves: int, flush_timeout: float) -> Flow:
    flow = _flow(path, _batch(path), reach_of(leaves))
    # The switches' times may be made for faster hosts than these.
    slowest = 24 * unit_time(path.rate, path.lateness)
    # Rails that share a NIC send in bursts, so a block may wait there behind a whole window of each
    # of the others. The engine goes by the least round trips, which do not show that wait.
    behind_others = flow.most_window * flow.block_time * (1 - 1 / path.rails_per_nic)
    return flow._replace(
        least_patience=behind_others, flush_timeout=max(flush_timeout, slowest) + behind_others
    )


def at_reducers(path: Path) -> Flow:
    batch = max(1, min(_batch(path), _MOST_CONVERGING // path.hosts))
    # Every host's batch crosses the reducer's link, and so does every copy of the result. The
    # window and the target must cover that, and half as much again.
    flow = _flow(path, batch, math.ceil(3 * path.hosts / _TARGET))
    # No timer holds a block, but four queues may. One that its leader sums passes only two.
    queue = flow.target - 3 * path.delay
    return flow._replace(least_patience=2 * queue, flush_timeout=flow.target + 3 * queue)


def link_share(path: Path) -> float:
    """How much of the link a window can fill on this way, if the sockets must hold it."""
    under_way = 2 * path.delay * path.rate / (8 * path.payload * path.rails_per_nic)
    return min(1, _buffered(path, _batch(path)) / max(1, under_way))


def _flow(path: Path, batch: int, reach: int) -> Flow:
    block_time = 8 * path.payload * path.rails_per_nic / path.rate
    room = min(_MOST_WINDOW * _UNIT_BYTES, _QUEUE_SHARE * path.queue)
    in_hosts = batch * int(_IN_HOSTS * path.rate / (8 * batch * path.payload)) * path.offloads
    queued = max(int(room) // path.payload, _MOST_BATCHES * batch if batch > 1 else 2)
    share = (queued + in_hosts) // path.rails_per_nic

    # Blocks that are on their way to the leader and back fill no queue, so the window grows by as
    # many. The other numbers already allow for the four links of a leaf-spine to store each.
    away = 2 * (path.delay + max(0, path.hops - 4) * 8 * path.payload / path.rate)
    under_way, buffered = int(away / block_time), _buffered(path, batch)
    most = max(1, min(share * reach + under_way, buffered))
    least = min(
        max(_LEAST_WINDOW * _UNIT_BYTES // path.payload, _LEAST_BATCHES * batch), share, most
    )
    # Of the rest, one part in `reach` is the window of a small fabric, which starts at a third.
    # The other parts cover the longer wait for the slowest leaf, and count from the start.
    first = 5 * under_way // 4 + min(share * reach, buffered) * (3 * reach - 2) // (3 * reach)
    while_late = _LEAST_WINDOW + int(path.lateness / block_time)
    queueing = unit_time(path.rate * _MOST_WINDOW * _UNIT_BYTES / room, path.lateness)
    return Flow(
        batch=batch,
        batch_datagrams=batch * _pieces(path) if path.offloads else 1,
        least_window=max(1, least),
        first_window=min(max(1, least, first), most),
        most_window=most,
        filling_window=min(2 * (8 * batch + under_way), most),
        buffered_window=buffered,
        horizon=max(_HORIZON * _UNIT_BYTES // path.payload, _HORIZON_WINDOWS * most),
        # In a large fabric, a leader's results must not wait behind a window of contributions,
        # since slots wait with them. So only as many queue as keep a late host's link busy.
        most_queued=share if reach == 1 else max(2, min(share // 4, while_late)),
        block_time=block_time,
        # Hosts near a leader get its result up to one way sooner than others. They then send
        # sooner, and wait as much longer, which is no sign of a queue.
        target=reach * _TARGET * queueing + 1.5 * away,
    )


def _buffered(path: Path, batch: int) -> int:
    """The largest window that a socket holds if it all comes at once, and the rest of a batch too.

    The kernel may charge a datagram twice its size.
    """
    return max(1, path.socket_buffer // (2 * path.payload + 1024) - (batch - 1))


def _pieces(path: Path) -> int:
    """The datagrams of a block."""
    longest, block = path.mtu - IP_AND_UDP_BYTES, HEADER_BYTES + path.payload
    return 1 if block <= longest else math.ceil(block / (longest - _PIECE_TAG_BYTES))


def _batch(path: Path) -> int:
    """In blocks. The socket's buffer must hold several."""
    if not path.offloads:
        return 1
    pieces = _pieces(path)
    framing = pieces * (_ETHERNET_BYTES + IP_AND_UDP_BYTES + _PIECE_TAG_BYTES * (pieces > 1))
    by_link = batch_bytes(path.rate) // (framing + HEADER_BYTES + path.payload)
    by_buffer = _buffered(path, 1) // _MOST_BATCHES
    return max(1, min(by_link, by_buffer, _MOST_BATCH_DATAGRAMS // pieces))
