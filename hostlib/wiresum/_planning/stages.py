"""The plan of a "fast" all-to-all, for those who want to look at it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _arguments, _engine
from .._errors import BadTypeError, BadValueError

_MOST_BYTES = (1 << 63) - 1


@dataclass(frozen=True)
class AlltoallvPlan:
    """In a stage, each host sends to at most one other, and receives from at most one."""

    stages: list[list[tuple[int, int, int]]]  # source host, destination host, bytes


def plan_alltoallv(matrix: npt.ArrayLike, ranks_per_host: int | Iterable[int]) -> AlltoallvPlan:
    """`matrix[i][j]` is the bytes that rank i sends to rank j. Ranks are numbered host by host."""
    cells = _square(matrix)
    hosts = _hosts(ranks_per_host, len(cells))
    if cells.dtype != np.int64:
        _require_bytes(cells)
    stages = _engine.stages(np.ascontiguousarray(cells, np.int64), hosts)
    if stages is None:
        _require_bytes(cells)
        raise BadValueError("the matrix adds up to 2^63 bytes or more")
    return AlltoallvPlan(stages)


def _square(matrix: npt.ArrayLike) -> npt.NDArray[Any]:
    try:
        cells = np.asarray(matrix)
    except ValueError as error:
        raise BadValueError("the matrix must be square, but its rows differ in length") from error
    if cells.ndim != 2 or not 0 < cells.shape[0] == cells.shape[1]:
        raise BadValueError(
            f"the matrix must have a row and a column for each rank, not the shape {cells.shape}"
        )
    if cells.dtype.kind not in "iuf":
        raise BadTypeError(f"the matrix must hold integers below 2^63, not {cells.dtype}")
    return cells


def _require_bytes(cells: npt.NDArray[Any]) -> None:
    with np.errstate(invalid="ignore"):
        whole = cells.astype(np.int64)
    if len(wrong := np.argwhere((whole < 0) | (whole != cells))):
        source, destination = wrong[0]
        raise BadValueError(
            f"rank {source} sends {cells[source, destination]} bytes to rank {destination}, "
            f"but that must be a whole number from 0 to {_MOST_BYTES:,}"
        )


def _hosts(ranks_per_host: int | Iterable[int], ranks: int) -> list[int]:
    valid = range(1, ranks + 1)
    if type(ranks_per_host) is int or np.isscalar(ranks_per_host):
        each = _arguments.integer(ranks_per_host, "ranks_per_host", valid)
        hosts = [each] * (ranks // each)
    elif isinstance(ranks_per_host, Iterable):
        hosts = [_arguments.integer(each, "ranks_per_host", valid) for each in ranks_per_host]
    else:
        raise BadTypeError(f"ranks_per_host={ranks_per_host!r} must be an integer, or a list")
    if sum(hosts) != ranks:
        raise BadValueError(
            f"ranks_per_host={ranks_per_host} does not fit the matrix's {ranks} ranks; "
            "for hosts that differ, list the number on each"
        )
    return hosts
