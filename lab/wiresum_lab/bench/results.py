"""Shows a benchmark's rows as they come, and keeps them for the report."""

from collections.abc import Callable

from ..terminal import say
from .loops import LOOPS
from .sweep import Sweep
from .table import Row, print_heading, print_loop_rows, print_rows, print_verdict


class Results:
    """`rate` is that of the links, or zero. `bound` gives an alltoallv's least possible time."""

    def __init__(
        self,
        sweep: Sweep,
        ranks: int,
        rate: int = 0,
        bound: Callable[[Row], float | None] = lambda row: None,
    ) -> None:
        self._sweep, self._ranks, self._rate, self._bound = sweep, ranks, rate, bound
        self._of_loops = sweep.collectives[0] in LOOPS
        self.rows: list[Row] = []

    def add(self, rows: list[Row]) -> None:
        """Those of one collective and size."""
        first = not self.rows or self.rows[-1]["collective"] != rows[0]["collective"]
        self.rows += rows
        if self._of_loops:
            print_loop_rows(rows, first)
            return
        self._compare(rows)
        if first:
            print_heading(rows[0]["collective"])
        print_rows(rows, self._sweep, self._ranks)

    def conclude(self) -> int:
        """Returns a status: 1 if any result was wrong."""
        if not self._of_loops:
            print_verdict(self.rows)
        if wrong := any(row["wrong"] for row in self.rows):
            say("some results were wrong")
        return int(wrong)

    def _compare(self, rows: list[Row]) -> None:
        """Adds how they stand to the link, and to the peers."""
        best = min((row["seconds"] for row in rows if row["library"] != "wiresum"), default=None)
        for row in rows:
            goodput = row["goodput_bits_per_second"] = 8 * row["bytes"] / row["seconds"]
            row["link_share"] = goodput / self._rate if self._rate else None
            ours = row["library"] == "wiresum"
            row["speed_up"] = best / row["seconds"] if best and ours else None
            row["lower_bound_seconds"] = self._bound(row)
