"""A running fabric: the emulated network, its switches, their clock and their controller."""

import dataclasses
import json
import select
import subprocess
import sys
from typing import Any

from wiresum_controller.program import CLOCK_PORT
from wiresum_controller.questions import ask
from wiresum_controller.timing import Timing
from wiresum_topologies import emulation

from . import LabError, sandbox
from .options import FabricOptions
from .switches import start_switch, unblock_ports

_MASTER_PORT = 29500


def say(message: str) -> None:
    """On stderr, since stdout belongs to the workers and to results."""
    print(f"wiresum: {message}", file=sys.stderr, flush=True)


class Fabric:
    """Making one enters the sandbox, and the fabric lasts until the process ends."""

    def __init__(self, options: FabricOptions, interactive: bool = False) -> None:
        self.options = options
        self.topology = options.topology
        self.home = sandbox.enter(interactive)
        say(f"starting {self.home.name}: {options.describe()}")
        sandbox.name_hosts(self.home, {h: self.topology.address[h] for h in self.topology.hosts})
        self.net = emulation.build(self.topology, options.mtu)
        self._processes = {switch: self._start_switch(switch) for switch in self.topology.switches}
        self._start_controller()
        self._start_clock()
        if options.switch == "bmv2":
            unblocked = [unblock_ports(self._processes[s]) for s in self.topology.switches]
            if not all(unblocked):
                say("this kernel cannot unblock BMv2's sockets, so one full port may stall others")

    def environment(self, rank: int) -> dict[str, str]:
        """What torchrun would set, and what gloo needs."""
        hosts = self.options.workers
        return {
            "RANK": str(rank),
            "WORLD_SIZE": str(len(hosts)),
            "LOCAL_RANK": "0",
            "LOCAL_WORLD_SIZE": "1",
            "MASTER_ADDR": self.topology.address[hosts[0]],
            "MASTER_PORT": str(_MASTER_PORT),
            "GLOO_SOCKET_IFNAME": f"{hosts[rank]}-eth0",
            "WIRESUM_HOSTS": ",".join(hosts),
        }

    def counters(self) -> list[dict[str, Any]]:
        self.require_alive()
        return ask(self.home.control_socket, "counters")

    def require_alive(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                log = self.home.log(name).read_text(errors="replace").strip()[-2000:]
                raise LabError(f"{name} ended with status {process.returncode}: {log}")

    def _start_switch(self, switch: str) -> subprocess.Popen[bytes]:
        emulation.add_cable(f"{switch}-clk", f"{switch}-gen")
        interfaces = {
            port: f"{switch}-eth{port}" for port in range(len(self.topology.ports[switch]))
        }
        interfaces[CLOCK_PORT] = f"{switch}-clk"
        return start_switch(self.options.switch, switch, interfaces, self.home)

    def _start_controller(self) -> None:
        description = {
            "topology": self.topology.to_json(),
            "policy": dataclasses.asdict(self.options.policy),
            "endpoints": {switch: self.home.endpoint(switch) for switch in self.topology.switches},
            "socket": str(self.home.control_socket),
        }
        path = self.home.path / "fabric.json"
        path.write_text(json.dumps(description))
        self._start_service("the controller", "wiresum_controller", str(path))

    def _start_clock(self) -> None:
        interfaces = (f"{switch}-gen" for switch in self.topology.switches)
        period = str(Timing.of(self.topology).tick)
        self._start_service("the clock", "wiresum_lab.clock", period, *interfaces)

    def _start_service(self, name: str, module: str, *arguments: str) -> None:
        """Returns once the service has printed its first line."""
        with self.home.log(name).open("ab") as log:
            process = self._processes[name] = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        assert process.stdout is not None
        while not select.select([process.stdout], [], [], 0.1)[0]:
            self.require_alive()
        if not process.stdout.readline():
            process.wait()
            self.require_alive()
