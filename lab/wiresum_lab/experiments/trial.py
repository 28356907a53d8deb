"""One run of a scenario, on its own fabric. The arguments are FILE RUN OUT [SWITCH]."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ..emulator.fabric import Fabric
from ..emulator.launch import Lineup
from ..exits import run_to_exit
from ..model.reports import jain_index, write_report
from ..model.scenarios import Run, read_scenario
from ..sim.command import simulate_to

_SUMMED = ("repairs", "requests", "queries", "collisions", "restorations", "discarded")


def _job(ranks: list[dict[str, Any]], started: float) -> dict[str, Any]:
    counts: Counter[str] = Counter()
    for rank in ranks:
        counts.update({key: rank["stats"][key] for key in _SUMMED})
    return {
        "progress": [(moment - started, summed) for moment, summed in ranks[0]["progress"]],
        "call_seconds": np.max([rank["calls"] for rank in ranks], axis=0).tolist(),
        "wrong": sum(rank["wrong"] for rank in ranks),
        **counts,
    }


def _share_out(jobs: list[dict[str, Any]], size: int) -> dict[str, float]:
    """A job alone is timed inside its calls.

    Several are timed while all of them run, pauses included, since one's pause is another's gain.
    """
    begin = max(job["progress"][0][0] for job in jobs)
    end = min(job["progress"][-1][0] for job in jobs)
    for job in jobs:
        before, after = np.interp([begin, end], *np.array(job["progress"]).T)
        shared, alone = (after - before) / (end - begin), size / np.mean(job["call_seconds"])
        job["goodput_bits_per_second"] = 8 * (shared if len(jobs) > 1 else alone)
    rates = [job["goodput_bits_per_second"] for job in jobs]
    return {"goodput_bits_per_second": sum(rates), "jain_index": jain_index(rates)}


def run_trial(run: Run, report: Path) -> None:
    if run.simulation:
        simulate_to(report, run)
        return
    fabric = Fabric(run.options)
    arguments = [str(number) for number in (run.size, run.calls, run.options.seed)]
    lineup = Lineup(fabric, "wiresum_lab.experiments.trial_worker", arguments, run.jobs)
    outcome = lineup.finish()
    jobs, totals = [], {"goodput_bits_per_second": 0.0}
    if outcome["status"] == 0:
        size, started = run.options.ranks, lineup.weather.injector.started
        ranks = [json.loads(line) for line in lineup.last_lines]
        jobs = [_job(ranks[job * size : (job + 1) * size], started) for job in range(run.jobs)]
        totals = _share_out(jobs, run.size)
    write_report(report, run.options, name=run.name, bytes=run.size, jobs=jobs, **totals, **outcome)


def main() -> None:
    file, index, report, *switch = sys.argv[1:]
    run_trial(read_scenario(Path(file), *switch).runs[int(index)], Path(report))


if __name__ == "__main__":
    run_to_exit(main)
