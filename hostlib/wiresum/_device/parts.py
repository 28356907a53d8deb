"""Several arrays that the engine takes as one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy.typing as npt


@dataclass(frozen=True, slots=True)
class Parts:
    """Arrays of one dtype, end to end."""

    parts: tuple[npt.NDArray[Any], ...]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def shape(self) -> tuple[int, ...]:
        (only,) = self.parts
        return only.shape

    def __getitem__(self, index: tuple[slice, ...]) -> "Parts":
        (only,) = self.parts
        return replace(self, parts=(only[index],))


def may_meet(some: Sequence[npt.NDArray[Any]], others: Sequence[npt.NDArray[Any]]) -> bool:
    """As NumPy's `may_share_memory`, by bounds. There may be a part for each of many ranks."""
    sides = enumerate((some, others))
    spans = sorted((*_bounds(part), side) for side, parts in sides for part in parts if part.size)
    reach = [0, 0]
    for start, end, side in spans:
        if start < reach[1 - side]:
            return True
        reach[side] = max(reach[side], end)
    return False


def _bounds(array: npt.NDArray[Any]) -> tuple[int, int]:
    steps = [
        (length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)
    ]
    start = array.ctypes.data + sum(step for step in steps if step < 0)
    return start, start + sum(map(abs, steps)) + array.itemsize
