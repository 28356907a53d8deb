"""Records of calls as the files that torch's flight recorder writes, for its `torchfrtrace`.

Those are pickles of plain dicts and lists. wiresum only ever writes them.
"""

import os
import pickle
import re
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._engine import RecordedCall
from .._errors import BadValueError
from .._log import log
from .records import Record, is_over, records_of
from .traces import folder_named_by

_VERSION = "2.10"  # of torch's format

# The tool refuses a backend that is not on its own list, so the calls pass for gloo's.
_BACKEND = "gloo"

_KINDS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "alltoallv": "all_to_all",
    **{same: same for same in ("broadcast", "reduce", "reduce_scatter", "gather", "scatter")},
}

# The tool takes a call that only some dumps have for one that the other ranks never made. So all
# ranks must begin theirs with the same call, and they round its number down to a multiple of this.
_STRIDE = 128

# A process's dump also has the communicators that it closed last, since its peers' may have them.
_MOST_CLOSED = 16
_seen: dict[tuple[str, int], Record] = {}
os.register_at_fork(after_in_child=_seen.clear)


def dump_folder() -> Path | None:
    return folder_named_by("WIRESUM_DUMP")


def dump_own(global_rank: int) -> None:
    """If WIRESUM_DUMP asks for it. It raises nothing, since the program has a worse error."""
    try:
        if (folder := dump_folder()) is None:
            return
        still_open = {record.label[:2]: record for record in records_of()}
        _seen.update(still_open)
        for key in [key for key in list(_seen) if key not in still_open][:-_MOST_CLOSED]:
            _seen.pop(key, None)
        own = [each for each in list(_seen.values()) if each.label.global_rank == global_rank]
        write_dump(folder, global_rank, own)
    except (OSError, BadValueError) as error:
        log.warning("rank %d cannot write its dump: %s", global_rank, error)


def write_dump(folder: Path, global_rank: int, records: Sequence[Record]) -> None:
    """Of one rank's communicators."""
    entries = [
        _entry(call, place, record)
        for place, record in enumerate(records)
        for call in _comparable_calls(record)
    ]
    entries.sort(key=lambda entry: entry["time_created_ns"])
    groups = {
        label.communicator: {
            "name": label.communicator,
            "desc": "wiresum",
            "ranks": str(label.global_ranks),
        }
        for label in (record.label for record in records)
    }
    dump = {
        "version": _VERSION,
        "pg_config": groups,
        "entries": [{"record_id": place, **entry} for place, entry in enumerate(entries)],
    }
    # The tool reads every file whose name ends in a number, so this one's does not.
    unfinished = folder / f".{os.getpid()}-{threading.get_native_id()}-{global_rank}.part"
    try:
        unfinished.write_bytes(pickle.dumps(dump))
        unfinished.replace(folder / f"rank_{global_rank}")
    finally:
        unfinished.unlink(missing_ok=True)


def _comparable_calls(record: Record) -> list[RecordedCall]:
    """Without sends and receives, which the tool would expect of every rank."""
    calls = record.collectives
    done = max((call.number for call in calls if call.is_done), default=0)
    return [call for call in calls if call.number > (done // _STRIDE - 1) * _STRIDE]


def _entry(call: RecordedCall, group: int, record: Record) -> dict[str, Any]:
    kind = _KINDS.get(call.title.partition(" ")[0], "barrier")
    inputs, outputs = call.inputs, call.outputs
    if kind in ("broadcast", "reduce"):  # to torch they are in place on every rank
        inputs = outputs = max(inputs, outputs)
    dtypes = re.findall(r" with (?:[\d,]+ )?(\w+)", call.title)[:1] or ["uint8"]
    epoch = time.time_ns() - time.monotonic_ns()
    return {
        "pg_id": group,
        "process_group": (record.label.communicator, "wiresum"),
        "collective_seq_id": call.number,
        "p2p_seq_id": 0,
        "op_id": call.number,
        "is_p2p": False,
        "profiling_name": f"{_BACKEND}:{kind}",
        "input_sizes": [[inputs]],
        "output_sizes": [[outputs]],
        "input_dtypes": dtypes,
        "output_dtypes": dtypes,
        "state": "completed" if call.is_done else "started",
        "retired": is_over(call),
        "time_created_ns": epoch + call.began,
        "time_discovered_started_ns": epoch + call.began,
        "time_discovered_completed_ns": epoch + call.ended if call.is_done else None,
        "frames": [],
    }
