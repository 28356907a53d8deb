"""Refreshes p4c's committed output, for `make p4` and `make p4-variant`."""

import hashlib
import json
import sys
from pathlib import Path
from typing import NamedTuple

from wiresum_controller.p4c import compile_p4, p4c
from wiresum_controller.variants import p4info_beside
from wiresum_topologies.units import InputError

SOURCES = Path(__file__).resolve().parent
_EXAMPLE = SOURCES.parent / "examples" / "variant"


def _digest(files: set[Path]) -> str:
    sha = hashlib.sha256()
    for file in sorted(files, key=lambda each: each.name):
        sha.update(file.name.encode() + b"\0" + file.read_bytes() + b"\0")
    return sha.hexdigest()


class Target(NamedTuple):
    source: Path
    output: Path

    @property
    def stamp(self) -> Path:
        return self.output.with_name("stamp.json")

    def digests(self) -> dict[str, str]:
        """What the stamp must say if the output is fresh, and nobody has edited it."""
        return {
            "sources": _digest({self.source, *SOURCES.glob("*.p4")}),
            "output": _digest({self.output, p4info_beside(self.output)}),
        }

    def write_stamp(self) -> None:
        said = p4c("--version")
        version = (said.stdout + said.stderr).split("Version", 1)[1].split()[0]
        self.stamp.write_text(json.dumps({"p4c": version, **self.digests()}, indent=2) + "\n")


TARGETS = {
    "p4": Target(SOURCES / "wiresum.p4", SOURCES / "compiled" / "wiresum.json"),
    "p4-variant": Target(_EXAMPLE / "steer_all.p4", _EXAMPLE / "steer_all.json"),
}


def main() -> None:
    target = TARGETS[sys.argv[1]]
    try:
        if warnings := compile_p4(target.source, target.output):
            sys.exit(warnings)
        target.write_stamp()
    except InputError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
