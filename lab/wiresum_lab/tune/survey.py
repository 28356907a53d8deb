"""`wiresum tune`: times every algorithm on a fabric, and trains the dispatcher on that."""

import dataclasses
import itertools
import json
import statistics
from pathlib import Path

from wiresum._planning.algorithms import ALGORITHMS
from wiresum._planning.dispatcher import Models
from wiresum_topologies.units import InputError, within

from .. import python_module
from ..bench.stopwatch import BATCH_BYTES
from ..emulator.fabric import Fabric
from ..emulator.launch import run_workers
from ..emulator.workers import Workers
from ..model.memory import require_memory
from ..model.options import FabricOptions
from ..terminal import console, say, table
from .training import Sample, mean_regret, read_samples, regrets, train, write_tuning
from .worker import Survey

TUNED = list(ALGORITHMS)
_HELD_OUT_GROUPS = 2

# Around a packet's length the best algorithm changes with every doubling, so it looks closer there.
_CLOSER = [1536 << step for step in range(5)]


def group_sizes(ranks: int, ranks_per_host: int) -> tuple[list[int], list[int]]:
    """The numbers of ranks to train on, and those to test on. Groups are whole hosts, if several.

    It trains on the powers of two, on those halfway between, and on all ranks.
    """
    unit = ranks_per_host if ranks > ranks_per_host else 1
    most = ranks // unit
    possible = [count for count in range(1, most + 1) if count * unit > 1]
    trained = [n for n in possible if n == most or n // (n & -n) in (1, 3)]
    held_out = [n for n in possible if n not in trained][-_HELD_OUT_GROUPS:] or [most]
    return [n * unit for n in trained], [n * unit for n in held_out]


def _surveys(
    options: FabricOptions, collectives: list[str], sizes: list[int], budget: float
) -> list[Survey]:
    trained, held_out = group_sizes(options.ranks, options.ranks_per_host)
    sweeps = sizes, [size for size in _CLOSER if sizes[0] <= size <= sizes[-1]]
    sizes = sorted({size for sweep in sweeps for size in sweep})
    middles = {round((a * b) ** 0.5) for sweep in sweeps for a, b in itertools.pairwise(sweep)}
    between = sorted(middles.difference(sizes))
    return [
        Survey(ranks, between if hold else sizes, hold, collectives, budget, options.seed)
        for hold, groups in ((False, trained), (True, held_out))
        for ranks in groups
    ]


def _print_regrets(models: Models, samples: list[Sample]) -> None:
    if not (found := regrets(models, samples)):
        return
    rows = [
        (name, len(own), 100 * statistics.mean(own), 100 * max(own)) for name, own in found.items()
    ]
    console().print(
        table(["collective", "held-out cases", "mean % behind the best", "worst"], rows)
    )
    print(f"On cases that it never saw, the choice is {mean_regret(found):.1%} behind the best.")


def run_tune(
    options: FabricOptions,
    collectives: list[str],
    sizes: list[int],
    budget: float,
    out: Path,
    extend: Path | None,
) -> int:
    if options.ranks < 2:
        raise InputError("--workers: one rank has no algorithms to choose among")
    with within("-e"):
        require_memory(options.ranks * (6 * sizes[-1] + BATCH_BYTES))
    with within("--extend"):
        earlier = read_samples(extend) if extend else []
    samples: list[Sample] = []

    def on_output(rank: int, line: bytes) -> None:
        sample = Sample.from_json(json.loads(line))
        if not samples or samples[-1].case.ranks != sample.case.ranks:
            say(f"timing {sample.case.ranks} ranks" + ", to test the choices" * sample.held_out)
        samples.append(sample)

    surveys = [dataclasses.asdict(each) for each in _surveys(options, collectives, sizes, budget)]
    command = python_module("tune.worker", json.dumps(surveys))
    fabric = Fabric(options)
    if status := int(run_workers(fabric, Workers(fabric, command, on_output))["status"]):
        return status
    if not samples:
        raise InputError("at these sizes there is nothing to choose among; try a larger -e")
    everything = earlier + samples
    models = train(everything)
    write_tuning(out, models, everything)
    _print_regrets(models, everything)
    print(f"Wrote {out}. Workers use it with WIRESUM_TUNING={out.absolute()}")
    return 0
