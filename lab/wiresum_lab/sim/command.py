"""`wiresum sim`: one run, told in a few lines."""

import dataclasses
import statistics
import time
from pathlib import Path
from typing import Any

from wiresum_topologies.units import format_duration, format_rate

from ..model.reports import write_report
from ..model.runs import Run
from ..terminal import say
from .driver import simulate


def simulate_to(report: Path | None, run: Run) -> dict[str, Any]:
    assert run.simulation is not None
    results = simulate(run, run.simulation)
    simulated = dataclasses.asdict(run.simulation) | dataclasses.asdict(run.call)
    write_report(report, run.options, name=run.name, simulation=simulated, **results)
    return results


def run_sim(run: Run, report: Path | None) -> int:
    started = time.monotonic()
    results = simulate_to(report, run)
    packets = sum(switch["packets_in"] for switch in results["switches"])
    say(f"{packets:,} packets through switches took {time.monotonic() - started:.1f} s to simulate")
    if results["status"]:
        return 1
    jobs, rate = results["jobs"], run.options.link_rate
    goodput, wrong = results["goodput_bits_per_second"] / len(jobs), sum(j["wrong"] for j in jobs)
    calls = [seconds for job in jobs for seconds in job["call_seconds"]]
    openings = [seconds for job in jobs for seconds in job["opening_seconds"]]
    call = f"{run.call.collective} of {results['bytes']:,} bytes"
    lines = {
        "call": f"{call}, by {jobs[0]['algorithm']}",
        "result": f"{wrong:,} WRONG elements" if wrong else "right on every rank",
        "time": format_duration(statistics.mean(calls)),
        "before the first block": openings and format_duration(statistics.mean(openings)),
        "goodput": f"{format_rate(float(f'{goodput:.4g}'))}, {goodput / rate:.1%} of the link rate"
        + f", for each of {len(jobs)} jobs" * (len(jobs) > 1),
        "most slots in a switch": openings and f"{results['most_slots_in_use']:,}",
        "drops": f"{sum(link['drops'] for link in results['links']):,}",
        "repairs": openings and f"{sum(job['repairs'] for job in jobs):,}",
    }
    print("\n".join(f"{name:24}{text}" for name, text in lines.items() if text))
    return int(wrong > 0)
