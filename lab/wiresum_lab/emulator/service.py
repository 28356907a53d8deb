"""What a running fabric does for `wiresum ctl`, `shell` and `top`."""

import time
from functools import partial
from typing import Any

from . import programs, remote_shell, rpc
from .fabric import Fabric
from .live_faults import LiveFaults
from .routes import RouteKeeper

_LATEST_EVENTS = 50


class Service:
    def __init__(self, fabric: Fabric, faults: LiveFaults) -> None:
        self._fabric, self.faults = fabric, faults
        self.routes = RouteKeeper(fabric)
        rpc.serve(
            fabric.home.fabric_socket,
            {
                "fault": faults.strike,
                "heal": faults.heal,
                "faults": faults.rows,
                "require_node": partial(remote_shell.require_node, fabric),
                "run": self._run,
                "sample": self._sample,
            },
        )

    def _run(self, *descriptors: int, **arguments: Any) -> int:
        status = remote_shell.run_for_caller(self._fabric, *descriptors, **arguments)
        self.routes.restore()  # before the caller's next command, should this one have set a NIC up
        return status

    def _sample(self) -> dict[str, Any]:
        """Counts are since the start. A link's `bytes` are from its first end, and then to it."""
        fabric = self._fabric
        traffic, moment, lost = fabric.traffic(), time.monotonic(), fabric.losses()
        struck = [each.fault for each in self.faults.in_force()]
        links = [
            {
                "link": f"{link.a}-{link.b}",
                "bits_per_second": link.rate,
                "bytes": [traffic[hop][1] for hop in link.hops],
                "drops": sum(lost[hop].drops for hop in link.hops),
                "faults": sorted({f.kind for f in struck if not set(link.hops).isdisjoint(f.hops)}),
            }
            for link in fabric.topology.links
        ]
        return {
            "description": fabric.options.describe(),
            "moment": moment,
            "links": links,
            "jobs": programs.jobs(fabric),
            "faults": self.faults.rows(),
            "events": fabric.events.read()[-_LATEST_EVENTS:],
        }
