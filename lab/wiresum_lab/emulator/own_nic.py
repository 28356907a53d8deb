"""Keeps a rank on its own NIC, whatever library it uses.

gloo listens on the interface that it is given, but connects from no address in particular. Half of
its traffic would leave by the host's first NIC, and no route can tell one process from another.
"""

import os
from importlib.resources import files
from pathlib import Path

from .. import LabError


def environment(address: str, folder: Path) -> dict[str, str]:
    """Under which a program's TCP connections start from this address."""
    # LD_PRELOAD splits at spaces and colons, which the package's own path may well have.
    if set(str(folder)) & set(" :"):
        raise LabError(f"cannot preload from {folder}, since its path has a space or a colon")
    if not (library := folder / "libown_nic.so").exists():
        library.symlink_to(str(files("wiresum_lab") / library.name))
    preloads = filter(None, [os.environ.get("LD_PRELOAD"), str(library)])
    return {"LD_PRELOAD": ":".join(preloads), "WIRESUM_NIC_ADDRESS": address}
