"""`wiresum experiment`: every run of a scenario, then one table, one JSON file, and plots."""

import json
import subprocess
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from wiresum_topologies.units import InputError

from .. import LabError, python_module
from ..files import write_file
from ..inspect import plots
from ..model.options import SIMULATED
from ..model.reports import VERSION
from ..model.scenarios import read_scenario
from ..terminal import console, say, table

_DIES_WITH_US = ["setpriv", "--pdeathsig", "TERM"]


def _noticed_after(run: dict[str, Any]) -> float | None:
    """Seconds from the first fault to the controller's first word after it."""
    struck = min(
        (f["struck_at"] for f in run["faults"] if f["struck_at"] is not None), default=None
    )
    if struck is None:
        return None
    return min((e["at"] - struck for e in run["events"] if e["at"] >= struck), default=None)


def _is_right(run: dict[str, Any]) -> bool:
    return run["status"] == 0 and not any(job["wrong"] for job in run["jobs"])


def _row(run: dict[str, Any]) -> dict[str, object]:
    share, noticed, jobs = run["share_of_first"], run["noticed_after_seconds"], run["jobs"]
    return {
        "run": run["name"],
        "sums": "right" if _is_right(run) else "WRONG" if run["status"] == 0 else "FAILED",
        "Mbit/s": run["goodput_bits_per_second"] / 1e6,
        "% of first": 100 * share if share is not None else "-",
        "Jain": f"{run['jain_index']:.3f}" if len(jobs) > 1 else "-",
        "slowest call, ms": round(1000 * max((max(j["call_seconds"]) for j in jobs), default=0)),
        "noticed, ms": "-" if noticed is None else round(1000 * noticed),
        "repairs": sum(job["repairs"] for job in jobs),
        "restorations": sum(job["restorations"] for job in jobs),
        "detours": sum(switch["detours"] for switch in run["switches"]),
        "background Mbit/s": sum(f["delivered_bits_per_second"] for f in run["background"]) / 1e6,
    }


def command(
    file: Annotated[Path, Argument(metavar="FILE.toml", show_default=False)],
    out: Annotated[Path | None, Option(metavar="DIR", help="By default results/FILE.")] = None,
    switch: Annotated[
        str | None, Option(metavar="TARGET", help=f"In place of the file's; also {SIMULATED}.")
    ] = None,
) -> int:
    scenario = read_scenario(file, switch)
    out = out or Path("results", file.stem)
    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / "results.json").touch()
    except OSError as error:
        raise InputError(f"--out: cannot write in {out}: {error.strerror}") from None

    runs: list[dict[str, Any]] = []
    for index, planned in enumerate(scenario.runs):
        say(f"run {index + 1} of {len(scenario.runs)}: {planned.name}")
        report = out / "running.json"
        trial = python_module("experiments.trial", file, index, report, *filter(None, [switch]))
        if subprocess.run([*_DIES_WITH_US, *trial], check=False).returncode != 0:
            raise LabError(f"could not finish the run {planned.name!r}")
        run = json.loads(report.read_text())
        report.unlink()
        runs.append(run)
        first = runs[0]["goodput_bits_per_second"]
        run["share_of_first"] = run["goodput_bits_per_second"] / first if first else None
        run["noticed_after_seconds"] = _noticed_after(run)
        # After each run, so that an interruption loses no finished one.
        results = {"version": VERSION, "title": scenario.title, "runs": runs}
        write_file(out / "results.json", json.dumps(results, indent=1) + "\n")
        plots.draw_loads(planned.options.topology, run, out / f"links-{index + 1}.png")

    plots.draw_timelines(scenario.title, runs, out / "goodput.png")
    plots.draw_summary(scenario.title, runs, out / "summary.png")
    rows = [_row(run) for run in runs]
    print(scenario.title)
    console().print(table(list(rows[0]), [list(row.values()) for row in rows]))
    say(f"results and plots are in {out}")
    return 0 if all(map(_is_right, runs)) else 1
