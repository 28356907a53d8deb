"""What made a result, so that it can be made again."""

import hashlib
import platform
from collections.abc import Iterable
from importlib import metadata, util
from pathlib import Path

from wiresum_controller.program import SHIPPED

_PACKAGES = "wiresum", "controller", "p4runtime", "reducer", "softswitch", "topologies", "lab"
_CODE = ".py", ".so", ".cpp", ".hpp", ".json", ".toml"


def digest_of(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[
        :16
    ]


def _code() -> list[Path]:
    """The release's number stays the same while somebody works on a clone, but these do not."""
    names = (name if name == "wiresum" else f"wiresum_{name}" for name in _PACKAGES)
    specs = filter(None, map(util.find_spec, names))
    folders = (Path(folder) for spec in specs for folder in spec.submodule_search_locations or ())
    files = (path for folder in folders for path in sorted(folder.rglob("*")))
    return [
        Path(str(SHIPPED.json_file)),
        *(path for path in files if path.suffix in _CODE and path.is_file()),
    ]


def versions() -> dict[str, str]:
    return {
        "wiresum": metadata.version("wiresum"),
        "code": "sha256:" + digest_of(path.read_bytes() for path in _code()),
        "python": platform.python_version(),
        "numpy": metadata.version("numpy"),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
    }
