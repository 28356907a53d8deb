"""Refresh p4src/compiled/ with p4c. `make p4` runs this."""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

SOURCES = Path(__file__).resolve().parent
COMPILED = SOURCES / "compiled"
PROGRAM, P4INFO, STAMP = "wiresum.json", "wiresum.p4info.txtpb", "stamp.json"


def digest(files: list[Path]) -> str:
    sha = hashlib.sha256()
    for file in sorted(files):
        sha.update(file.name.encode() + b"\0" + file.read_bytes() + b"\0")
    return sha.hexdigest()


def digests() -> dict[str, str]:
    """What the stamp must say if the output is fresh, and nobody has edited it."""
    return {
        "sources": digest(list(SOURCES.glob("*.p4"))),
        "output": digest([COMPILED / PROGRAM, COMPILED / P4INFO]),
    }


def _without_paths(node: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if key != "source_info"}


def _one_item_a_line(node: Any, depth: int) -> str:
    """JSON that is compact, but whose diffs still show which action or table changed."""
    if depth == 0 or not node or not isinstance(node, dict | list):
        return json.dumps(node, separators=(",", ":"))
    if isinstance(node, list):
        return "[\n" + ",\n".join(_one_item_a_line(item, depth - 1) for item in node) + "\n]"
    items = (
        f'"{key}":{_one_item_a_line(value, 3 if key == "pipelines" else 1)}'
        for key, value in node.items()
    )
    return "{\n" + ",\n".join(items) + "\n}"


def main() -> None:
    p4c = shutil.which("p4c-bm2-ss")
    if p4c is None:
        sys.exit("p4c is not on PATH. docs/switches.md says where to get it.")
    with tempfile.TemporaryDirectory() as scratch:
        program, p4info = Path(scratch, PROGRAM), Path(scratch, P4INFO)
        outputs = ["-o", str(program), "--p4runtime-files", str(p4info)]
        command = [p4c, "--Werror", *outputs, "wiresum.p4"]
        result = subprocess.run(command, cwd=SOURCES, capture_output=True, text=True, check=False)
        # Some of p4c's warnings escape --Werror.
        if result.returncode != 0 or result.stderr:
            sys.exit(result.stderr or f"p4c ended with status {result.returncode}")
        parsed = json.loads(program.read_text(), object_hook=_without_paths)
        (COMPILED / PROGRAM).write_text(_one_item_a_line(parsed, 1) + "\n")
        shutil.copyfile(p4info, COMPILED / P4INFO)
    version = subprocess.check_output([p4c, "--version"], stderr=subprocess.STDOUT, text=True)
    stamp = {"p4c": version.split("Version", 1)[1].split()[0], **digests()}
    (COMPILED / STAMP).write_text(json.dumps(stamp, indent=2) + "\n")


if __name__ == "__main__":
    main()
