"""`wiresum run`"""

import shutil
from typing import Annotated

from typer import Argument, Option

from wiresum_topologies.units import InputError, within

from ..emulator import sandbox
from ..emulator.fabric import Fabric
from ..emulator.launch import run_workers
from ..emulator.mpi import MpiWorkers, require_mpirun
from ..emulator.workers import Workers
from ..model.options import FabricOptions
from ..model.reports import write_report
from .flags import Report, takes_fabric_options


@takes_fabric_options
def command(
    options: FabricOptions,
    program: Annotated[list[str], Argument(metavar="-- COMMAND...", show_default=False)],
    mpi: Annotated[bool, Option("--mpi", help="Start it through mpirun, over TCP.")] = False,
    report: Report = None,
) -> int:
    if shutil.which(program[0], path=sandbox.search_path()) is None:
        raise InputError(f"{program[0]!r} is not a program on PATH, or is not executable")
    if mpi:
        with within("--mpi"):
            require_mpirun()
    fabric = Fabric(options)
    outcome = run_workers(fabric, (MpiWorkers if mpi else Workers)(fabric, program))
    write_report(report, options, **outcome)
    return int(outcome["status"])
