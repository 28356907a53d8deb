"""`wiresum status`. It needs only the plain install, so it reads its flags with argparse."""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from wiresum._errors import name_ranks
from wiresum._recording.dumps import write_dump
from wiresum._recording.records import Record
from wiresum_topologies.units import InputError

from .. import LabError
from ..exits import run_to_exit
from ..inspect.status import Ranks, Row, describe, find_communicators
from ..terminal import say

_JSON_VERSION = 1
_MOST_LISTED = 6  # of the ranks that one waits for

_WHERE = {
    "no call yet": "has made no call yet",
    "between calls": "is between calls",
    "after a failure": "has had a call fail",
}


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "wiresum status",
        description="Show what each rank of your running jobs on this machine is doing.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("pids", nargs="*", type=int, metavar="PID", help="Only these ranks' communicators.")
    add("--calls", type=int, default=0, metavar="N", help="Also list each rank's latest N calls.")
    add("--json", action="store_true", help="Print JSON in place of tables.")
    add("--dump", type=Path, metavar="DIR", help="Also write dumps there, for torchfrtrace.")
    given = parser.parse_intermixed_args(words)
    if given.calls < 0:
        raise InputError(f"--calls {given.calls} must not be negative")
    return given


def _time(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds >= 1:
        return f"{seconds:,.1f} s"
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} us"


def _title(call: Row | None) -> str:
    if call is None:
        return "-"
    title = call["title"].replace("algorithm=auto", f"algorithm=auto ({call['algorithm']})")
    return f"#{call['number']} {title}" if call["number"] else str(title)


def _rank(row: Row) -> str:
    rank, in_job = row["rank"], row["global_rank"]
    return str(rank) if rank == in_job else f"{rank} (global {in_job})"


def _listed(ranks: Sequence[int]) -> str:
    more = len(ranks) - _MOST_LISTED
    return ",".join(map(str, ranks[:_MOST_LISTED])) + f" and {more} more" * (more > 0) or "-"


def _table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    lines = [list(map(str, line)) for line in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        yield "  ".join(map(str.ljust, line, widths)).rstrip()


def _ranks_table(rows: Sequence[Row]) -> Iterator[str]:
    headings = "rank", "pid", "state", "for", "progress", "quiet", "waits for", "late", "call"
    cells = [
        (
            _rank(row),
            row["pid"],
            "PAUSED, " * row["paused"] + row["state"],
            _time(row["seconds"]),
            "-" if row["progress"] is None else f"{row['progress']:.0%}",
            _time(row["quiet"]),
            _listed(row["waits_for"]),
            _time(row["late"]),
            _title(row["call"]),
        )
        for row in rows
    ]
    return _table(headings, cells)


def _calls_table(rows: Sequence[Row]) -> Iterator[str]:
    cells = [
        (
            row["rank"],
            _time(call["age"]),
            _time(call["took"]),
            call["state"],
            f"{call['bytes']:,}",
            call["repairs"],
            _title(call),
        )
        for row in rows
        for call in row["calls"]
    ]
    return _table(("rank", "ago", "took", "state", "bytes", "repairs", "call"), cells)


def _whereabouts(row: Row, communicators: Sequence[Row]) -> str:
    if row["paused"]:
        return "is paused"
    if row["state"] not in _WHERE:
        return "is in a call"
    for other in communicators:
        if any(each["pid"] == row["pid"] and each["waits_for"] for each in other["ranks"]):
            return f"is in a call on communicator {other['communicator']}"
    return _WHERE[row["state"]]


def _verdicts(communicator: Row, communicators: Sequence[Row]) -> Iterator[str]:
    rows = {row["rank"]: row for row in communicator["ranks"]}
    for rank in (each for each in communicator["held_up_by"] if each in rows):
        row, what = rows[rank], _whereabouts(rows[rank], communicators)
        yield f"Others wait for rank {rank} (pid {row['pid']}), which {what}."
    if elsewhere := [each for each in communicator["held_up_by"] if each not in rows]:
        yield f"Others wait for {name_ranks(elsewhere)}, not running on this machine."
    if (rank := communicator["straggler"]) is not None:
        late = _time(rows[rank]["late"])
        yield f"Rank {rank} comes to collectives {late} after the first rank, on average."


def _text(communicator: Row, communicators: Sequence[Row]) -> str:
    rows, size = communicator["ranks"], communicator["size"]
    lines = [
        f"communicator {communicator['communicator']}: {len(rows)} of {size} ranks on this machine",
        *_ranks_table(rows),
        *_verdicts(communicator, communicators),
    ]
    if any(row["calls"] for row in rows):
        lines += ["", *_calls_table(rows)]
    return "\n".join(lines)


def _dump(folder: Path, communicators: Sequence[Ranks]) -> None:
    records: defaultdict[int, list[Record]] = defaultdict(list)
    for ranks in communicators:
        for rank in ranks.values():
            records[rank.record.label.global_rank].append(rank.record)
    folder.mkdir(parents=True, exist_ok=True)
    for global_rank, own in records.items():
        write_dump(folder, global_rank, own)
    say(f"wrote the dumps of {name_ranks(sorted(records))}; read them with `torchfrtrace {folder}`")


def _show(given: argparse.Namespace) -> None:
    if not (communicators := find_communicators(given.pids)):
        where = "in these processes" if given.pids else "on this machine"
        raise LabError(
            f"you have no rank running {where}; a rank is listed from the end of its init until "
            "it closes, if it has this release of wiresum"
        )
    described = [describe(ranks, given.calls) for ranks in communicators]
    if given.json:
        print(json.dumps({"version": _JSON_VERSION, "communicators": described}, indent=2))
    else:
        print("\n\n".join(_text(each, described) for each in described))
    if given.dump:
        _dump(given.dump, communicators)


def main() -> None:
    run_to_exit(lambda: _show(_parse(sys.argv[2:])))
