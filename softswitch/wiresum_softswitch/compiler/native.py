"""Compiles a translated program with the system's compiler, once for each program and processor."""

import json
import platform
from pathlib import Path

from .cache import shared_library
from .layout import Json
from .translate import translate

_HERE = Path(__file__).parent
_FLAGS = ["-std=c++17", "-O2", "-ftree-vectorize", f"-I{_HERE}/include"]


def _processor() -> str:
    """What -march=native depends on. Machines can share a home folder, and so a cache."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line for line in lines if line.startswith(("flags", "Features"))), "")


def library_for(program: Json) -> Path:
    flags = [*_FLAGS, *(["-march=native"] * (platform.machine() == "x86_64"))]
    translator = sorted([*_HERE.glob("*.py"), *_HERE.glob("include/*.hpp")])
    inputs: list[str | Path] = [json.dumps(program), *translator, _processor()]
    return shared_library("programs", lambda: translate(program), flags, inputs)
