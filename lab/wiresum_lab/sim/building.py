"""Compiles the simulator on its first use, from its own sources and the engine's."""

import fcntl
import hashlib
import os
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import wiresum_softswitch
from wiresum_softswitch.native import compiler

from .. import LabError
from ..fabric import say

_OWN = Path(__file__).with_name("native")
_ENGINE = Path(__file__).with_name("engine")  # in a clone, a link to hostlib/engine
_SWITCH = Path(wiresum_softswitch.__file__).with_name("include")

# The engine's files that do no I/O.
_CORE = (
    "accumulate birkhoff core execution fast frame lanes leader mail opening pace packet roster "
    "rounds routes schedule sparse stream tensor transfers"
)
_FLAGS = ["-std=c++20", "-O2", "-ftree-vectorize", "-DNDEBUG", "-w"]
_FLAGS += ["-ffp-contract=off", "-fno-trapping-math"]  # as CMakeLists.txt has them
_LIBRARIES = ["-lns3-point-to-point", "-lns3-network", "-lns3-core", "-ldl"]


def simulator() -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "wiresum", "simulator")
    sources = [*sorted(_OWN.glob("*.cpp")), *(_ENGINE / f"{name}.cpp" for name in _CORE.split())]
    objects = {source: root / f"{_fingerprint(source)}.o" for source in sources}
    program = root / _digest([each.name for each in objects.values()])
    if program.exists():
        return program
    if not has_ns3():
        raise LabError("the simulator needs ns-3 and a C++ compiler; install libns3-dev and g++")
    root.mkdir(parents=True, exist_ok=True)
    with (root / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        say("compiling the simulator; this takes about a minute, once")
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(_compile, objects, objects.values()))
        _make(program, [*map(str, objects.values()), *_LIBRARIES])
    return program


def has_ns3() -> bool:
    command = [
        *compiler(),
        "-std=c++20",
        "-E",
        "-x",
        "c++",
        "-include",
        "ns3/event-id.h",
        os.devnull,
    ]
    try:
        return subprocess.run(command, capture_output=True, check=False).returncode == 0
    except OSError:
        return False


def _digest(parts: Sequence[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def _fingerprint(source: Path) -> str:
    folders = [_ENGINE, _OWN, _SWITCH] if source.parent == _OWN else [_ENGINE]
    files = [source, *(header for folder in folders for header in sorted(folder.glob("*.hpp")))]
    return _digest([*compiler(), *_FLAGS, *(file.read_text("utf-8") for file in files)])


def _compile(source: Path, target: Path) -> None:
    _make(target, [*_FLAGS, f"-I{_ENGINE}", f"-I{_SWITCH}", "-c", str(source)])


def _make(target: Path, arguments: Sequence[str]) -> None:
    if target.exists():
        return
    partial = target.with_suffix(".partial")
    command = [*compiler(), *arguments, "-o", str(partial)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise LabError(f"cannot compile the simulator:\n{done.stderr[:2000]}")
    partial.rename(target)
