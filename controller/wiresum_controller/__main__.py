"""Runs a controller: programs the fabric in a JSON file, prints a line, and answers questions."""

import json
import socketserver
import sys
from pathlib import Path
from typing import Any

from wiresum_topologies.graph import Topology

from .client import SwitchError
from .controller import Controller
from .events import EventLog
from .routes import Policy
from .views import VIEWS

_LONGEST_QUESTION = 4096


def _answer(controller: Controller, question: Any) -> dict[str, Any]:
    switch, switches = question["switch"], controller.topology.switches
    if switch is not None and switch not in switches:
        return {"error": f"there is no switch {switch!r}; the switches are {', '.join(switches)}"}
    try:
        return {
            "rows": list(VIEWS[question["topic"]](controller, [switch] if switch else switches))
        }
    except SwitchError as error:
        return {"error": str(error)}


def main() -> None:
    fabric = json.loads(Path(sys.argv[1]).read_text())
    topology, policy = Topology.from_json(fabric["topology"]), Policy(**fabric["policy"])
    try:
        controller = Controller(
            topology, policy, fabric["endpoints"], EventLog(Path(fabric["events"]))
        )
    except SwitchError as error:
        sys.exit(str(error))

    class Handler(socketserver.StreamRequestHandler):
        timeout = 10

        def handle(self) -> None:
            answer = _answer(controller, json.loads(self.rfile.readline(_LONGEST_QUESTION)))
            self.wfile.write(json.dumps(answer).encode() + b"\n")

    Path(fabric["socket"]).unlink(missing_ok=True)  # a killed controller's
    with socketserver.ThreadingUnixStreamServer(fabric["socket"], Handler) as server:
        print("ready", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
