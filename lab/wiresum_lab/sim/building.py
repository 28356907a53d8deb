"""Compiles the simulator's link to ns-3 on first use. The rest is built with the package."""

import os
import subprocess
from pathlib import Path

from wiresum_softswitch.compiler.cache import compiler, shared_library

from .. import LabError

_NATIVE = Path(__file__).with_name("native")
_STANDARD = "-std=c++20"  # newer versions of ns-3 need it
_LIBRARIES = ["-lns3-point-to-point", "-lns3-network", "-lns3-core"]


def event_core() -> Path:
    def source() -> str:
        if not has_ns3():
            raise LabError(
                "the simulator needs ns-3 and a C++ compiler; install libns3-dev and g++"
            )
        return (_NATIVE / "ns3.cpp").read_text()

    flags = [_STANDARD, "-O2", f"-I{_NATIVE}", *_LIBRARIES]
    return shared_library("simulator", source, flags, sorted(_NATIVE.glob("*.?pp")))


def has_ns3() -> bool:
    command = [*compiler(), _STANDARD, "-E", "-xc++", "-include", "ns3/event-id.h", os.devnull]
    try:
        return subprocess.run(command, capture_output=True, check=False).returncode == 0
    except OSError:
        return False
