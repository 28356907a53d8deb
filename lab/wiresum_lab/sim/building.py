"""Compiles the simulator on its first use, from its own sources and the engine's."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import wiresum_softswitch
from wiresum_softswitch.compiler.cache import compile_once, compiler, folder_for, is_whole, key_of

from .. import LabError
from ..terminal import say

_OWN = Path(__file__).with_name("native")
_ENGINE = Path(__file__).with_name("engine")  # in a clone, a link to hostlib/engine
_SWITCH = Path(wiresum_softswitch.__file__).with_name("compiler") / "include"

# The engine's folders that do no I/O.
_CORE = [
    _ENGINE / name for name in ("base", "codec", "call", "aggregation", "collective", "p2p", "core")
]
_FLAGS = ["-std=c++20", "-O2", "-ftree-vectorize", "-DNDEBUG", "-w"]
_FLAGS += ["-ffp-contract=off", "-fno-trapping-math"]  # as CMakeLists.txt has them
_LIBRARIES = ["-lns3-point-to-point", "-lns3-network", "-lns3-core", "-ldl"]


def simulator() -> Path:
    root = folder_for("simulator")
    sources = [source for folder in (_OWN, *_CORE) for source in sorted(folder.glob("*.cpp"))]
    objects = {source: root / f"{_fingerprint(source)}.o" for source in sources}
    program = root / key_of(each.name for each in objects.values())
    if is_whole(program):
        return program
    if not has_ns3():
        raise LabError("the simulator needs ns-3 and a C++ compiler; install libns3-dev and g++")
    say("compiling the simulator; this takes about a minute, once")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(_compile, objects, objects.values()))
    return compile_once(program, [*map(str, objects.values()), *_LIBRARIES])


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


def _fingerprint(source: Path) -> str:
    folders = [*_CORE, _OWN, _SWITCH] if source.parent == _OWN else _CORE
    files = [source, *(header for folder in folders for header in sorted(folder.glob("*.hpp")))]
    return key_of([*compiler(), *_FLAGS, *(file.read_text("utf-8") for file in files)])


def _compile(source: Path, target: Path) -> None:
    compile_once(target, [*_FLAGS, *(f"-I{each}" for each in (*_CORE, _SWITCH)), "-c", str(source)])
