"""One run of a scenario in Mininet, and the report that its workers' notes add up to."""

import dataclasses
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from ..emulator.fabric import Fabric
from ..emulator.launch import StartBarrier
from ..files import write_file
from ..model.reports import job_report, jobs_report, write_report
from ..model.runs import Run
from ..model.workloads import COLLECTIVES, Data
from .trial_loads import LoadMeter
from .trial_worker import ORDERS, notes_of

Notes = dict[str, list[dict[str, Any]]]  # of one rank, by kind


def _read_notes(path: Path, started: float) -> Notes:
    """A rank that was killed may have left half a line, or no file."""
    notes: Notes = defaultdict(list)
    for note in map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else []):
        notes[note["kind"]].append(note | {"at": note.get("at", started) - started})
    return notes


def _job(run: Run, size: int, ranks: list[Notes], over_at: float) -> dict[str, Any]:
    """A call is done once every rank has checked it."""
    done = list(zip(*(rank["ended"] for rank in ranks), strict=False))
    begun = [[r["began"][n]["at"] for r in ranks if r["began"][n:]] for n in range(len(done) + 1)]
    spans = [(min(begun[n]), max(end["at"] for end in ends)) for n, ends in enumerate(done)]
    failure = min((f for rank in ranks for f in rank["failed"]), key=lambda f: f["at"], default={})
    if begun[-1]:
        spans.append((min(begun[-1]), max(*begun[-1], failure.get("at", over_at))))
    stats = [rank["ended"][-1]["stats"] for rank in ranks if rank["ended"]]
    report = job_report(
        size,
        [max(end["seconds"] for end in ends) for ends in done],
        [(0.0, 0), *((note["at"], note["blocks"]) for note in ranks[0]["progress"])],
        sum(end["wrong"] for rank in ranks for end in rank["ended"]),
        stats,
        spans,
        sum(note["block_bytes"] for note in ranks[0]["joined"]),
    )
    return {
        **report,
        "ranks": len(ranks),
        "algorithm": stats[0]["choices"].get(run.call.collective) if stats else None,
        "error": failure.get("error", "a worker died") if len(done) < run.calls else None,
    }


def emulate_to(report: Path, run: Run) -> None:
    options = run.options
    fabric = Fabric(options)
    orders = {**dataclasses.asdict(run.call), "size": run.size, "calls": run.calls}
    write_file(fabric.home.path / ORDERS, json.dumps({**orders, "seed": options.seed}))
    barrier = StartBarrier(fabric, "experiments.trial_worker", jobs=run.jobs)
    started = barrier.run.injector.started
    with LoadMeter(options, started) as meter:
        outcome = barrier.finish()
    collective, data = COLLECTIVES[run.call.collective], Data(options.ranks)
    size, jobs = collective.size(collective.count(run.size, data), data), []
    for job in range(run.jobs):
        run_id = fabric.environment(0, job)["TORCHELASTIC_RUN_ID"]
        paths = (notes_of(fabric.home.path, run_id, rank) for rank in range(options.ranks))
        ranks = [_read_notes(path, started) for path in paths]
        jobs.append(_job(run, size, ranks, outcome["seconds"]))
    meter.add_loads(outcome, [span for job in jobs for span in job["call_spans"]])
    write_report(report, options, name=run.name, **jobs_report(size, jobs), **outcome)
