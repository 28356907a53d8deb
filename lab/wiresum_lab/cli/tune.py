"""`wiresum tune`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from wiresum_topologies.units import parse_duration, parse_names, within

from ..bench.flags import parse_sizes
from ..model.options import FabricOptions
from ..tune.survey import TUNED, run_tune
from .flags import require_writable, takes_fabric_options


@takes_fabric_options
def command(
    options: FabricOptions,
    out: Annotated[
        Path, Option(metavar="FILE.json", help="The tuning.", callback=require_writable)
    ] = Path("tuning.json"),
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
) -> int:
    with within("--collectives"):
        names = parse_names(collectives, TUNED)
    with within("--budget"):
        seconds = parse_duration(budget)
    sizes = parse_sizes(minbytes, maxbytes, stepfactor, ("64", "1M"))
    return run_tune(options, names, sizes, seconds, out, extend)
