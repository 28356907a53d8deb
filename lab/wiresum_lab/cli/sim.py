"""`wiresum sim`"""

from typing import Annotated

from typer import Option

from ..model.options import FabricOptions
from ..model.reports import require_writable
from ..model.scenarios import checked_run
from ..model.simulation import KEYS
from ..sim.command import run_sim
from .flags import Report, takes_simulated_fabric


@takes_simulated_fabric
def command(
    options: FabricOptions,
    size: Annotated[str, Option(metavar="BYTES", help="Of a rank's largest buffer.")] = "4MiB",
    payload: Annotated[
        str | None, Option(metavar="BYTES", help="In a packet. By default, what fits the MTU.")
    ] = None,
    delay: Annotated[str, Option(metavar="TIME", help="Of every link.")] = "300ns",
    jitter: Annotated[str, Option(metavar="TIME", help="The most that is added to that.")] = "0s",
    buffer: Annotated[
        str | None, Option(metavar="BYTES", help="Before every link. By default, 64 jumbo frames.")
    ] = None,
    noise: Annotated[
        str | None, Option(metavar="SHARE:TIME", help="Such as 1%:1us: ranks' packets leave late.")
    ] = None,
    collective: Annotated[str, Option(metavar="NAME", help="Of float32.")] = "allreduce",
    algorithm: Annotated[
        str | None, Option(metavar="NAME", help="By default network, where that applies.")
    ] = None,
    traffic: Annotated[str, Option(metavar="zipf|uniform", help="Of an alltoallv.")] = "zipf",
    calls: Annotated[int, Option(metavar="N", help="One after the other.")] = 1,
    jobs: Annotated[int, Option(metavar="N", help="At once, on the same hosts.")] = 1,
    groups: Annotated[int, Option(metavar="N", help="Split the hosts into so many jobs.")] = 1,
    report: Report = None,
) -> int:
    given = payload, delay, jitter, buffer, noise, collective, algorithm, traffic, groups
    planned = checked_run("sim", options, size, calls, jobs, dict(zip(KEYS, given, strict=True)))
    require_writable(report)
    return run_sim(planned, report)
