"""`wiresum soak`"""

from typing import Annotated

from typer import Option

from wiresum_topologies.units import InputError, require_between, within

from ..experiments.soak import run_soak
from ..model.options import BRIDGE, FabricOptions
from .flags import Report, takes_fabric_options


@takes_fabric_options
def command(
    options: FabricOptions,
    collectives: Annotated[int, Option(metavar="N", help="How many to run.")] = 1000,
    report: Report = None,
) -> int:
    with within("--collectives"):
        require_between(1, collectives, 1_000_000)
    if options.switch == BRIDGE:
        raise InputError("--switch: the soak strikes switches that sum, and a bridge is none")
    return run_soak(options, collectives, report)
