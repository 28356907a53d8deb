"""`--program`: p4c's JSON as it is, or a P4 source, which is compiled once for each state of it."""

import hashlib
from pathlib import Path

from wiresum_controller.p4c import compile_p4, preprocessed
from wiresum_controller.program import Program
from wiresum_controller.variants import load_program
from wiresum_softswitch.compiler.cache import cache_folder
from wiresum_topologies.text import is_file
from wiresum_topologies.units import InputError

from ..terminal import say


def program_in(file: Path) -> Program:
    if file.suffix.lower() not in (".p4", ".json"):
        raise InputError(f"{file} must be a .p4 source, or the .json that p4c has made of one")
    return load_program(_compiled(file) if file.suffix.lower() == ".p4" else file)


def _compiled(source: Path) -> Path:
    if not is_file(source):
        raise InputError(f"there is no file {source}")
    folder = cache_folder("p4") / hashlib.sha256(preprocessed(source).encode()).hexdigest()[:32]
    if not (json_file := folder / f"{source.stem}.json").exists():
        say(f"compiling {source}, which takes a minute or two")
        folder.mkdir(parents=True, exist_ok=True)
        if warnings := compile_p4(source, json_file):
            say(warnings.rstrip())
    return json_file
