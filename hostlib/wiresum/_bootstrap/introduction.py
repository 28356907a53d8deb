"""Makes a new communicator visible: it says what it has found, and begins its record of calls."""

import contextlib
import logging
import os
import secrets

from .._engine import Engine
from .._errors import name_ranks
from .._log import apply_log_level, log, name_self
from .._planning.layout import UNLIMITED, Layout
from .._planning.planner import Planner
from .._recording.dumps import dump_folder
from .._recording.records import Label, new_record
from .._recording.traces import new_trace, trace_folder, track_of
from .interfaces import interfaces
from .mesh import Mesh


def check_variables() -> None:
    """Before the ranks meet, so that a mistake in one is reported at once."""
    apply_log_level()
    trace_folder()
    dump_folder()


def introduce(engine: Engine, mesh: Mesh, planner: Planner) -> None:
    # A rank that is alone has agreed on no id with anybody.
    communicator = f"{mesh.job or secrets.randbits(64):016x}"
    label = Label(communicator, mesh.rank, list(mesh.global_ranks or range(mesh.size)))
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, record := new_record(label))
        trace = new_trace(folder, label) if (folder := trace_folder()) else -1
        stack.pop_all()
    engine.record_in(record, trace, track_of(label))
    if log.isEnabledFor(logging.INFO):
        who = name_ranks([mesh.rank], mesh.global_ranks)
        joined = f"has joined communicator {label.short_name} as {who}, in process {os.getpid()}"
        for line in [joined, *_transports(mesh, planner.layout), *planner.findings()]:
            log.info("%s: %s", name_self(mesh.rank, mesh.size), line)


def _transports(mesh: Mesh, layout: Layout) -> list[str]:
    own_host = layout.host_of(mesh.rank)
    lines = []
    if near := [rank for rank in own_host if rank != mesh.rank]:
        lines.append(f"reaches {name_ranks(near)} through shared memory")
    if far := [rank for rank in range(mesh.size) if rank not in own_host]:
        address = mesh.addresses[mesh.rank]
        names = [each.name for each in interfaces() if str(each.address.ip) == address]
        source = f"the interface {names[0]} ({address})" if names else address
        lines.append(f"reaches {name_ranks(far)} over TCP, from {source}")
        if 0 < layout.rate < UNLIMITED:
            lines.append(f"plans for links of {layout.rate / 1e6:,.0f} Mbit/s")
    return lines
