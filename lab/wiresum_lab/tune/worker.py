"""One rank of `wiresum tune`. Rank 0 prints a line of JSON for each case that it has timed."""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import wiresum
from wiresum._device.buffers import DTYPES
from wiresum._planning.algorithms.shape import Shape
from wiresum._planning.layout import Layout
from wiresum._planning.planner import candidates, case_of

from ..bench.libraries import Wiresum
from ..bench.stopwatch import Effort, measure
from ..model.matrices import PATTERNS
from ..model.workloads import COLLECTIVES, Case, Data
from .training import Sample

_TIMEOUT = 24 * 3600  # seconds: ranks outside a group wait for all of its measurements


@dataclass(frozen=True)
class Survey:
    """The measurements on one group of ranks. The command hands a list of them over as JSON."""

    ranks: int
    sizes: list[int]
    held_out: bool
    collectives: list[str]
    budget: float
    seed: int


def _samples(group: wiresum.Communicator, survey: Survey, whole: Layout) -> Iterator[Sample]:
    """One host of several has too few ranks to speak for the arena, so there that is left out."""
    layout = replace(group._planner.layout, arena=whole.arena)
    for name in survey.collectives:
        collective = COLLECTIVES[name]
        # Narrow elements are widened, by the hosts or for the switches.
        dtypes = ("float32", "bfloat16", "int8") if collective.reduces else ("float32",)
        for dtype, traffic in product(dtypes, PATTERNS if name == "alltoallv" else PATTERNS[:1]):
            data = Data(group.size, dtype, seed=survey.seed, traffic=traffic)
            for size in survey.sizes:
                case = Case(collective, size, data, group.rank)
                count, op = 0 if name == "alltoallv" else case.count, "sum" * collective.reduces
                shape = Shape(name, group.rank, layout, count, DTYPES[dtype], op)
                if len(names := candidates(shape)) == 1:
                    continue
                libraries = [Wiresum(group, algorithm) for algorithm in names]
                measured = measure(group, libraries, case, Effort(survey.budget))
                results = dict(zip(names, measured, strict=True))
                if wrong := [algorithm for algorithm, result in results.items() if result.wrong]:
                    raise wiresum.Error(f"{name} by {wrong[0]} gave a wrong result")
                seconds = {name: float(f"{result.seconds:.4g}") for name, result in results.items()}
                links = whole.rate, whole.round_trip
                yield Sample(name, case_of(shape), seconds, survey.held_out, *links)


def run_surveys(comm: wiresum.Communicator, surveys: list[Survey]) -> None:
    for survey in surveys:
        if group := comm.split(0 if comm.rank < survey.ranks else None):
            with group:
                for sample in _samples(group, survey, comm._planner.layout):
                    if comm.rank == 0:
                        print(json.dumps(sample._asdict()), flush=True)
    comm.barrier()


if __name__ == "__main__":
    try:
        with wiresum.init(timeout=_TIMEOUT) as communicator:
            run_surveys(communicator, [Survey(**fields) for fields in json.loads(sys.argv[1])])
    except wiresum.Error as error:
        sys.exit(f"{type(error).__name__}: {error}")
