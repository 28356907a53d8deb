"""`wiresum soak`"""

from typing import Annotated

from typer import Option

from wiresum_topologies.units import require_between, within

from ..experiments.soak import run_soak
from ..model.options import FabricOptions
from .flags import Report, takes_fabric_options


@takes_fabric_options
def command(
    options: FabricOptions,
    collectives: Annotated[int, Option(metavar="N", help="How many to run.")] = 1000,
    report: Report = None,
) -> int:
    with within("--collectives"):
        require_between(1, collectives, 1_000_000)
    options.require_aggregation("the soak")
    return run_soak(options, collectives, report)
