"""`wiresum bench pingpong` and `halo`: a loop in a queue, beside the same loop in plain calls."""

from importlib.resources import files
from pathlib import Path

from wiresum_topologies.units import InputError, within

from ..emulator.fabric import Fabric
from ..model.options import FabricOptions, require_memory
from .collectives import check_effort, check_peers, run_workers
from .sweep import Sweep
from .table import Row

_COLUMNS = "{:>12}  {:<18} {:>12} {:>8} {:>9}"


def _check(sweep: Sweep, ranks: int) -> None:
    if ranks == 1 and "pingpong" in sweep.collectives:
        raise InputError("COLLECTIVE: pingpong needs at least two ranks")
    if (sweep.dtype, sweep.op, sweep.algorithms) != ("float32", "sum", ["auto"]):
        raise InputError("-d, -o and --algorithm do not apply to pingpong and halo")
    check_effort(sweep)
    with within("-e"):
        # Each rank of a halo plays the whole torus too, to check its tile.
        require_memory(ranks * 4 * sweep.sizes[-1] * (ranks if "halo" in sweep.collectives else 1))
    with within("--against"):
        check_peers(sweep)


def _show(rows: list[Row], first: bool) -> list[Row]:
    if first:
        print(f"# {rows[0]['collective']}")
        print("#" + _COLUMNS.format("size (B)", "library", "time (us)", "#wrong", "/ queued")[1:])
    for row in rows:
        label = " ".join(filter(None, [row["library"], row["mode"]]))
        figures = f"{1e6 * row['seconds']:.1f}", row["wrong"]
        ratio = row["seconds"] / rows[0]["seconds"]
        print(_COLUMNS.format(row["bytes"], label, *figures, f"{ratio:.2f}"), flush=True)
    return rows


def run_loops(options: FabricOptions, sweep: Sweep, report: Path | None) -> int:
    _check(sweep, options.ranks)
    worker = ["wiresum_lab.bench.loops_worker", str(files("wiresum_lab") / "liblife.so")]
    return run_workers(Fabric(options), worker, sweep, _show, report)
