"""What a run leaves behind: tables for people, and JSON for programs."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from wiresum_topologies.units import InputError

from ..files import write_file
from .options import FabricOptions

VERSION = 1


def require_writable(path: Path | None, flag: str = "--report") -> None:
    """Before the run, so that no measurement is lost to a typing mistake."""
    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{flag}: {path} is a folder, or is in a folder that does not exist")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"{flag}: {path} cannot be written")


def write_report(path: Path | None, options: FabricOptions, **results: object) -> None:
    if path is None:
        return
    fabric = {
        "topology": options.name,
        "switch": options.switch,
        "link_bits_per_second": options.topology.host_rate() or None,
        "mtu": options.mtu,
        "slots": options.policy.slots,
        "routing": "static" if options.policy.trees else "adaptive",
        "trees": options.policy.trees or None,
        "workers": options.workers,
        "ranks_per_host": options.ranks_per_host,
        "nics_per_host": options.topology.nics_per_host,
        "seed": options.seed,
    }
    write_file(path, json.dumps({"version": VERSION, "fabric": fabric, **results}, indent=2) + "\n")


def jain_index(rates: Sequence[float]) -> float:
    return sum(rates) ** 2 / (len(rates) * sum(rate**2 for rate in rates)) if any(rates) else 1.0


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    """Numbers go to the right. Everything else is shown as text, never as markup."""
    rows = list(rows)
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(headings):
        numeric = all(isinstance(row[index], int | float) for row in rows)
        result.add_column(Text(heading), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        result.add_row(*(Text(_cell(value)) for value in row))
    return result


def _cell(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(str, value))
    if isinstance(value, float):
        return f"{value:,.1f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def console() -> Console:
    """In a pipe, lines are as long as they need to be."""
    return Console(highlight=False, markup=False, width=None if sys.stdout.isatty() else 10_000)
