"""What the ranks on this machine are doing, worked out from their records of calls."""

import contextlib
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wiresum._engine import RecordedCall
from wiresum._recording.records import Record, is_over, records_of

Row = dict[str, Any]

# Lateness is averaged over so many of the latest collectives.
_RECENT = 100

# The ranks are read one after another, so in a job that is running well some always seem to wait.
# Only a call that has moved no data for so many seconds is taken to be held up.
_HELD_UP = 0.2

# A rank is named as late if it is this many seconds late, and twice as late as any other.
_NOTICEABLY_LATE = 0.001


class Rank(NamedTuple):
    pid: int
    is_paused: bool
    record: Record


Ranks = Mapping[int, Rank]  # of one communicator, those that are on this machine


def find_communicators(pids: Collection[int] = ()) -> list[Ranks]:
    """This user's, the largest first. With `pids`, only those that these processes are in."""
    found: defaultdict[str, dict[int, Rank]] = defaultdict(dict)
    for rank in _own_ranks():
        found[rank.record.label.communicator][rank.record.label.rank] = rank
    chosen = [
        dict(sorted(ranks.items()))
        for ranks in found.values()
        if not pids or any(rank.pid in pids for rank in ranks.values())
    ]
    return sorted(chosen, key=lambda ranks: -next(iter(ranks.values())).record.label.size)


def _own_ranks() -> Iterator[Rank]:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has ended
            if process.stat().st_uid == os.geteuid():
                for record in records_of(process.name):
                    state = (process / "stat").read_bytes().rpartition(b")")[2].split()[0]
                    yield Rank(int(process.name), state in (b"T", b"t"), record)


def describe(ranks: Ranks, calls: int = 0) -> Row:
    """As `--json` prints it, with so many of each rank's latest `calls`. Times are seconds."""
    label, now = next(iter(ranks.values())).record.label, time.monotonic_ns()
    lateness = _lateness(ranks)
    reached = {
        number: max((call.number for call in rank.record.collectives), default=0)
        for number, rank in ranks.items()
    }
    rows = [
        {
            "rank": number,
            "global_rank": label.global_ranks[number],
            "pid": rank.pid,
            "paused": rank.is_paused,
            **_activity(rank, ranks, reached, now),
            "late": lateness.get(number),
            "calls": [_call(call, now) for call in rank.record.calls[-calls:] if calls],
        }
        for number, rank in ranks.items()
    ]
    return {
        "communicator": label.short_name,
        "size": label.size,
        "ranks": rows,
        "held_up_by": _holding_up(rows),
        "straggler": _straggler(lateness),
    }


def _call(call: RecordedCall, now: int) -> Row:
    return {
        "number": call.number if call.is_collective else None,
        "title": call.title,
        "algorithm": call.algorithm,
        "bytes": call.bytes,
        "state": "done" if call.is_done else "failed" if call.has_failed else "under way",
        "age": (now - call.began) / 1e9,
        "took": (call.ended - call.began) / 1e9 if is_over(call) else None,
        "repairs": call.repairs,
    }


def _activity(rank: Rank, ranks: Ranks, reached: Mapping[int, int], now: int) -> Row:
    """`reached` has the number of each rank's latest collective."""
    calls, current = rank.record.calls, rank.record.current
    row: Row = {"progress": None, "quiet": None, "waits_for": []}
    # The engine looks only now and then, so a call that has just begun is not yet `current`.
    call = current.call if current else next((each for each in calls if not is_over(each)), None)
    if call is None:
        if not calls:
            return {"state": "no call yet", "seconds": None, "call": None, **row}
        last = max(calls, key=lambda each: each.ended)
        state = "after a failure" if last.has_failed else "between calls"
        return {
            "state": state,
            "seconds": (now - last.ended) / 1e9,
            "call": _call(last, now),
            **row,
        }
    if current:
        row["quiet"], row["waits_for"] = (now - current.moved) / 1e9, current.awaited
        row["progress"] = current.chunks_done / current.chunks if current.chunks else None
    # An engine may know only of the neighbour that it waits for. The records show who is behind.
    if call.is_collective and (behind := _behind(call.number, rank, ranks, reached)):
        row["waits_for"] = sorted({*behind, *(set(row["waits_for"]) - set(ranks))})
    state = current.phase if current else "under way"
    return {"state": state, "seconds": (now - call.began) / 1e9, "call": _call(call, now), **row}


def _behind(collective: int, waiter: Rank, ranks: Ranks, reached: Mapping[int, int]) -> list[int]:
    return [
        number
        for number, rank in ranks.items()
        if rank is not waiter and (reached[number] < collective or rank.is_paused)
    ]


def _holding_up(rows: Sequence[Row]) -> list[int]:
    """The ranks that others wait for, and that are not themselves waiting."""
    waiting = [row for row in rows if not row["paused"] and (row["quiet"] or 0) > _HELD_UP]
    awaited = {rank for row in waiting for rank in row["waits_for"]}
    in_calls = {row["rank"] for row in rows if row["waits_for"] and not row["paused"]}
    return sorted(awaited - in_calls)


def _lateness(ranks: Ranks) -> dict[int, float]:
    """How long after the first of these ranks each makes a collective, on average."""
    began = {
        number: {call.number: call.began for call in rank.record.collectives}
        for number, rank in ranks.items()
    }
    shared = sorted(set.intersection(*map(set, began.values())))[-_RECENT:]
    if len(ranks) < 2 or not shared:
        return {}
    first = {call: min(times[call] for times in began.values()) for call in shared}
    return {
        number: statistics.fmean(times[call] - first[call] for call in shared) / 1e9
        for number, times in began.items()
    }


def _straggler(lateness: Mapping[int, float]) -> int | None:
    if not lateness:
        return None
    *_, second, last = sorted(lateness, key=lateness.__getitem__)
    return last if lateness[last] > max(_NOTICEABLY_LATE, 2 * lateness[second]) else None
