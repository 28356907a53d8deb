"""Runs p4c, and keeps its output in a form that is the same wherever it was made."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from wiresum_topologies.units import InputError

from .variants import p4info_beside

P4C = "p4c-bm2-ss"


def p4c(*arguments: str | Path, folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    if shutil.which(P4C) is None:
        raise InputError(f"{P4C} is not on PATH; docs/switches.md says where to get it")
    return subprocess.run(
        [P4C, *arguments], cwd=folder, capture_output=True, text=True, errors="replace", check=False
    )


def preprocessed(source: Path) -> str:
    """With all that it includes. p4c gives a status of 1 for this even when it has worked."""
    return p4c("-E", f"./{source.name}", folder=source.parent).stdout


def compile_p4(source: Path, json_file: Path) -> str:
    """Writes the JSON, and the P4Info beside it. Returns p4c's warnings."""
    with tempfile.TemporaryDirectory() as scratch:
        outputs: list[str | Path] = [
            "-o",
            raw := Path(scratch, "program.json"),
            "--p4runtime-files",
            p4info_beside(raw),
        ]
        ran = p4c(*outputs, f"./{source.name}", folder=source.parent)
        if ran.returncode != 0:
            raise InputError(f"p4c ended with status {ran.returncode}:\n{ran.stderr.rstrip()}")
        if not raw.exists():
            raise InputError(f"{source.name} has no `main`, so p4c has written nothing")
        _keep(raw, json_file)
    return ran.stderr


def _keep(raw: Path, json_file: Path) -> None:
    shutil.copyfile(p4info_beside(raw), p4info_beside(json_file))
    parsed = json.loads(raw.read_text(), object_hook=_without_paths)
    parsed["program"] = Path(parsed["program"]).name
    # The JSON comes last and at once, so that it is there only if all is.
    (partial := json_file.with_suffix(f".{os.getpid()}")).write_text(
        _one_item_a_line(parsed, 1) + "\n"
    )
    partial.replace(json_file)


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
