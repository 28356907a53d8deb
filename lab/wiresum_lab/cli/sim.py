"""`wiresum sim`"""

from functools import partial
from typing import Annotated, Any

from typer import Option

from ..model.calls import parse_call
from ..model.options import SIMULATED, FabricOptions
from ..model.runs import checked_run
from ..model.simulation import parse_settings
from ..sim.command import run_sim
from .flags import Report, flags_of, takes_fabric_options

_FLAGS = [*flags_of(parse_call), *flags_of(parse_settings)]


@partial(takes_fabric_options, switch=SIMULATED, more=_FLAGS)
def command(
    options: FabricOptions,
    size: Annotated[
        str | None, Option(metavar="BYTES", help="Of a rank's largest buffer. By default 4MiB.")
    ] = None,
    calls: Annotated[int, Option(metavar="N", help="One after the other.")] = 1,
    jobs: Annotated[int, Option(metavar="N", help="At once, on the same hosts.")] = 1,
    report: Report = None,
    **settings: Any,
) -> int:
    return run_sim(
        checked_run("sim", options, size, calls, jobs, settings, usual_size="4MiB"), report
    )
