"""What this machine has, what it lacks, and how to get that."""

import importlib.util
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from wiresum_softswitch.compiler.cache import compiler

from .. import LabError
from ..emulator import kernel, mpi, sandbox
from ..emulator.switches import THRIFT_FLAG, ask_bmv2
from ..model.options import BMV2
from ..sim.building import has_ns3

_P4LANG = "https://github.com/p4lang"
_ROOMY_BUFFER = 1 << 20


class Finding(NamedTuple):
    what: str
    found: str | None
    remedy: str
    required: bool = True


def _namespaces() -> str | None:
    if sandbox.missing_packages():
        return None
    if sandbox.unprivileged_prefix():
        return "as root" if os.geteuid() == 0 else "without root"
    if os.geteuid() != 0 and shutil.which("sudo"):
        return "through sudo, since user namespaces are forbidden"
    return None


def _socket_buffers() -> str | None:
    files = [Path("/proc/sys/net/core", name) for name in ("rmem_max", "wmem_max")]
    least = min((int(file.read_text()) for file in files if file.exists()), default=0)
    return f"{least:,} bytes" if least >= _ROOMY_BUFFER else None


def _module(name: str) -> str | None:
    return "installed" if importlib.util.find_spec(name) else None


def _kernel_modules() -> Iterator[Finding]:
    namespace = None if sandbox.missing_packages() else sandbox.unprivileged_prefix()
    for module in (kernel.VETH, kernel.TBF):
        if namespace is None:
            remedy = "not tried, for lack of a namespace; a fabric tries it as it starts"
            yield Finding(module.name, None, remedy, required=False)
        else:
            found = "in the kernel" if module.refusal(namespace) is None else None
            yield Finding(module.name, found, module.remedy)


def _bmv2() -> Finding:
    """One that is on PATH must work, since it is then the default switch."""
    if (path := shutil.which(BMV2)) is None:
        return Finding("BMv2", None, f"for --switch bmv2: {_P4LANG}/behavioral-model", False)
    try:
        build = "with" if THRIFT_FLAG in ask_bmv2("--help") else "without"
        return Finding("BMv2", f"{path}: {ask_bmv2('--version')}, {build} Thrift", "")
    except LabError as error:
        return Finding("BMv2", None, str(error))


def _open_mpi() -> str | None:
    mpirun = mpi.find_mpirun()
    return f"{mpirun.path}: {mpirun.version}" if mpirun else None


def examine() -> Iterator[Finding]:
    path = sandbox.search_path()
    for tool, package in {**sandbox.TOOLS, compiler()[0]: "g++"}.items():
        remedy = f"sudo apt-get install --no-install-recommends {package}"
        yield Finding(tool, shutil.which(tool, path=path), remedy)
    yield Finding(
        "network namespaces",
        _namespaces(),
        "install the packages above; then allow user namespaces, or install sudo",
    )
    yield from _kernel_modules()
    yield _bmv2()
    optional = [
        ("p4c", shutil.which("p4c-bm2-ss"), f"to change the P4 program: {_P4LANG}/p4c"),
        ("torch", _module("torch"), "for bench --against gloo: pip install torch"),
        ("Open MPI", _open_mpi(), f"for run --mpi and bench --against mpi: {mpi.REMEDY}"),
        ("ns-3", "found" if has_ns3() else None, "for sim: sudo apt-get install libns3-dev"),
        ("mpi4py", _module("mpi4py"), "for bench --against mpi: pip install mpi4py"),
        (
            "large socket buffers",
            _socket_buffers(),
            "for larger windows: sudo sysctl net.core.rmem_max=4194304 net.core.wmem_max=4194304",
        ),
    ]
    yield from (Finding(*finding, required=False) for finding in optional)
