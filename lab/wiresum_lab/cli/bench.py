"""`wiresum bench`"""

from typing import Annotated

from typer import Argument, Option

from wiresum._communicator import ALGORITHMS, OPS
from wiresum_topologies.units import InputError, parse_duration, parse_names, within

from ..bench import spellings
from ..bench.collectives import run_bench, size_of_traffic
from ..bench.loops import LOOPS
from ..bench.peers import PEERS
from ..bench.queues import run_loops
from ..bench.sweep import Sweep
from ..model.options import FabricOptions
from ..model.workloads import COLLECTIVES
from .flags import Report, StepFactor, parse_sizes, takes_fabric_options


@takes_fabric_options
def command(
    options: FabricOptions,
    collective: Annotated[
        str,
        Argument(
            help=f"{', '.join(COLLECTIVES)}; several, with commas; or all. Or pingpong, or halo.",
            show_default=False,
        ),
    ],
    minbytes: Annotated[
        str | None, Option("-b", "--minbytes", metavar="SIZE", help="By default 1K, or -e if less.")
    ] = None,
    maxbytes: Annotated[
        str | None,
        Option("-e", "--maxbytes", metavar="SIZE", help="By default 16M, or -b if more."),
    ] = None,
    stepfactor: StepFactor = 4,
    budget: Annotated[str, Option(metavar="TIME", help="For each size and library.")] = "0.5s",
    iters: Annotated[
        int | None,
        Option("-n", "--iters", metavar="N", help="Timed calls a size. By default, by the budget."),
    ] = None,
    warmup: Annotated[
        int | None,
        Option(
            "-w", "--warmup", "--warmup_iters", metavar="N", help="Calls before those; 1 or none."
        ),
    ] = None,
    dtype: Annotated[
        str, Option("-d", "--dtype", "--datatype", help="NumPy's or nccl-tests' name, or bfloat16.")
    ] = "float32",
    op: Annotated[str, Option("-o", "--op", help=", ".join(OPS) + ".")] = "sum",
    precision: Annotated[str, Option(help="full, or fast for 16-bit floats.")] = "full",
    algorithm: Annotated[str, Option(help=f"{', '.join(ALGORITHMS)}; several; or all.")] = "auto",
    against: Annotated[str, Option(metavar="gloo,mpi", help="Time these libraries too.")] = "",
    traffic: Annotated[
        str, Option(metavar="zipf|uniform|FILE", help="Of an alltoallv. A file is CSV or .npy.")
    ] = "zipf",
    report: Report = None,
) -> int:
    dtype, op = spellings.DTYPES.get(dtype, dtype), spellings.OPS.get(op, op)
    with within("COLLECTIVE"):
        collectives = parse_names(spellings.own_collectives(collective), [*COLLECTIVES, *LOOPS])
        if collective.strip() == "all":
            collectives = list(COLLECTIVES)
        loops = collectives[0] in LOOPS
        if any((name in LOOPS) != loops for name in collectives):
            raise InputError("pingpong and halo cannot share a run with the collectives")
    with within("--algorithm"):
        algorithms = parse_names(algorithm, ALGORITHMS)
    with within("--against"):
        peers = parse_names(against, PEERS) if against.strip() else []
    with within("--budget"):
        seconds = parse_duration(budget)
    sizes = parse_sizes(minbytes, maxbytes, stepfactor, ("32", "1M") if loops else ("1K", "16M"))
    if traffic != "zipf" and "alltoallv" not in collectives:
        raise InputError("--traffic applies to alltoallv alone")
    if (size := size_of_traffic(traffic, options.ranks, dtype)) and not (minbytes or maxbytes):
        sizes = [size]
    what, effort = (collectives, sizes, dtype, op, algorithms), (iters, warmup, seconds)
    sweep = Sweep(*what, *effort, peers, options.seed, traffic, precision)
    return (run_loops if loops else run_bench)(options, sweep, report)
