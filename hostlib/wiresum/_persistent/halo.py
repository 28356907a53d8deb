"""Which parts of a tile a halo exchange sends, and to whom."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import _arguments
from .._device.buffers import View
from .._errors import BadValueError

_COUNTS = range(1, 1 << 62)


class Strip(NamedTuple):
    view: View
    sending: bool
    peer: int
    side: int  # above zero, and the same at both ends


def _pair(value: Any, name: str) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise BadValueError(f"{name}={value!r} must have two entries: for rows, and for columns")
    return value[0], value[1]


def strips(
    tile: View, rank: int, size: int, ranks: Any, width: Any, periodic: Any, corners: bool
) -> Iterator[Strip]:
    """Ranks lie row by row. The tile's first two axes have `width` ghost cells at either end."""
    grid = [_arguments.integer(n, "ranks", _COUNTS) for n in _pair(ranks, "ranks")]
    if math.prod(grid) != size:
        raise BadValueError(f"ranks={ranks!r} makes {math.prod(grid)} tiles for {size} ranks")
    wraps = _pair(periodic, "periodic") if hasattr(periodic, "__len__") else (periodic, periodic)
    width = _arguments.integer(width, "width", _COUNTS)
    shape = tile.array.shape[: -1 if tile.element.parts > 1 else None]
    if len(shape) < 2 or min(shape[:2]) < 3 * width:
        raise BadValueError(
            f"the tile has the shape {shape}, but a halo of width {width} needs at least "
            f"{3 * width} rows and columns, the ghost cells included"
        )

    inner = slice(width, -width)
    edges = {-1: slice(width, 2 * width), 0: inner, 1: slice(-2 * width, -width)}
    ghosts = {-1: slice(None, width), 0: inner, 1: slice(-width, None)}
    for side, (down, right) in enumerate(itertools.product((-1, 0, 1), repeat=2), 1):
        if not (down or right) or (down and right and not corners):
            continue
        for sending, parts, sign in (False, ghosts, -1), (True, edges, 1):
            row, column = rank // grid[1] + sign * down, rank % grid[1] + sign * right
            if (wraps[0] or 0 <= row < grid[0]) and (wraps[1] or 0 <= column < grid[1]):
                array = tile.array[parts[sign * down], parts[sign * right]]
                view = View(array, tile.element, array.size // tile.element.parts)
                yield Strip(view, sending, row % grid[0] * grid[1] + column % grid[1], side)
