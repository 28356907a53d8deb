"""What the runs that differ only in their seeds say together."""

import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from scipy.special import stdtrit

from .scenarios import Plan

_Item = TypeVar("_Item")


class Spread(NamedTuple):
    values: list[float]  # of the runs that were right
    failed: int

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Any]], column: str) -> Self:
        cells = [row[column] for row in rows]
        return cls([cell for cell in cells if cell is not None], cells.count(None))

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.values) if self.values else None

    @property
    def margin(self) -> float | None:
        """Half the width of the mean's 95% confidence interval, by Student's t."""
        if (count := len(self.values)) < 2:
            return None
        return float(stdtrit(count - 1, 0.975) * statistics.stdev(self.values) / count**0.5)


def grouped(plans: Sequence[Plan], items: Sequence[_Item]) -> dict[str, list[_Item]]:
    """An item for each plan, by its name without the seed. Runs with one name stay apart."""
    groups: dict[str, list[_Item]] = {}
    uses: Counter[str] = Counter()
    for plan, item in zip(plans, items, strict=True):
        uses[plan.name] += 1
        name = plan.name_by([key for key in plan.swept if key != "seed"]) or "all seeds"
        groups.setdefault(name + f" ({uses[plan.name]})" * (uses[plan.name] > 1), []).append(item)
    return groups
