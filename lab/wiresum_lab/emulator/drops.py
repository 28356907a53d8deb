"""Lets a benchmark's workers, who see only their own hosts, ask what the whole fabric has lost."""

import socket
import threading
from collections.abc import Callable
from pathlib import Path

from . import registry

_SOCKET = "drops.sock"


def serve_drops(folder: Path, count: Callable[[], int]) -> None:
    listener = socket.create_server(str(folder / _SOCKET), family=socket.AF_UNIX)

    def answer() -> None:
        while True:
            with listener.accept()[0] as connection:
                connection.sendall(str(count()).encode())

    threading.Thread(target=answer, daemon=True).start()


def ask_for_drops() -> int:
    folder = registry.find(None).path
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answer:
        connection.settimeout(60)
        connection.connect(str(folder / _SOCKET))
        return int(answer.read())
