"""`wiresum demo`"""

from typing import Annotated

from typer import Option

from wiresum_topologies.units import require_between, within

from ..experiments.demo import run_demo
from ..model.options import FabricOptions
from ..model.reports import require_writable
from .flags import Report, takes_fabric_options


@takes_fabric_options
def command(
    options: FabricOptions,
    steps: Annotated[int, Option(metavar="N", help="Training steps.")] = 50,
    report: Report = None,
) -> int:
    with within("--steps"):
        require_between(1, steps, 100_000)
    require_writable(report)
    return run_demo(options, steps, report)
