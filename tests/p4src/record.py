"""Runs the scenarios on BMv2, and writes their traces: python -m tests.p4src.record FOLDER"""

import json
import select
import socket
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from tests.p4src import scenarios_v2  # noqa: F401, it adds to SCENARIOS
from tests.p4src.scenarios import PORTS, SCENARIOS, TOPOLOGY
from wiresum_controller.client import TO_CONTROLLER, SwitchClient
from wiresum_controller.program import CLOCK_PORT, CPU_PORT, installation
from wiresum_lab.emulator import network, sandbox
from wiresum_lab.emulator.switches import start_switch
from wiresum_lab.model.options import BMV2
from wiresum_softswitch.clock import FRAME as TICK

QUIET = 0.06  # seconds of silence after which a packet's last output has come


class Recorder:
    def __init__(self, client, wires):
        self.client, self.wires = client, wires
        self.started = time.monotonic()
        self.steps = []

    def wait(self, seconds):
        time.sleep(seconds)

    def send(self, port, frame):
        micros = round((time.monotonic() - self.started) * 1e6)
        (self.client.send if port == CPU_PORT else self.wires[port].send)(frame)
        outputs = defaultdict(list)
        while ready := select.select(self.wires.values(), [], [], QUIET)[0]:
            for out, wire in self.wires.items():
                if wire in ready:
                    outputs[out].append(wire.recv(9100))
        ethertype = int.from_bytes(frame[12:14])  # what the controller gets has the same
        while ethertype in TO_CONTROLLER and (report := self.client.receive(ethertype, QUIET)):
            outputs[CPU_PORT].append(report)
        self.steps.append(
            {
                "micros": micros,
                "port": port,
                "in": "tick" if frame == TICK else frame.hex(),
                "out": {out: [sent.hex() for sent in outputs[out]] for out in sorted(outputs)},
            }
        )
        return dict(outputs)


def plug_in(port):
    network.add_cable(f"switch{port}", f"wire{port}")
    wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    wire.bind((f"wire{port}", 3))  # ETH_P_ALL
    return wire


def main():
    home = sandbox.enter()
    network.shell([network.NO_IPV6])
    wires = {port: plug_in(port) for port in [*range(PORTS), CLOCK_PORT]}
    version = subprocess.check_output([BMV2, "--version"], text=True).strip()
    for name, (scenario, entries) in SCENARIOS.items():
        process = start_switch("bmv2", name, {port: f"switch{port}" for port in wires}, home)
        client = SwitchClient(name, home.endpoint(name), 30)
        client.push_program()
        client.write(installation(TOPOLOGY, "leaf0", entries))
        recorder = Recorder(client, wires)
        scenario(recorder)
        trace = {
            "bmv2": version,
            "counters": {key: sum(cells.values()) for key, cells in client.counters().items()},
            "steps": recorder.steps,
        }
        Path(sys.argv[1], f"{name}.json").write_text(json.dumps(trace, indent=1) + "\n")
        client.close()
        process.kill()
        process.wait()


if __name__ == "__main__":
    main()
