"""`wiresum run`"""

from typing import Annotated

from typer import Argument, Option

from wiresum_topologies.units import InputError, within

from ..emulator import sandbox
from ..emulator.fabric import Fabric
from ..emulator.launch import run_workers
from ..emulator.mpi import MpiWorkers, require_mpirun
from ..emulator.workers import Workers
from ..model.faults import require_no_restarts
from ..model.options import FabricOptions
from ..model.reports import write_report
from .flags import Report, takes_fabric_options


@takes_fabric_options
def command(
    options: FabricOptions,
    words: Annotated[list[str], Argument(metavar="-- COMMAND...", show_default=False)],
    mpi: Annotated[bool, Option("--mpi", help="Start it through mpirun, over TCP.")] = False,
    keep_going: Annotated[
        bool, Option("--keep-going", help="When a rank fails, let the others go on.")
    ] = False,
    report: Report = None,
) -> int:
    sandbox.require_runnable(words[0])
    if mpi:
        with within("--mpi"):
            require_no_restarts(options.faults, "mpirun ends the job when a rank dies")
            if keep_going:
                raise InputError("mpirun ends the job when a rank dies, so it cannot --keep-going")
            require_mpirun()
    keep_going = keep_going or any(fault.restarts_workers for fault in options.faults)
    fabric = Fabric(options)
    workers = MpiWorkers(fabric, words) if mpi else Workers(fabric, words, keep_going=keep_going)
    outcome = run_workers(fabric, workers)
    write_report(report, options, **outcome)
    return int(outcome["status"])
