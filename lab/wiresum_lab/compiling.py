"""Builds the lab's small C++ files where they are used, with the system's compiler."""

from pathlib import Path

from wiresum_softswitch.compiler.cache import compile_once


def shared_library(source: str | Path, folder: Path) -> Path:
    """A relative `source` lies beside this file."""
    path = Path(__file__).parent / source
    arguments = ["-w", "-O3", "-fPIC", "-shared", str(path), "-ldl"]
    return compile_once(folder / path.with_suffix(".so").name, arguments)
