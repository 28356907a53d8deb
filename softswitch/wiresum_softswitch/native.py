"""Compiles a translated program with the system's compiler, once for each program and processor."""

import fcntl
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from pathlib import Path

from .layout import Json
from .translate import translate

_INCLUDE = Path(__file__).parent / "include"
_FLAGS = ["-std=c++17", "-O2", "-ftree-vectorize", "-fPIC", "-shared", "-w"]


class CompileError(Exception):
    """The system's compiler is missing, or failed."""


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "c++")


def _cache() -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root, "wiresum", "programs")


def _processor() -> str:
    """What -march=native depends on. Machines can share a home folder, and so a cache."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line for line in lines if line.startswith(("flags", "Features"))), "")


def library_for(program: Json) -> Path:
    source = translate(program)
    command = [*compiler(), *_FLAGS, *(["-march=native"] * (platform.machine() == "x86_64"))]
    headers = [header.read_text() for header in sorted(_INCLUDE.glob("*.hpp"))]
    key = hashlib.sha256("\0".join([source, *headers, *command, _processor()]).encode())
    library = _cache() / f"{key.hexdigest()[:32]}.so"
    try:
        if not library.exists():
            _compile(source, command, library)
    except OSError as error:
        raise CompileError(f"cannot compile the embedded switch: {error}") from error
    return library


def _compile(source: str, command: list[str], library: Path) -> None:
    library.parent.mkdir(parents=True, exist_ok=True)
    # All the switches of a fabric ask at once. One compiles, and the others wait for it.
    with (library.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if library.exists():
            return
        translated = library.with_suffix(".cpp")
        translated.write_text(source)
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            built = Path(scratch, library.name)
            result = subprocess.run(
                [*command, f"-I{_INCLUDE}", translated, "-o", built],
                capture_output=True,
                text=True,
                check=False,
            )
            if result.returncode != 0:
                raise CompileError(f"{command[0]} failed on {translated}:\n{result.stderr[:2000]}")
            built.rename(library)
