"""The table of `wiresum bench`: nccl-tests' columns, and a few more."""

from collections.abc import Sequence
from typing import Any

from ..model.workloads import COLLECTIVES
from .peers import BARRIER_BELOW
from .sweep import Sweep

Row = dict[str, Any]

_COLUMNS = "{:>12} {:>11} {:>9} {:>7}  {:<35} {:>12} {:>8} {:>8} {:>7} {:>6} {:>8} {:>8} {:>8}"
_HEADINGS = (
    "size count type redop library time algbw busbw #wrong link sent recv speed-up",
    "(B) (elements) _ _ _ (us) (MB/s) (MB/s) _ (%) (x) (x) (x)",
)
_UNEVEN_COLUMNS, _UNEVEN_HEADINGS = " {:>7} {:>8}", ("bound drops", "(x) (pkts)")
_LOOP_COLUMNS = "{:>12}  {:<18} {:>12} {:>8} {:>9}"


def _number(value: float | None, digits: int, scale: float = 1) -> str:
    return "-" if value is None else f"{value * scale:.{digits}f}"


def _label(row: Row) -> str:
    """Such as `wiresum auto:ring`, `wiresum tree` or `gloo+barrier`."""
    if row["library"] != "wiresum":
        return str(row["library"] + "+barrier" * row["with_barrier"])
    if not COLLECTIVES[row["collective"]].has_algorithms:
        return "wiresum"
    return "wiresum " + ":".join(dict.fromkeys(filter(None, [row["algorithm"], row["choice"]])))


def _line(row: Row, sweep: Sweep, ranks: int) -> str:
    collective, algbw = COLLECTIVES[row["collective"]], row["bytes"] / row["seconds"] / 1e6
    line = _COLUMNS.format(
        row["bytes"],
        row["count"],
        sweep.dtype if row["bytes"] else "-",
        sweep.op if collective.reduces else "-",
        _label(row),
        _number(row["seconds"], 1, 1e6),
        _number(algbw, 2),
        _number(algbw, 2, collective.bus_factor(ranks)),
        row["wrong"],
        _number(row["link_share"], 1, 100),
        _number(row["sent_ratio"], 3),
        _number(row["received_ratio"], 3),
        "" if row["speed_up"] is None else _number(row["speed_up"], 2),
    )
    if row["drops"] is None:
        return line.rstrip()
    bound = row["lower_bound_seconds"]
    return line + _UNEVEN_COLUMNS.format(
        _number(bound and row["seconds"] / bound, 2), _number(row["drops"], 1)
    )


def print_heading(collective: str) -> None:
    print(f"# {collective}")
    for heading, more in zip(_HEADINGS, _UNEVEN_HEADINGS, strict=True):
        line = _COLUMNS.format(*heading.split())
        if collective == "alltoallv":
            line += _UNEVEN_COLUMNS.format(*more.split())
        print("#" + line.replace("_", " ")[1:], flush=True)


def print_rows(rows: Sequence[Row], sweep: Sweep, ranks: int) -> None:
    print("\n".join(_line(row, sweep, ranks) for row in rows), flush=True)


def print_loop_rows(rows: Sequence[Row], first: bool) -> None:
    if first:
        print(f"# {rows[0]['collective']}")
        print(
            "#" + _LOOP_COLUMNS.format("size (B)", "library", "time (us)", "#wrong", "/ queued")[1:]
        )
    for row in rows:
        label = " ".join(filter(None, [row["library"], row["mode"]]))
        figures = f"{1e6 * row['seconds']:.1f}", row["wrong"]
        ratio = row["seconds"] / rows[0]["seconds"]
        print(_LOOP_COLUMNS.format(row["bytes"], label, *figures, f"{ratio:.2f}"), flush=True)


def print_verdict(rows: Sequence[Row]) -> None:
    """For each algorithm, where it did worst against the better peer."""
    if any(row["with_barrier"] for row in rows):
        print(
            f"# +barrier: below {BARRIER_BELOW >> 10} KiB a peer's rooted call is followed by its "
            "barrier, since wiresum's checks that the ranks agree"
        )
    compared = [row for row in rows if row["speed_up"] is not None]
    for algorithm in dict.fromkeys(row["algorithm"] for row in compared):
        own = (row for row in compared if row["algorithm"] == algorithm)
        worst = min(own, key=lambda row: row["speed_up"])
        print(
            f"# worst speed-up of {algorithm} over the better peer: {worst['speed_up']:.2f}, "
            f"for {worst['collective']} of {worst['bytes']:,} bytes"
        )
