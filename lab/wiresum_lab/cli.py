"""The commands and their flags."""

import os
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from mininet.cli import CLI
from mininet.log import setLogLevel
from typer import Argument, Option

import wiresum
from wiresum_controller.questions import ControllerError
from wiresum_topologies.emulation import EmulationError
from wiresum_topologies.units import InputError, parse_size, within

from . import LabError, sandbox
from .bench import run_bench, sizes_between
from .bench_worker import Sweep
from .ctl import TOPICS, show
from .demo import run_demo
from .doctor import examine
from .fabric import Fabric, say
from .options import FabricOptions, require_between, require_one_of, takes_fabric_options
from .reports import require_writable, write_report
from .workers import Workers

app = typer.Typer(
    help="Sums tensors inside an emulated network.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Report = Annotated[Path | None, Option(metavar="FILE.json", help="Write the results here too.")]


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
    report: Report = None,
) -> None:
    """Start a fabric, run COMMAND once for each rank, and take everything down."""
    if shutil.which(command[0], path=sandbox.search_path()) is None:
        raise InputError(f"{command[0]!r} is not a program on PATH, or is not executable")
    require_writable(report)
    fabric = Fabric(options)
    started = time.monotonic()
    workers = Workers(fabric, command)
    status = workers.wait()
    ranks = [
        {"rank": rank, "host": host, "status": workers.status(rank)}
        for rank, host in enumerate(options.workers)
    ]
    seconds = time.monotonic() - started
    write_report(
        report, options, status=status, seconds=seconds, ranks=ranks, switches=fabric.counters()
    )
    raise typer.Exit(status)


@app.command()
@takes_fabric_options
def up(options: FabricOptions) -> None:
    """Start a fabric, and give the Mininet prompt."""
    fabric = Fabric(options, interactive=True)
    for rank, host in enumerate(options.workers):
        settings = (f"{key}={value}" for key, value in fabric.environment(rank).items())
        fabric.net[host].cmd(shlex.join(["export", *settings]))
    say("ready. Try `pingall`, or `sh wiresum ctl counters`; `exit` takes it all down")
    setLogLevel("output")
    CLI(fabric.net)


@app.command()
@takes_fabric_options
def bench(
    options: FabricOptions,
    collective: Annotated[str, Argument(help="allreduce", show_default=False)],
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
    iters: Annotated[int, Option("-n", "--iters", metavar="N", help="Timed calls a size.")] = 5,
    warmup: Annotated[int, Option("-w", "--warmup", metavar="N", help="Calls before those.")] = 1,
    dtype: Annotated[str, Option("-d", "--dtype", help="A NumPy name, or bfloat16.")] = "float32",
    op: Annotated[str, Option("-o", "--op", help="sum or avg.")] = "sum",
    algorithm: Annotated[str, Option(help="auto, network, ring or recursive.")] = "auto",
    against: Annotated[str, Option(metavar="gloo", help="Time this library too.")] = "",
    report: Report = None,
) -> None:
    """Time a collective over a sweep of sizes, and check every sum."""
    with within("COLLECTIVE"):
        require_one_of(("allreduce",), collective)
    with within("-b"):
        least = parse_size(minbytes or "1K")
    with within("-e"):
        most = parse_size(maxbytes or "16M")
    sizes = sizes_between(
        least if minbytes else min(least, most), most if maxbytes else max(least, most), stepfactor
    )
    peers = [name.strip() for name in against.split(",") if name.strip()]
    require_writable(report)
    sweep = Sweep(sizes, dtype, op, algorithm, iters, warmup, peers, options.seed)
    raise typer.Exit(run_bench(options, sweep, report))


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
    status = 0
    try:
        app(prog_name="wiresum")
    except SystemExit as leaving:
        status = int(leaving.code or 0)
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except (InputError, LabError, ControllerError, EmulationError, wiresum.Error) as error:
        say(str(error))
        status = 2 if isinstance(error, InputError) else 1
    # Not through the interpreter's shutdown, which threads that relay output could hold up.
    sys.stdout.flush()
    os._exit(status)
