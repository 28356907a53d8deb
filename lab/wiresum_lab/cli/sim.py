"""`wiresum sim`"""

from functools import partial
from typing import Annotated, Any

from typer import Option

from ..model.options import SIMULATED, FabricOptions
from ..model.scenarios import checked_run
from ..model.simulation import parse_settings
from ..sim.command import run_sim
from .flags import Report, flags_of, takes_fabric_options


@partial(takes_fabric_options, switch=SIMULATED, more=flags_of(parse_settings))
def command(
    options: FabricOptions,
    size: Annotated[str, Option(metavar="BYTES", help="Of a rank's largest buffer.")] = "4MiB",
    calls: Annotated[int, Option(metavar="N", help="One after the other.")] = 1,
    jobs: Annotated[int, Option(metavar="N", help="At once, on the same hosts.")] = 1,
    report: Report = None,
    **settings: Any,
) -> int:
    return run_sim(checked_run("sim", options, size, calls, jobs, settings), report)
