"""One run of a scenario, on its own fabric. The arguments are FILE RUN OUT [SWITCH]."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ..emulator.fabric import Fabric
from ..emulator.launch import StartBarrier
from ..exits import run_to_exit
from ..model.reports import job_report, jobs_report, write_report
from ..model.scenarios import Run, read_scenario
from ..sim.command import simulate_to


def _job(size: int, ranks: list[dict[str, Any]], started: float) -> dict[str, Any]:
    slowest = np.max([rank["calls"] for rank in ranks], axis=0).tolist()
    blocks = [(moment - started, count) for moment, count in ranks[0]["progress"]]
    wrong = sum(rank["wrong"] for rank in ranks)
    return job_report(size, slowest, blocks, wrong, (rank["stats"] for rank in ranks))


def run_trial(run: Run, report: Path) -> None:
    if run.simulation:
        simulate_to(report, run)
        return
    fabric = Fabric(run.options)
    arguments = run.size, run.calls, run.options.seed
    barrier = StartBarrier(fabric, "experiments.trial_worker", *arguments, jobs=run.jobs)
    outcome = barrier.finish()
    jobs = []
    if outcome["status"] == 0:
        each, started = run.options.ranks, barrier.run.injector.started
        ranks = [json.loads(line) for line in barrier.last_lines]
        jobs = [_job(run.size, ranks[n * each : (n + 1) * each], started) for n in range(run.jobs)]
    write_report(report, run.options, name=run.name, **jobs_report(run.size, jobs), **outcome)


def main() -> None:
    file, index, report, *switch = sys.argv[1:]
    run_trial(read_scenario(Path(file), *switch).runs[int(index)], Path(report))


if __name__ == "__main__":
    run_to_exit(main)
