"""Each algorithm as a pure function from a call's shape to its schedules."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ._engine import Action, Combine, Dtype, size_of, summary_dtype, summary_length
from ._schedule import Schedule, Step, receive, send
from .wire import WORD_BYTES

# Up to here a tensor rides in the opening round. Fixed, so that its sum is the same everywhere.
OPENING_BYTES = 1024

# Below this, the ring's 2(n - 1) steps cost more than its steady flow gains.
_RING_BYTES = 256 << 10

# With four chunks under way, a host algorithm holds a few MiB and still keeps its link busy.
_CHUNK_BYTES = 1 << 20
_DEPTH = 4

# Summaries run far ahead of the data, so that TCP can lose one without stalling the sum.
_SEGMENT_BLOCKS = 64
_SEGMENTS_AHEAD = 16


class Shape(NamedTuple):
    """All that an algorithm may depend on."""

    rank: int
    size: int
    elements: int
    dtype: Dtype
    average: bool
    block_words: int  # zero where no switch aggregates


Exchange = Callable[[int, int, int, Combine], Iterator[Step]]

BARRIER = Schedule((Step(Action.OPEN),), Dtype.uint8, scratch=0, stride=0)


def _ring(rank: int, size: int, length: int, combine: Combine) -> Iterator[Step]:
    """Reduce-scatter and then all-gather, around the ranks."""

    def piece(index: int) -> range:
        index %= size
        return range(length * index // size, length * (index + 1) // size)

    for turn in range(2 * (size - 1)):
        yield send((rank + 1) % size, piece(rank - turn))
        how = combine if turn < size - 1 else Combine.REPLACE
        yield receive((rank - 1) % size, piece(rank - turn - 1), how)


def _halving_and_doubling(rank: int, size: int, length: int, combine: Combine) -> Iterator[Step]:
    """Ranks beyond the largest power of two hand their data to a partner, and get the result."""
    whole, core = range(length), 1 << size.bit_length() - 1
    if rank >= core:
        yield from (send(rank - core, whole), receive(rank - core, whole))
        return

    def exchange(span: range, distance: int) -> Iterator[Step]:
        if distance == core:
            return
        halves = span[: len(span) // 2], span[len(span) // 2 :]
        theirs, mine = halves if rank & distance else halves[::-1]
        peer = rank ^ distance
        yield from (send(peer, theirs), receive(peer, mine, combine))
        yield from exchange(mine, 2 * distance)
        yield from (send(peer, mine), receive(peer, theirs))

    if rank + core < size:
        yield receive(rank + core, whole, combine)
    yield from exchange(whole, 1)
    if rank + core < size:
        yield send(rank + core, whole)


def _accumulator(shape: Shape) -> Dtype:
    if "float" in shape.dtype.name:
        return Dtype.float64 if shape.dtype is Dtype.float64 else Dtype.float32
    return Dtype.int128 if shape.average else Dtype[f"uint{8 * size_of(shape.dtype)}"]


def _opening(shape: Shape) -> tuple[Schedule, ...]:
    accumulator = Dtype.float64 if "float" in shape.dtype.name else _accumulator(shape)
    summed = Step(Action.OPEN, length=shape.elements, combine=Combine.SUM)
    steps = Step(Action.LOAD), summed, Step(Action.STORE)
    return (Schedule(steps, accumulator, shape.elements, shape.elements),)


def _on_hosts(exchange: Exchange, shape: Shape) -> tuple[Schedule, ...]:
    accumulator = _accumulator(shape)
    repeat = math.ceil(shape.elements * size_of(accumulator) / _CHUNK_BYTES)
    stride = math.ceil(shape.elements / repeat)
    summed = exchange(shape.rank, shape.size, stride, Combine.SUM)
    steps = Step(Action.LOAD), *summed, Step(Action.STORE)
    return BARRIER, Schedule(steps, accumulator, stride, stride, repeat, _DEPTH)


def _network(shape: Shape) -> tuple[Schedule, ...]:
    # Whole blocks even of the narrowest lanes, so that a segment does not end in a short one.
    block = shape.block_words * WORD_BYTES // 2
    blocks = math.ceil(_SEGMENT_BLOCKS * 32 / shape.block_words)
    stride = min(shape.elements, blocks * block)
    length = summary_length(shape.dtype, stride)
    agreed = _halving_and_doubling(shape.rank, shape.size, length, Combine.MAX)
    steps = Step(Action.SUMMARIZE), *agreed, Step(Action.NETWORK_SUM)
    repeat = math.ceil(shape.elements / stride)
    accumulator = summary_dtype(shape.dtype)
    return BARRIER, Schedule(steps, accumulator, length, stride, repeat, _SEGMENTS_AHEAD)


_ALLREDUCE: dict[str, Callable[[Shape], tuple[Schedule, ...]]] = {
    "opening": _opening,
    "network": _network,
    "ring": functools.partial(_on_hosts, _ring),
    "recursive": functools.partial(_on_hosts, _halving_and_doubling),
}


def choose(shape: Shape) -> str:
    """What `algorithm="auto"` means. It is the same on every rank."""
    size = shape.elements * size_of(shape.dtype)
    if size <= OPENING_BYTES:
        return "opening"
    if shape.block_words:
        return "network"
    return "ring" if size >= _RING_BYTES else "recursive"


@functools.lru_cache(maxsize=256)
def allreduce(algorithm: str, shape: Shape) -> tuple[Schedule, ...]:
    if shape.elements == 0 or shape.size == 1:
        return (BARRIER,)
    return _ALLREDUCE[algorithm](shape)
