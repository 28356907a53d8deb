"""Each algorithm as a pure function from a call's shape to one rank's schedule.

docs/algorithms.md says what each costs.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ..._engine import Dtype, Encoding
from ..schedule import BARRIER, Chunk, Draft, Schedule
from . import alltoall, flat, hierarchical, pipelines, shared, trees
from .exchanges import Direct, Exchange, Recursive, Ring
from .opening import through_rank_zero
from .pipelines import Pipeline
from .shape import Shape
from .switches import Switches

Algorithm = Callable[[Shape], Schedule]
_Exchange = TypeVar("_Exchange", bound=Exchange)

# Up to so many ranks, an all-to-all's digests go to everyone with the data. Each lists counts for
# every rank, so beyond that they would outweigh short rows.
_MOST_ALL_TO_ALL_CHECK = 32


def _chunked(
    write: Callable[[Shape, Chunk], None], pipeline: Callable[[Shape], Pipeline], shape: Shape
) -> Schedule:
    draft, (stride, depth, maxima_ahead) = Draft(shape.dtype), pipeline(shape)
    for chunk in draft.chunks(shape.elements, stride):
        write(shape, chunk)
    return draft.schedule(depth)._replace(
        encoding=shape.encoding, accumulator=shape.accumulator, maxima_ahead=maxima_ahead
    )


def _exchanging(write: Callable[[_Exchange], None], exchange: type[_Exchange]) -> Algorithm:
    pipeline = pipelines.in_blocks if exchange is Switches else pipelines.in_pieces
    return partial(_chunked, lambda shape, chunk: write(exchange(shape, chunk)), pipeline)


def _in_switches(
    alone: Callable[[Exchange], None], shared: Callable[[Exchange], None]
) -> Algorithm:
    """One way for ranks that are alone on their hosts, and one for those that share them."""
    return lambda shape: _exchanging(
        alone if len(shape.layout.hosts) == shape.size else shared, Switches
    )(shape)


def _along(write: Callable[[trees.Form, Shape, Chunk], None], form: trees.Form) -> Algorithm:
    return lambda shape: _chunked(
        partial(write, form), pipelines.in_pieces if shape.rows > 1 else pipelines.hop_by_hop, shape
    )


def _all_to_all(write: Callable[[Shape, Draft, int], None], shape: Shape) -> Schedule:
    draft, (stride, depth, _) = Draft(shape.dtype), pipelines.in_pieces(shape)
    write(shape, draft, stride)
    return draft.schedule(depth)._replace(all_to_all_check=shape.size <= _MOST_ALL_TO_ALL_CHECK)


def _shared(shape: Shape) -> Schedule:
    return _chunked(shared.WRITERS[shape.collective], pipelines.in_arena, shape)


def _opening(shape: Shape) -> Schedule:
    """The data goes the way of the digests, and floats are added in float64."""
    in_messages = partial(_chunked, through_rank_zero, pipelines.at_one_rank)
    steps = (_shared if shape.layout.arena else in_messages)(shape)
    return steps._replace(accumulator=shape.widest_accumulator)


def _symmetric(
    one_level: Callable[[Exchange], None], two_levels: Callable[[Exchange], None]
) -> dict[str, Algorithm]:
    return {
        "opening": _opening,
        "shared": _shared,
        "direct": _exchanging(one_level, Direct),
        "ring": _exchanging(one_level, Ring),
        "recursive": _exchanging(one_level, Recursive),
        "network": _in_switches(one_level, two_levels),
        "hierarchical-ring": _exchanging(two_levels, Ring),
        "hierarchical-recursive": _exchanging(two_levels, Recursive),
    }


def _rooted(write: Callable[[trees.Form, Shape, Chunk], None]) -> dict[str, Algorithm]:
    return {
        "opening": _opening,
        "shared": _shared,
        "ring": _along(write, trees.chain),
        "tree": _along(write, trees.binary),
        "recursive": _along(write, trees.binomial),
    }


_ALLTOALL: dict[str, Algorithm] = {
    "direct": partial(_all_to_all, alltoall.direct),
    "pairwise": partial(_all_to_all, alltoall.pairwise),
    "fast": alltoall.fast,
}

ALGORITHMS: dict[str, dict[str, Algorithm]] = {
    "allreduce": {
        **_symmetric(flat.allreduce, hierarchical.allreduce),
        "tree": _along(trees.allreduce, trees.binary),
    },
    "reduce_scatter": _symmetric(flat.reduce_scatter, hierarchical.reduce_scatter),
    "allgather": _symmetric(flat.allgather, hierarchical.allgather),
    "reduce": {
        **_rooted(trees.reduce),
        "direct": _exchanging(flat.reduce_in_pieces, Direct),
        "network": _in_switches(flat.reduce_at_root, hierarchical.reduce),
    },
    "broadcast": {
        **_rooted(trees.broadcast),
        "direct": _exchanging(flat.broadcast_in_pieces, Direct),
        "network": _in_switches(flat.broadcast_from_root, hierarchical.broadcast),
    },
    "gather": {**_rooted(trees.gather), "direct": _along(trees.gather, trees.star)},
    "scatter": {**_rooted(trees.scatter), "direct": _along(trees.scatter, trees.star)},
    "alltoall": {"opening": _opening, "shared": _shared, **_ALLTOALL},
    "alltoallv": _ALLTOALL,
}

# Users' own, which "auto" never chooses.
REGISTERED: dict[str, dict[str, Algorithm]] = {collective: {} for collective in ALGORITHMS}


def in_chunks(write: Callable[[Shape, Chunk], None]) -> Algorithm:
    """The algorithm whose steps for one chunk this writes."""
    return partial(_chunked, write, pipelines.in_pieces)


def beyond_switches(shape: Shape) -> str | None:
    """Why switches that do aggregate cannot take this call."""
    if shape.op not in ("", "sum", "avg"):
        return f"switches only add, and op is {shape.op}"
    if shape.accumulator is Dtype.int128 and len(shape.layout.hosts) < shape.size:
        return "a host's total for the mean of 64-bit integers fits no lane"
    if shape.encoding is Encoding.GUARDED_LANES and shape.collective != "allreduce":
        return "only the host that gets a sum would see that it is faint"
    return None


def schedule(algorithm: str, shape: Shape) -> Schedule:
    if shape.collective == "alltoallv":
        return _ALLTOALL[algorithm](shape)
    if shape.elements == 0:
        return BARRIER
    if shape.size == 1:
        return _opening(shape)
    return (ALGORITHMS[shape.collective] | REGISTERED[shape.collective])[algorithm](shape)
