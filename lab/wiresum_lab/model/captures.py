"""The folder that `--pcap` writes: a file for each direction of each link, and the topology."""

import json
import struct
from pathlib import Path

from wiresum_topologies.graph import Topology
from wiresum_topologies.units import InputError

from ..files import write_file

VERSION = 2  # in 1, a link has only its ends and its rate
DISSECTOR = Path(__file__).parents[1] / "inspect" / "wiresum.lua"
MANIFEST = "fabric.json"

# Every header, with the masks of 1,024 hosts. Whole packets would be 30 times the tensor.
KEPT_BYTES = 256

# Its magic number says that times are in nanoseconds.
FILE_HEADER = struct.pack("<IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, KEPT_BYTES, 1)


def file_for(folder: Path, sender: str, receiver: str) -> Path:
    return folder / f"{sender}-to-{receiver}.pcap"


def require_unused(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    if (folder / MANIFEST).exists() or any(folder.glob("*.pcap")):
        raise InputError(f"{folder} already holds captures; remove them, or name another folder")


def prepare(folder: Path, topology: Topology, simulated: bool = False) -> None:
    manifest = {"version": VERSION, "simulated": simulated, **topology.to_json()}
    write_file(folder / MANIFEST, json.dumps(manifest) + "\n")
    write_file(folder / DISSECTOR.name, DISSECTOR.read_bytes())


def is_simulated(folder: Path) -> bool:
    """For a folder that `captured_topology` has read. Older ones do not tell."""
    return bool(json.loads((folder / MANIFEST).read_text()).get("simulated"))


def captured_topology(folder: Path) -> Topology:
    try:
        manifest = json.loads((folder / MANIFEST).read_text())
        if manifest["version"] > VERSION:
            raise InputError(f"{folder} was written by a later release")
        return Topology.from_json(manifest)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} is not a folder that --pcap wrote: {error}") from None
