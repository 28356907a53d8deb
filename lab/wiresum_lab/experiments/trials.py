"""Makes a scenario's runs, one by one. Each one's report is kept, so that a sweep can resume."""

import contextlib
import dataclasses
import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wiresum_topologies.text import is_file

from .. import python_module
from ..files import write_file
from ..model.programs import program_in
from ..model.reports import VERSION, jobs_report, verdict_of
from ..model.scenarios import Plan, Scenario
from ..terminal import say
from .versions import digest_of, versions

Report = dict[str, Any]

FOLDER = "runs"
_DIES_WITH_US = ["setpriv", "--pdeathsig", "TERM"]
_LISTS = "links", "switches", "faults", "events", "background"


def run_all(scenario: Scenario, out: Path, resume: bool) -> Iterator[tuple[Report, bool]]:
    """Each run's report, and whether it was kept from an earlier time.

    With `resume`, it is kept if it was right, and had the same settings, files and code.
    """
    made_by, plans = versions(), scenario.plans
    paths = [out / FOLDER / f"{_identity(plan, made_by)}.json" for plan in plans]
    kept = {path for path in paths if resume and _is_right(_read(path))}
    if kept:
        say(f"{len(kept)} of {len(plans)} runs are done already; --fresh would make them again")
    due, made, spent = sum(path not in kept for path in paths), 0, 0.0
    for number, (plan, path) in enumerate(zip(plans, paths, strict=True), 1):
        if path not in kept:
            left = f", about {_roughly(spent / made * (due - made))} left" if made else ""
            say(f"run {number} of {len(plans)}{left}: {plan.name}")
            began = time.monotonic()
            report = {**_make(plan, path), "settings": plan.settings, "versions": made_by}
            write_file(path, json.dumps(report) + "\n")
            made, spent = made + 1, spent + time.monotonic() - began
            if report["error"]:
                say(f"run {number} failed: {report['error']}")
        yield {**_read(path), "name": plan.name, "report": str(path.relative_to(out))}, path in kept


def _identity(plan: Plan, made_by: dict[str, str]) -> str:
    paths = plan.paths()
    if "program" in paths:  # a source stands for all the files that it includes
        paths["program"] = Path(str(program_in(paths["program"]).json_file))
    files = (path.read_bytes() for _, path in sorted(paths.items()) if is_file(path))
    described = json.dumps([plan.base, plan.settings, made_by], sort_keys=True)
    return digest_of([described.encode(), *files])


def _read(path: Path) -> Report:
    """Empty if it is missing, or was cut short."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        return dict(json.loads(path.read_text()))
    return {}


def _is_right(report: Report) -> bool:
    """Only a report that is complete has the versions."""
    return "versions" in report and verdict_of(report) == "right"


def _make(plan: Plan, path: Path) -> Report:
    path.unlink(missing_ok=True)
    trial = python_module("experiments.trial", json.dumps(dataclasses.asdict(plan)), path)
    status = subprocess.run([*_DIES_WITH_US, *trial], check=False).returncode
    report = _read(path)
    if "jobs" not in report:
        error = report.get("error", f"its process ended with status {status}")
        nothing: Report = {"fabric": None, "seconds": 0.0, **{key: [] for key in _LISTS}}
        return {"version": VERSION, "status": 1, **nothing, **jobs_report(0, []), "error": error}
    unnamed = f"it ended with status {report['status']}" if report["status"] else None
    return {**report, "error": next((j["error"] for j in report["jobs"] if j["error"]), unnamed)}


def _roughly(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
