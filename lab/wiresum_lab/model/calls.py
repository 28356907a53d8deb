"""What the jobs of a run call, on any target."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from wiresum._planning.planner import algorithms_of
from wiresum_topologies.units import InputError, require_one_of, within

from .matrices import PATTERNS, mean_piece, read_counts
from .options import SIMULATED, FabricOptions
from .workloads import COLLECTIVES

_COLLECTIVES = [name for name, collective in COLLECTIVES.items() if collective.has_algorithms]


@dataclass(frozen=True)
class Call:
    """Its buffers are float32."""

    collective: str
    algorithm: str
    traffic: str  # a pattern, or a file

    def size_of_traffic(self, ranks: int) -> int | None:
        """The size at which a file's counts stay as they are. None unless a file applies."""
        if self.traffic in PATTERNS:
            return None
        with within("--traffic"):
            piece = mean_piece(read_counts(Path(self.traffic), ranks))
        return 4 * ranks * piece if self.collective == "alltoallv" else None


def parse_call(
    options: FabricOptions,
    collective: Annotated[str, Option(metavar="NAME", help="Of float32.")] = "allreduce",
    algorithm: Annotated[
        str | None, Option(metavar="NAME", help="By default network, where that applies.")
    ] = None,
    traffic: Annotated[
        str, Option(metavar="zipf|uniform|FILE", help="Of an alltoallv. A file is CSV or .npy.")
    ] = "zipf",
) -> Call:
    with within("--collective"):
        require_one_of(_COLLECTIVES, collective)
    choices = ("auto", *algorithms_of(collective))
    if algorithm is None:
        algorithm = "network" if "network" in choices and len(options.workers) > 1 else "auto"
    with within("--algorithm"):
        require_one_of(choices, algorithm)
        _require_fit(options, algorithm)
    return Call(collective, algorithm, traffic)


CALL_KEYS = tuple(inspect.signature(parse_call).parameters)[1:]


def _require_fit(options: FabricOptions, algorithm: str) -> None:
    if algorithm == "network":
        options.require_aggregation("unless it names another algorithm than network, a scenario")
        if len(options.workers) == 1:
            raise InputError("network needs workers on at least two hosts")
    if algorithm in ("reducers", "shared") and options.switch == SIMULATED:
        raise InputError(f"{algorithm} cannot be simulated")
    if algorithm == "reducers" and not options.reducers:
        raise InputError("reducers needs hosts that run one; set reducers = 1 or more")
    if algorithm == "shared" and len(options.workers) > 1:
        raise InputError("shared needs all ranks on one host")
