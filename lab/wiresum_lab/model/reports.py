"""The JSON that a run leaves behind, emulated or simulated. docs/commands.md lists its keys."""

from __future__ import annotations

import itertools
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..files import write_file

if TYPE_CHECKING:  # they load the lab extra, which `bench --no-fabric` must do without
    from wiresum_topologies.graph import Hop

    from .flows import Flow
    from .options import FabricOptions

VERSION = 1

# Those of `comm.stats()` that a job's report sums over its ranks.
JOB_COUNTS = ("blocks", "repairs", "requests", "queries", "collisions", "restorations", "discarded")


def write_report(path: Path | None, options: FabricOptions, **results: object) -> None:
    fabric = {
        "topology": options.name,
        "switch": options.switch,
        "link_bits_per_second": options.link_rate or None,
        "mtu": options.mtu,
        "slots": options.policy.slots,
        "routing": options.policy.routing,
        "trees": options.policy.trees or None,
        "allocation": options.policy.allocation,
        "program": options.program.json_file.name,
        "workers": options.workers,
        "reducers": options.reducers,
        "ranks_per_host": options.ranks_per_host,
        "nics_per_host": options.topology.nics_per_host,
        "seed": options.seed,
    }
    write_results(path, fabric, **results)


def write_results(path: Path | None, fabric: object, **results: object) -> None:
    if path is not None:
        report = {"version": VERSION, "fabric": fabric, **results}
        write_file(path, json.dumps(report, indent=2) + "\n")


def fabric_report(
    seconds: float,
    links: Mapping[Hop, tuple[int, Mapping[str, int]]],
    background: Iterable[tuple[Flow, int]],
) -> dict[str, Any]:
    """Each link has the bytes that it carried and its lost frames; each flow, the bytes arrived."""
    return {
        "seconds": seconds,
        "links": [
            {"from": a, "to": b, "bits_per_second": 8 * size / seconds, **lost}
            for (a, b), (size, lost) in links.items()
        ],
        "background": [
            {"flow": f.text, "source": f.source, "delivered_bits_per_second": 8 * size / seconds}
            for f, size in background
        ],
    }


def job_report(
    size: int,
    call_seconds: Sequence[float],
    blocks: Sequence[tuple[float, int]],
    wrong: int,
    stats: Iterable[Mapping[str, int]],
    spans: Sequence[Sequence[float]] = (),
    block_bytes: int = 0,
) -> dict[str, Any]:
    """`blocks` has moments, with rank 0's results by then. `stats` has each rank's counts.

    `spans` has when each call began and ended, and one more than `call_seconds` if a call failed.
    `block_bytes` is what a result is worth, unless a whole call shows that.
    """
    done = len(call_seconds)
    spans = spans or list(itertools.pairwise(itertools.accumulate(call_seconds, initial=0.0)))
    if total := blocks[-1][1]:
        if done < len(spans):
            total = next((count for at, count in blocks[::-1] if at <= spans[done][0]), 0)
        whole, parts = (size * done, total) if total else (block_bytes, 1)
        progress = [(at, min(whole * count / parts, size * len(spans))) for at, count in blocks]
    else:  # a call on the hosts shows no progress until it ends
        progress = [
            (at, size * (number + ended))
            for number, span in enumerate(spans[:done])
            for ended, at in enumerate(span)
        ]
    counts = Counter(dict.fromkeys(JOB_COUNTS, 0))
    for rank in stats:
        counts.update({key: rank[key] for key in JOB_COUNTS})
    return {
        "call_seconds": list(call_seconds),
        "call_spans": spans,
        "progress": progress or [(0.0, 0)],
        "wrong": wrong,
        **counts,
    }


def merged_spans(spans: Iterable[Sequence[float]]) -> list[list[float]]:
    """The times during which at least one of them lasts."""
    merged: list[list[float]] = []
    for begin, end in sorted(map(tuple, spans)):
        if merged and begin <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([begin, end])
    return merged


def verdict_of(run: Mapping[str, Any]) -> str:
    if any(job["wrong"] for job in run["jobs"]):
        return "wrong"
    return "failed" if run["status"] else "right"


def jobs_report(size: int, jobs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Gives each job its goodput. A job alone is timed inside its calls.

    Several are timed while all of them run, pauses included, since one's pause is another's gain.
    """
    begin = max((job["progress"][0][0] for job in jobs), default=0)
    end = min((job["progress"][-1][0] for job in jobs), default=0)
    for job in jobs:
        summed, seconds = size * len(job["call_seconds"]), sum(job["call_seconds"])
        if len(jobs) > 1:
            before, after = np.interp([begin, end], *np.array(job["progress"]).T).tolist()
            summed, seconds = after - before, end - begin
        counts = seconds > 0 and not job.get("error")
        job["goodput_bits_per_second"] = 8 * summed / seconds if counts else 0.0
    rates = [job["goodput_bits_per_second"] for job in jobs]
    jain = sum(rates) ** 2 / (len(rates) * sum(rate**2 for rate in rates)) if any(rates) else 1.0
    return {"bytes": size, "goodput_bits_per_second": sum(rates), "jain_index": jain, "jobs": jobs}
