"""The commands and their flags."""

import importlib.metadata
import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from wiresum._communicator import ALGORITHMS, OPS
from wiresum_topologies.units import (
    InputError,
    parse_duration,
    parse_names,
    parse_size,
    require_between,
    require_one_of,
    within,
)

from ..bench import spellings
from ..bench.collectives import run_bench, size_of_traffic, sizes_between
from ..bench.loops import LOOPS
from ..bench.peers import PEERS
from ..bench.queues import run_loops
from ..bench.sweep import Sweep
from ..emulator import sandbox
from ..emulator.fabric import Fabric
from ..emulator.launch import EmulatedRun, no_workers, see_through
from ..emulator.mpi import MpiWorkers, require_mpirun
from ..emulator.workers import Workers
from ..exits import run_to_exit
from ..experiments.demo import run_demo
from ..experiments.experiment import run_experiment
from ..experiments.soak import run_soak
from ..inspect.ctl import TOPICS, show
from ..inspect.doctor import examine
from ..inspect.tree import show_tree
from ..model.options import SIMULATED, FabricOptions, takes_fabric_options, takes_simulated_fabric
from ..model.reports import require_writable, write_report
from ..model.scenarios import checked_run
from ..model.simulation import KEYS
from ..model.workloads import COLLECTIVES
from ..sim.command import run_sim
from ..terminal import say
from ..tune.survey import TUNED, run_tune

app = typer.Typer(
    help="Sums tensors inside an emulated network.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Report = Annotated[Path | None, Option(metavar="FILE.json", help="Write the results here too.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"wiresum {importlib.metadata.version('wiresum')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
@takes_fabric_options
def demo(
    options: FabricOptions,
    steps: Annotated[int, Option(metavar="N", help="Training steps.")] = 50,
    report: Report = None,
) -> None:
    """Train a network on handwritten digits, with its gradients summed in the switches."""
    with within("--steps"):
        require_between(1, steps, 100_000)
    require_writable(report)
    raise typer.Exit(run_demo(options, steps, report))


@app.command(context_settings={"allow_interspersed_args": False})
@takes_fabric_options
def run(
    options: FabricOptions,
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", show_default=False)],
    mpi: Annotated[bool, Option("--mpi", help="Start it through mpirun, over TCP.")] = False,
    report: Report = None,
) -> None:
    """Start a fabric, run COMMAND once for each rank, and take everything down."""
    if shutil.which(command[0], path=sandbox.search_path()) is None:
        raise InputError(f"{command[0]!r} is not a program on PATH, or is not executable")
    require_writable(report)
    if mpi:
        with within("--mpi"):
            require_mpirun()
    fabric = Fabric(options)
    outcome = see_through(fabric, (MpiWorkers if mpi else Workers)(fabric, command))
    write_report(report, options, **outcome)
    raise typer.Exit(outcome["status"])


@app.command()
@takes_fabric_options
def up(options: FabricOptions) -> None:
    """Start a fabric, and give the Mininet prompt."""
    from mininet.cli import CLI
    from mininet.log import setLogLevel

    for fault in options.faults:
        if not fault.hops and fault.target in options.workers:
            raise InputError(f"--fault: {fault.text}: `up` starts no workers to strike")
    fabric = Fabric(options, interactive=True)
    for host in options.workers:
        environment = fabric.environment(options.rank_hosts.index(host))
        settings = (f"{key}={value}" for key, value in environment.items())
        fabric.net[host].cmd(shlex.join(["export", *settings]))
    say("ready. Try `pingall`, or `sh wiresum ctl counters`; `exit` takes it all down")
    setLogLevel("output")
    emulated = EmulatedRun(fabric, no_workers)
    CLI(fabric.net)
    raise typer.Exit(emulated.finish({"status": 0})["status"])


@app.command()
@takes_fabric_options
def bench(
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
    stepfactor: Annotated[
        int, Option("-f", "--stepfactor", metavar="N", help="From one size to the next.")
    ] = 4,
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
) -> None:
    """Time collectives over a sweep of sizes, and check every result."""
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
    with within("-b"):
        least = parse_size(minbytes or ("32" if loops else "1K"))
    with within("-e"):
        most = parse_size(maxbytes or ("1M" if loops else "16M"))
    sizes = sizes_between(
        least if minbytes else min(least, most), most if maxbytes else max(least, most), stepfactor
    )
    if traffic != "zipf" and "alltoallv" not in collectives:
        raise InputError("--traffic applies to alltoallv alone")
    if (size := size_of_traffic(traffic, options.ranks, dtype)) and not (minbytes or maxbytes):
        sizes = [size]
    require_writable(report)
    what, effort = (collectives, sizes, dtype, op, algorithms), (iters, warmup, seconds)
    sweep = Sweep(*what, *effort, peers, options.seed, traffic, precision)
    raise typer.Exit((run_loops if loops else run_bench)(options, sweep, report))


@app.command()
@takes_fabric_options
def tune(
    options: FabricOptions,
    out: Annotated[Path, Option(metavar="FILE.json", help="The tuning.")] = Path("tuning.json"),
    extend: Annotated[
        Path | None, Option(metavar="FILE.json", help="Train on this tuning's samples too.")
    ] = None,
    collectives: Annotated[str, Option(help=f"{', '.join(TUNED)}; several; or all.")] = "all",
    minbytes: Annotated[str, Option("-b", "--minbytes", metavar="SIZE")] = "64",
    maxbytes: Annotated[str, Option("-e", "--maxbytes", metavar="SIZE")] = "1M",
    stepfactor: Annotated[
        int, Option("-f", "--stepfactor", metavar="N", help="From one size to the next.")
    ] = 4,
    budget: Annotated[str, Option(metavar="TIME", help="For each case and algorithm.")] = "0.1s",
) -> None:
    """Time every algorithm on a fabric, and train the choice that "auto" makes."""
    with within("--collectives"):
        names = parse_names(collectives, TUNED)
    with within("--budget"):
        seconds = parse_duration(budget)
    with within("-b"):
        least = parse_size(minbytes)
    with within("-e"):
        most = parse_size(maxbytes)
    require_writable(out, "--out")
    sizes = sizes_between(least, most, stepfactor)
    raise typer.Exit(run_tune(options, names, sizes, seconds, out, extend))


@app.command()
def experiment(
    file: Annotated[Path, Argument(metavar="FILE.toml", show_default=False)],
    out: Annotated[Path | None, Option(metavar="DIR", help="By default results/FILE.")] = None,
    switch: Annotated[
        str | None, Option(metavar="TARGET", help=f"In place of the file's; also {SIMULATED}.")
    ] = None,
) -> None:
    """Run a scenario of jobs, background traffic and faults. Write JSON and plots."""
    raise typer.Exit(run_experiment(file, out, switch))


@app.command()
@takes_simulated_fabric
def sim(
    options: FabricOptions,
    size: Annotated[str, Option(metavar="BYTES", help="Of a rank's largest buffer.")] = "4MiB",
    payload: Annotated[
        str | None, Option(metavar="BYTES", help="In a packet. By default, what fits the MTU.")
    ] = None,
    delay: Annotated[str, Option(metavar="TIME", help="Of every link.")] = "300ns",
    jitter: Annotated[str, Option(metavar="TIME", help="The most that is added to that.")] = "0s",
    buffer: Annotated[
        str | None, Option(metavar="BYTES", help="Before every link. By default, 64 jumbo frames.")
    ] = None,
    noise: Annotated[
        str | None, Option(metavar="SHARE:TIME", help="Such as 1%:1us: ranks' packets leave late.")
    ] = None,
    collective: Annotated[str, Option(metavar="NAME", help="Of float32.")] = "allreduce",
    algorithm: Annotated[
        str | None, Option(metavar="NAME", help="By default network, where that applies.")
    ] = None,
    traffic: Annotated[str, Option(metavar="zipf|uniform", help="Of an alltoallv.")] = "zipf",
    calls: Annotated[int, Option(metavar="N", help="One after the other.")] = 1,
    jobs: Annotated[int, Option(metavar="N", help="At once, on the same hosts.")] = 1,
    groups: Annotated[int, Option(metavar="N", help="Split the hosts into so many jobs.")] = 1,
    report: Report = None,
) -> None:
    """Run a collective on the same fabric in simulated time, with up to 1,024 hosts."""
    given = payload, delay, jitter, buffer, noise, collective, algorithm, traffic, groups
    planned = checked_run("sim", options, size, calls, jobs, dict(zip(KEYS, given, strict=True)))
    require_writable(report)
    raise typer.Exit(run_sim(planned, report))


@app.command()
@takes_fabric_options
def soak(
    options: FabricOptions,
    collectives: Annotated[int, Option(metavar="N", help="How many to run.")] = 1000,
    report: Report = None,
) -> None:
    """Check many collectives under a seeded storm of every kind of fault."""
    with within("--collectives"):
        require_between(1, collectives, 1_000_000)
    require_writable(report)
    raise typer.Exit(run_soak(options, collectives, report))


@app.command()
def tree(
    captures: Annotated[Path, Argument(metavar="DIR", help="As --pcap wrote it.")],
    block: Annotated[int, Option(metavar="N", help="Its sequence number.")] = 0,
    job: Annotated[str | None, Option(metavar="HEX", help="If several have that block.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE.png", help="By default in DIR.")] = None,
) -> None:
    """List and draw the tree that one block took."""
    show_tree(captures, block, job, out)


@app.command()
def ctl(
    topic: Annotated[str, Argument(metavar="|".join(TOPICS), show_default=False)],
    switch: Annotated[str | None, Option(metavar="NAME", help="Only this switch.")] = None,
    fabric: Annotated[str | None, Option(metavar="NAME", help="If several are running.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one line of JSON.")] = False,
    watch: Annotated[bool, Option("--watch", help="Ask again until the fabric ends.")] = False,
) -> None:
    """Ask the controller of a running fabric."""
    require_one_of(TOPICS, topic)
    show(topic, fabric, switch, as_json, watch)


@app.command()
def doctor() -> None:
    """Say what this machine has and lacks, and how to get it."""
    raise typer.Exit(0 if examine() else 1)


def run_command_line() -> None:
    run_to_exit(lambda: app(prog_name="wiresum"))
