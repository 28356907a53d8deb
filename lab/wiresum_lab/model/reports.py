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
        "link_bits_per_second": options.topology.host_rate() or None,
        "mtu": options.mtu,
        "slots": options.policy.slots,
        "routing": "static" if options.policy.trees else "adaptive",
        "trees": options.policy.trees or None,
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
) -> dict[str, Any]:
    """`blocks` has moments, with rank 0's results by then. `stats` has each rank's counts."""
    if total := blocks[-1][1]:
        progress = [(at, size * len(call_seconds) * count / total) for at, count in blocks]
    else:  # a call on the hosts shows no progress until it ends
        ends = itertools.accumulate(call_seconds, initial=0.0)
        progress = [(end, size * number) for number, end in enumerate(ends)]
    counts: Counter[str] = Counter()
    for each in stats:
        counts.update({key: each[key] for key in JOB_COUNTS})
    return {"call_seconds": list(call_seconds), "progress": progress, "wrong": wrong, **counts}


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
