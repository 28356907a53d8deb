"""Keeps a rank on its own NIC, whatever library it uses.

gloo listens on the interface that it is given, but connects from no address in particular. Half of
its traffic would leave by the host's first NIC, and no route can tell one process from another.
"""

import os
import subprocess
from pathlib import Path

from wiresum_softswitch.native import compiler

from . import LabError

_SOURCE = Path(__file__).with_suffix(".cpp")


def environment(address: str, folder: Path) -> dict[str, str]:
    """Under which a program's TCP connections start from this address."""
    library = folder / "own_nic.so"
    if not library.exists():
        _compile(library)
    preloads = filter(None, [os.environ.get("LD_PRELOAD"), str(library)])
    return {"LD_PRELOAD": ":".join(preloads), "WIRESUM_NIC_ADDRESS": address}


def _compile(library: Path) -> None:
    if set(str(library)) & set(" :"):
        raise LabError(f"cannot preload {library}, since its path has a space or a colon")
    command = [*compiler(), "-w", "-fPIC", "-shared", str(_SOURCE), "-o", str(library), "-ldl"]
    try:
        subprocess.run(command, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        reason = getattr(error, "stderr", error)
        raise LabError(f"--nics-per-host: cannot compile {_SOURCE}: {reason}") from None
