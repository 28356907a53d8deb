"""The bare loops in native/, which show what the machine can do."""

import ctypes
from pathlib import Path

from wiresum_softswitch.compiler.cache import shared_library

NATIVE = Path(__file__).resolve().with_name("native")


def native(name: str) -> ctypes.CDLL:
    source, flags = (NATIVE / f"{name}.cpp").read_text, ["-O3", f"-I{NATIVE}"]
    inputs: list[str | Path] = [name, *sorted(NATIVE.iterdir())]
    return ctypes.CDLL(str(shared_library("benchmarks", source, flags, inputs)))
