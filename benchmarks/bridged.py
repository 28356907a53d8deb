"""Allreduce of 8 hosts on a kernel bridge with every offload, which stands for ordinary Ethernet.

It takes a size in bytes and an MTU, and prints the seconds of wiresum's call and of gloo's.
"""

import dataclasses
import json
import sys

from wiresum_lab.bench.sweep import Sweep
from wiresum_lab.emulator import network
from wiresum_lab.emulator.fabric import Fabric
from wiresum_lab.emulator.workers import Workers
from wiresum_lab.model.options import parse_options

OFFLOADS_ON = "rx on tx on sg on tso on gso on"


def bridge(fabric: Fabric) -> None:
    fabric.kill("leaf0")
    network.shell(["ip link add name bridge0 up type bridge"])
    for host in fabric.topology.hosts:
        port, own = (fabric.topology.interface(*hop) for hop in (("leaf0", host), (host, "leaf0")))
        network.shell([f"ip link set {port} master bridge0", f"ethtool -K {port} {OFFLOADS_ON}"])
        direct = f"ip route replace 10.0.0.0/8 dev {own}"
        network.shell([direct, f"ethtool -K {own} {OFFLOADS_ON}"], fabric.net[host])


def main() -> None:
    fabric = Fabric(parse_options("star:hosts=8", "unshaped", int(sys.argv[2]), switch="embedded"))
    bridge(fabric)

    def show(rank: int, line: bytes) -> None:
        rows = json.loads(line)["rows"] if line.startswith(b"{") else []
        if rows and not any(row["wrong"] for row in rows):
            print([row["seconds"] for row in rows])

    what = ["allreduce"], [int(sys.argv[1])], "float32", "sum", ["auto"]
    sweep = dataclasses.asdict(Sweep(*what, 5, 1, 0, ["gloo"], 0, "zipf"))
    command = [sys.executable, "-m", "wiresum_lab.bench.worker", json.dumps(sweep)]
    sys.exit(Workers(fabric, command, show).wait()["status"])


if __name__ == "__main__":
    main()
