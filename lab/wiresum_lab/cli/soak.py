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
    collectives: Annotated[int, Option(metavar="N", help="How many to run, at least.")] = 1000,
    replacements: Annotated[
        int | None,
        Option(
            metavar="N",
            help="How often to kill a host's workers and start new ones. "
            "By default 200, or 3 with under 1000 collectives.",
        ),
    ] = None,
    report: Report = None,
) -> int:
    with within("--collectives"):
        require_between(1, collectives, 1_000_000)
    if replacements is None:
        replacements = 200 if collectives >= 1000 else 3
    with within("--replacements"):
        require_between(0, replacements, 100_000)
    options.require_aggregation("the soak")
    return run_soak(options, collectives, replacements, report)
