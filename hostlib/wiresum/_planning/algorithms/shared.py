"""Collectives through the arena, the memory that all ranks map where they are on one host.

A rank posts what the others need, passes a barrier, and reads what it needs from their posts. Every
reduction is in rank order, so its bits depend on neither the tensor's length nor the collective.
"""

from ..._engine import Action, size_of
from ..schedule import ARENA, Chunk, Span
from .shape import Shape

# To reduce in shares takes a second barrier, but each rank reads less: twice the chunk, and not the
# posts of all the others. It is worth that once it saves reading so much.
_WORTH_A_BARRIER = 16 << 10


def _place(chunk: Chunk, row: int = 0) -> Span:
    return Span(ARENA, row * chunk.length, chunk.length)


def _post(chunk: Chunk, rows: dict[int, Span]) -> None:
    """Posts each span as that row, and passes the barrier."""
    for row, span in rows.items():
        chunk.step(Action.POST, source=span, target=_place(chunk, row))
    chunk.step(Action.BARRIER)


def _reduce(shape: Shape, chunk: Chunk, own: Span, place: Span, target: Span) -> None:
    chunk.step(Action.REDUCE, 0, own, target, place, shape.combine, shape.divisor)


def _take(shape: Shape, chunk: Chunk, peer: int, row: int, target: Span) -> None:
    """That row of the peer's input."""
    if peer == shape.rank:
        chunk.copy(chunk.input(row), target)
    else:
        chunk.step(Action.FETCH, peer, _place(chunk, row), target)


def _rows_for_others(shape: Shape, chunk: Chunk) -> dict[int, Span]:
    return {rank: chunk.input(rank) for rank in range(shape.size) if rank != shape.rank}


def reduce(shape: Shape, chunk: Chunk) -> None:
    """Also an allreduce."""
    gets_result = shape.collective == "allreduce" or shape.rank == shape.root
    if (shape.size - 2) * chunk.length * size_of(shape.dtype) < _WORTH_A_BARRIER:
        is_needed = shape.collective == "allreduce" or not gets_result
        _post(chunk, {0: chunk.input()} if is_needed else {})
        if gets_result:
            _reduce(shape, chunk, chunk.input(), _place(chunk), chunk.output())
        return
    shares, places = chunk.input().cut(shape.size), _place(chunk).cut(shape.size)
    own, place = shares[shape.rank], places[shape.rank]
    before, after = place.offset, place.offset + place.length
    for start, length in (0, before), (after, chunk.length - after):
        part, target = (span.part(start, length) for span in (chunk.input(), _place(chunk)))
        chunk.step(Action.POST, source=part, target=target)
    chunk.step(Action.BARRIER)
    _reduce(shape, chunk, own, place, place)
    chunk.step(Action.BARRIER)
    if gets_result:
        for rank, target in enumerate(chunk.output().cut(shape.size)):
            chunk.step(Action.FETCH, rank, places[rank], target)


def reduce_scatter(shape: Shape, chunk: Chunk) -> None:
    _post(chunk, _rows_for_others(shape, chunk))
    _reduce(shape, chunk, chunk.input(shape.rank), _place(chunk, shape.rank), chunk.output())


def broadcast(shape: Shape, chunk: Chunk) -> None:
    _post(chunk, {0: chunk.input()} if shape.rank == shape.root else {})
    if shape.rank != shape.root:
        _take(shape, chunk, shape.root, 0, chunk.output())


def gather(shape: Shape, chunk: Chunk) -> None:
    """Also an all-gather."""
    to_all, is_root = shape.collective == "allgather", shape.rank == shape.root
    _post(chunk, {0: chunk.input()} if to_all or not is_root else {})
    for rank in range(shape.size) if to_all or is_root else ():
        _take(shape, chunk, rank, 0, chunk.output(rank))


def scatter(shape: Shape, chunk: Chunk) -> None:
    _post(chunk, _rows_for_others(shape, chunk) if shape.rank == shape.root else {})
    _take(shape, chunk, shape.root, shape.rank, chunk.output())


def alltoall(shape: Shape, chunk: Chunk) -> None:
    _post(chunk, _rows_for_others(shape, chunk))
    for rank in range(shape.size):
        _take(shape, chunk, rank, shape.rank, chunk.output(rank))


WRITERS = {
    "allreduce": reduce,
    "reduce": reduce,
    "reduce_scatter": reduce_scatter,
    "broadcast": broadcast,
    "allgather": gather,
    "gather": gather,
    "scatter": scatter,
    "alltoall": alltoall,
}
