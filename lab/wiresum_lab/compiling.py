"""Builds the lab's small C++ files where they are used, with the system's compiler."""

import subprocess
from pathlib import Path

from wiresum_softswitch.native import compiler

from . import LabError


def shared_library(source: str | Path, folder: Path) -> Path:
    """A relative `source` lies beside this file."""
    path = Path(__file__).parent / source
    library = folder / path.with_suffix(".so").name
    if library.exists():
        return library
    command = [*compiler(), "-w", "-O3", "-fPIC", "-shared", str(path), "-o", str(library), "-ldl"]
    try:
        subprocess.run(command, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise LabError(f"cannot compile {path}: {getattr(error, 'stderr', error)}") from None
    return library
