"""Requests to a fabric's own process: one line of JSON each way, over a Unix socket.

The socket is in the fabric's folder, which only its owner can open.
"""

import json
import os
import socket
import socketserver
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from wiresum_topologies.units import InputError

from .. import LabError

_MOST_DESCRIPTORS = 4
_TIMEOUT = 120.0  # seconds; a busy machine may take a minute to start a switch again


class FabricEndedError(LabError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path.parent.name} has ended")


def serve(path: Path, procedures: Mapping[str, Callable[..., object]]) -> None:
    """Each call runs on a thread. One that brings descriptors has them as its first arguments."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            first, descriptors, _, _ = socket.recv_fds(self.request, 1, _MOST_DESCRIPTORS)
            try:
                call = json.loads(first + self.rfile.readline())
                answer = {"result": procedures[call["name"]](*descriptors, **call["arguments"])}
            except Exception as error:
                answer = {"error": str(error), "bad_input": isinstance(error, InputError)}
            finally:
                for descriptor in descriptors:
                    os.close(descriptor)
            self.wfile.write(json.dumps(answer).encode() + b"\n")

    class Server(socketserver.ThreadingUnixStreamServer):
        daemon_threads, request_queue_size = True, socket.SOMAXCONN

        def handle_error(self, *_: object) -> None:
            """The caller has left without its answer."""

    # The socket gets its name once it listens, since callers wait for that name to appear.
    server = Server(str(draft := path.with_suffix(".new")), Handler)
    draft.replace(path)
    threading.Thread(target=server.serve_forever, args=[None], daemon=True).start()


def call(path: Path, name: str, descriptors: Sequence[int] = (), **arguments: object) -> Any:
    """A call that hands over descriptors may last for any time."""
    line = json.dumps({"name": name, "arguments": arguments}).encode() + b"\n"
    try:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
            connection.settimeout(None if descriptors else _TIMEOUT)
            connection.connect(str(path))
            socket.send_fds(connection, [line[:1]], descriptors)
            connection.sendall(line[1:])
            answer = json.loads(stream.readline())
    except TimeoutError:
        raise LabError(f"{path.parent.name} does not answer") from None
    except (ConnectionError, FileNotFoundError, json.JSONDecodeError):
        raise FabricEndedError(path) from None
    if "error" in answer:
        raise (InputError if answer["bad_input"] else LabError)(answer["error"])
    return answer["result"]
