"""Compiles a translated program with the system's compiler, once for each program and processor."""

import platform
from pathlib import Path

from .cache import compile_once, compiler, folder_for, key_of
from .layout import Json
from .translate import translate

_INCLUDE = Path(__file__).parent / "include"
_FLAGS = ["-std=c++17", "-O2", "-ftree-vectorize", "-fPIC", "-shared", "-w"]


def _processor() -> str:
    """What -march=native depends on. Machines can share a home folder, and so a cache."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line for line in lines if line.startswith(("flags", "Features"))), "")


def library_for(program: Json) -> Path:
    source = translate(program)
    flags = [*_FLAGS, *(["-march=native"] * (platform.machine() == "x86_64"))]
    headers = [header.read_text() for header in sorted(_INCLUDE.glob("*.hpp"))]
    key = key_of([source, *headers, *compiler(), *flags, _processor()])
    return compile_once(folder_for("programs") / f"{key}.so", [*flags, f"-I{_INCLUDE}"], source)
