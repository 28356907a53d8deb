"""The JSON that a run leaves behind, emulated or simulated. docs/commands.md lists its keys."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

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
