"""The flags of `wiresum bench`. They are data, since `--no-fabric` must read them without typer."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from wiresum._device.buffers import OPS
from wiresum._planning import plugins
from wiresum._planning.planner import algorithm_names
from wiresum_topologies.units import (
    InputError,
    parse_duration,
    parse_names,
    parse_size,
    require_between,
    within,
)

from ..files import require_writable
from ..model.matrices import PATTERNS, mean_piece, read_counts
from ..model.workloads import COLLECTIVES, dtype_of
from . import spellings
from .checks import check_collectives, check_dtype, check_loops
from .loops import LOOPS
from .peers import PEERS
from .sweep import Sweep

COLLECTIVE_HELP = f"{', '.join(COLLECTIVES)}; several, with commas; or all. Or pingpong, or halo."


class Flag(NamedTuple):
    spellings: str  # with spaces between them
    kind: type
    default: object
    metavar: str | None
    help: str


FLAGS = {
    "minbytes": Flag("-b --minbytes", str, None, "SIZE", "By default 1K, or -e if less."),
    "maxbytes": Flag("-e --maxbytes", str, None, "SIZE", "By default 16M, or -b if more."),
    "stepfactor": Flag("-f --stepfactor", int, 4, "N", "From one size to the next."),
    "budget": Flag("--budget", str, "0.5s", "TIME", "For each size and library."),
    "iters": Flag("-n --iters", int, None, "N", "Timed calls a size. By default, by the budget."),
    "warmup": Flag("-w --warmup --warmup_iters", int, None, "N", "Calls before those; 1 or none."),
    "dtype": Flag(
        "-d --dtype --datatype", str, "float32", None, "NumPy's or nccl-tests' name, or bfloat16."
    ),
    "op": Flag("-o --op", str, "sum", None, ", ".join(OPS) + "."),
    "precision": Flag("--precision", str, "full", None, "full, or fast for 16-bit floats."),
    "algorithm": Flag(
        "--algorithm", str, "auto", None, f"{', '.join(algorithm_names())}; several; or all."
    ),
    "torch": Flag("--torch", bool, False, None, "Call wiresum through torch.distributed."),
    "against": Flag("--against", str, "", "gloo,mpi", "Time these libraries too."),
    "traffic": Flag(
        "--traffic", str, "zipf", "zipf|uniform|FILE", "Of an alltoallv. A file is CSV or .npy."
    ),
    "report": Flag("--report", Path, None, "FILE.json", "Write the results here too."),
    "no_fabric": Flag(
        "--no-fabric",
        bool,
        False,
        None,
        "Be one rank of a job that torchrun, mpirun or srun started.",
    ),
}


class Job(NamedTuple):
    """Where a sweep is to run."""

    ranks: int
    ranks_here: int  # on this machine
    seed: int
    unfit: Collection[str]  # algorithms that `all` leaves out, since they cannot run there


def unfit_algorithms(hosts: int, switches_sum: bool, has_reducers: bool) -> list[str]:
    fit = {"shared": hosts == 1, "network": hosts > 1 and switches_sum, "reducers": has_reducers}
    return [name for name, runs in fit.items() if not runs]


def parse_sweep(collective: str, given: Any, job: Job) -> Sweep:
    """`given` has an attribute for each of the flags."""
    with within("--report"):
        require_writable(given.report)
    with within("COLLECTIVE"):
        collectives = parse_names(spellings.own_collectives(collective), [*COLLECTIVES, *LOOPS])
        if collective.strip() == "all":
            collectives = list(COLLECTIVES)
        loops = collectives[0] in LOOPS
        if any((name in LOOPS) != loops for name in collectives):
            raise InputError("pingpong and halo cannot share a run with the collectives")
    with within("--algorithm"):
        plugins.load_named()
        algorithms = parse_names(given.algorithm, algorithm_names())
        if given.algorithm.strip() == "all":
            algorithms = [name for name in algorithms if name not in job.unfit]
    with within("--against"):
        peers = parse_names(given.against, PEERS) if given.against.strip() else []
    with within("--budget"):
        budget = parse_duration(given.budget)
    defaults = ("32", "1M") if loops else ("1K", "16M")
    sizes = parse_sizes(given.minbytes, given.maxbytes, given.stepfactor, defaults)
    check_dtype(dtype := spellings.DTYPES.get(given.dtype, given.dtype))
    if given.traffic != "zipf" and "alltoallv" not in collectives:
        raise InputError("--traffic applies to alltoallv alone")
    if given.traffic not in PATTERNS:
        with within("--traffic"):
            piece = mean_piece(read_counts(Path(given.traffic), job.ranks))
        if piece and not (given.minbytes or given.maxbytes):  # the file's counts stay as they are
            sizes = [job.ranks * piece * dtype_of(dtype).itemsize]
    what = collectives, sizes, dtype, spellings.OPS.get(given.op, given.op), algorithms
    effort = given.iters, given.warmup, budget
    sweep = Sweep(*what, *effort, peers, job.seed, given.traffic, given.precision, given.torch)
    (check_loops if loops else check_collectives)(sweep, job.ranks, job.ranks_here)
    return sweep


def parse_sizes(
    minbytes: str | None, maxbytes: str | None, factor: int, defaults: tuple[str, str]
) -> list[int]:
    """From -b to -e. The default of each gives way to the other, if that is given."""
    with within("-b"):
        least = parse_size(minbytes or defaults[0])
    with within("-e"):
        most = parse_size(maxbytes or defaults[1])
    with within("-f"):
        require_between(2, factor, 1 << 30)
    least, most = least if minbytes else min(least, most), most if maxbytes else max(least, most)
    if not 0 < least <= most:
        raise InputError(f"-b must be above 0 and at most -e, but they are {least:,} and {most:,}")
    sizes = [least]
    while sizes[-1] * factor <= most:
        sizes.append(sizes[-1] * factor)
    return sizes
