"""Lets a benchmark's workers, who see only their own hosts, ask what the whole fabric counts."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from . import registry, rpc

_SOCKET = "tallies.sock"


def serve_tallies(folder: Path, counts: Mapping[str, Callable[[], object]]) -> None:
    rpc.serve(folder / _SOCKET, counts)


def ask_for(name: str) -> Any:
    return rpc.call(registry.find(None).path / _SOCKET, name)
