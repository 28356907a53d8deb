"""How long the chunks of a call are, and how many are under way at once."""

import math
from typing import NamedTuple

from ..._engine import ARENA_HALF, Encoding, size_of
from .shape import Shape
from .switches import block_elements

# With four such chunks under way, a rank holds a few MiB and still keeps its link busy.
_CHUNK_BYTES = 512 << 10
_DEPTH = 4

# A longer tensor has chunks enough to overlap, even if they are twice as long and half as many.
_LONG_TENSOR = 4 << 20

# From this many bits a second, the processors count for more than the links. Then messages are
# longer, and fewer are under way, so that they stay in the caches. That never changes a sum's bits.
_FAST_RATE = 10**9

# With more ranks, a chunk's messages are short and its steps many, so it takes a deep pipeline.
_MOST_FAST_RANKS = 16

# Where the round trip is long, more chunks must be under way to keep the links busy.
_FAR_DEPTH = 16

# A shorter message costs more in headers and wake-ups than it gains in overlap.
_LEAST_MESSAGE = 8 << 10

# Many segments are under way, so that a block can be lost without stalling the sum.
_SEGMENT_ELEMENTS = 1 << 18
_SEGMENTS_AHEAD = 16

# Their summaries are agreed on this far ahead of the data. That much must have left a GPU.
_MOST_AGREED_AHEAD = 4 << 20

_POSTED_FOR_A_RANK = 32 << 10  # bytes of a chunk in the arena


class Pipeline(NamedTuple):
    stride: int  # elements of each row in a chunk
    depth: int
    maxima_ahead: int = 0


def _width(shape: Shape) -> int:
    """The bytes that an element counts for. Its partial results take at most twice as many."""
    return max(size_of(shape.dtype), size_of(shape.accumulator) // 2)


def _stride(shape: Shape, chunk_bytes: int) -> int:
    return max(1, chunk_bytes // (shape.rows * _width(shape)))


def _wire_bytes(shape: Shape) -> int:
    return shape.rows * shape.elements * _width(shape)


def is_fast(shape: Shape) -> bool:
    layout = shape.layout
    return layout.rate >= _FAST_RATE and not layout.round_trip and shape.size <= _MOST_FAST_RANKS


def in_pieces(shape: Shape) -> Pipeline:
    """For algorithms whose messages are a rank's share of a chunk. An alltoallv has no length."""
    wanted = min(_CHUNK_BYTES, _wire_bytes(shape) // _DEPTH) if shape.elements else _CHUNK_BYTES
    least = min(shape.size * _LEAST_MESSAGE, 4 * _CHUNK_BYTES)
    depth = _FAR_DEPTH if shape.layout.round_trip else _DEPTH
    is_long = shape.rows == 1 and _wire_bytes(shape) > _LONG_TENSOR and least <= _CHUNK_BYTES
    # Where a chunk ends decides who owns an element, and so in which order its terms are added.
    # That must not depend on the links.
    if is_long or (is_fast(shape) and not shape.op):
        wanted = 2 * _CHUNK_BYTES
    if is_long or is_fast(shape):
        depth //= 2
    return Pipeline(_stride(shape, max(wanted, least)), depth)


def hop_by_hop(shape: Shape) -> Pipeline:
    """For trees. Each hop delays the end by one chunk, and each chunk has a fixed cost."""
    if is_fast(shape):
        chunk_bytes = min(math.isqrt(_wire_bytes(shape) << 18), _CHUNK_BYTES)
        return Pipeline(_stride(shape, chunk_bytes), _DEPTH if shape.op else _DEPTH // 2)
    chunk_bytes = min(max(_LEAST_MESSAGE, math.isqrt(_wire_bytes(shape) << 10)), _CHUNK_BYTES // 4)
    under_way = _CHUNK_BYTES * (_FAR_DEPTH if shape.layout.round_trip else 2)
    return Pipeline(_stride(shape, chunk_bytes), min(32, under_way // chunk_bytes))


def at_one_rank(shape: Shape) -> Pipeline:
    """For when one rank holds a chunk from every other."""
    return Pipeline(_stride(shape, max(16 << 10, _CHUNK_BYTES // shape.size)), 2)


def in_arena(shape: Shape) -> Pipeline:
    """Short chunks stay in the cores' caches. More ranks make each barrier dearer."""
    rows = 1 if shape.collective in ("allgather", "gather") else shape.rows
    posted = min(ARENA_HALF, shape.size * _POSTED_FOR_A_RANK)
    return Pipeline(posted // (rows * size_of(shape.dtype)), 1)


def in_blocks(shape: Shape) -> Pipeline:
    """For the switches. Whole blocks, so that a segment does not end in a short one."""
    stride, depth, _ = _segments(shape)
    chunk_bytes = stride * shape.rows * size_of(shape.dtype)
    return Pipeline(stride, depth, min(depth // 4, round(_MOST_AGREED_AHEAD / chunk_bytes)))


def _segments(shape: Shape) -> Pipeline:
    unit = block_elements(shape.layout.block_words)
    if len(shape.layout.hosts) == shape.size:
        return Pipeline(unit * math.ceil(_SEGMENT_ELEMENTS / shape.rows / unit), _SEGMENTS_AHEAD)
    # Here the chunks under way are held in the scratch, and each rail takes a share.
    unit *= shape.layout.rails if shape.rows == 1 else 1
    # Later chunks must keep the link busy while the hosts add a chunk's faint sums again.
    depth = 2 * _DEPTH if shape.encoding is Encoding.GUARDED_LANES else _DEPTH
    return Pipeline(unit * math.ceil(_stride(shape, 2 * _CHUNK_BYTES) / unit), depth)
