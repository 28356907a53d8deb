"""Everything through rank 0, in the packets of the opening round: two hops, and the fewest."""

from collections.abc import Callable, Sequence

from ..._engine import Action
from ..schedule import Chunk, Span
from .exchanges import absorb
from .shape import Shape


def _rows_given(shape: Shape, rank: int) -> int:
    if shape.collective in ("broadcast", "scatter") and rank != shape.root:
        return 0
    return 1 if shape.collective in ("allgather", "gather") else shape.rows


def _rows_taken(shape: Shape, rank: int) -> int:
    if shape.collective in ("reduce", "gather") and rank != shape.root:
        return 0
    if shape.collective == "broadcast" and rank == shape.root:
        return 0
    return 1 if shape.collective in ("reduce_scatter", "scatter") else shape.rows


def _reduce(shape: Shape, chunk: Chunk, own: Sequence[Span]) -> Callable[[int], Sequence[Span]]:
    """In rank order, and floats in float64."""
    total = chunk.scratch(shape.widest_accumulator, len(own) * chunk.length)
    chunk.collect(own, total)
    absorb(shape, chunk, range(1, shape.size), total)
    result = chunk.scratch(shape.dtype, total.length)
    chunk.copy(total, result, divisor=shape.divisor)
    rows = result.cut(len(own))
    return lambda rank: [rows[rank] if shape.collective == "reduce_scatter" else result]


def _sort(shape: Shape, chunk: Chunk, own: Sequence[Span]) -> Callable[[int], Sequence[Span]]:
    given = [own]
    for rank in range(1, shape.size):
        count = _rows_given(shape, rank)
        rows = chunk.scratch(shape.dtype, count * chunk.length)
        chunk.receive(rank, rows)
        given.append(rows.divide([chunk.length] * count))
    personal = shape.collective in ("scatter", "alltoall")
    return lambda rank: [rows[rank if personal else 0] for rows in given if rows]


def through_rank_zero(shape: Shape, chunk: Chunk) -> None:
    given = [chunk.input(row) for row in range(_rows_given(shape, shape.rank))]
    taken = [chunk.output(row) for row in range(_rows_taken(shape, shape.rank))]
    if shape.rank != 0:
        chunk.send(0, *given)
        chunk.receive(0, *taken)
        return
    result_for = (_reduce if shape.op else _sort)(shape, chunk, given)
    chunk.step(Action.AGREE)  # or the data would leave before the verdict, in packets of its own
    for rank in range(1, shape.size):
        if _rows_taken(shape, rank):
            chunk.send(rank, *result_for(rank))
    if taken:
        for source, target in zip(result_for(0), taken, strict=True):
            chunk.copy(source, target)
