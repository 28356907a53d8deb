"""`wiresum trace`. It needs only the plain install, so it reads its flags with argparse."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from wiresum._recording.traces import Event, lines_of
from wiresum_topologies.units import InputError

from ..exits import run_to_exit
from ..files import naming, require_writable
from ..terminal import say


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "wiresum trace",
        description="Join the files of WIRESUM_TRACE into one timeline, for Perfetto.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="What WIRESUM_TRACE named.")
    add("--out", type=Path, metavar="FILE", help="By default, timeline.json in that folder.")
    return parser.parse_args(words)


def _events_in(path: Path) -> Iterator[Event]:
    """Line by line, since a trace may be long, and a write may have been cut short."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if (text := line.strip(b"[], \r\n")) == b"":
                continue
            try:
                yield json.loads(text)
            except ValueError:
                say(f"{path}: line {number} is no whole event, and is left out")


def _join(given: argparse.Namespace) -> None:
    folder, out = given.folder, given.out or given.folder / "timeline.json"
    if not (paths := sorted([*folder.glob("fabric-*.json"), *folder.glob("rank-*.json")])):
        raise InputError(f"{folder} has no traces; run the job with WIRESUM_TRACE={folder}")
    require_writable(out)
    if out.exists() and any(map(out.samefile, paths)):
        raise InputError(f"--out {out} is one of the traces")
    with naming(out), out.open("w") as file:
        file.writelines(lines_of(event for path in paths for event in _events_in(path)))
    say(f"joined {len(paths)} traces in {out}; open that at https://ui.perfetto.dev")


def main() -> None:
    run_to_exit(lambda: _join(_parse(sys.argv[2:])))
