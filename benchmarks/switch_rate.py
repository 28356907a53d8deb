"""Contributions of 8 KiB a second through one leaf: embedded, on BMv2, and through a bare loop.

It prints them as JSON. The three take turns on the same veths, under the same load.
"""

import contextlib
import ctypes
import json
import os
import shutil
import statistics
import threading
from collections.abc import Iterator, Sequence

from compiled import native
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from wiresum._sizes import MAX_WORDS, WORD_BYTES
from wiresum.wire import Block, Kind
from wiresum_controller.client import SwitchClient
from wiresum_controller.program import installation
from wiresum_controller.routes import Policy, plan
from wiresum_lab.emulator import network, sandbox
from wiresum_lab.emulator.registry import Home
from wiresum_lab.emulator.switches import start_switch
from wiresum_lab.model.options import BMV2
from wiresum_topologies.graph import ROUTER_MAC
from wiresum_topologies.shapes import leaf_spine

TOPOLOGY = leaf_spine(leaves=2, spines=1, hosts=2).with_rate(0)
NEIGHBOURS = "h0", "h1", "spine0"
ROUNDS, MILLISECONDS = 5, 1000
CORES = sorted(os.sched_getaffinity(0))

# Each byte is below 128, so a sum has no carries.
DATA = [bytes(byte >> 1 for byte in os.urandom(MAX_WORDS * WORD_BYTES)) for _ in range(2)]


def frame(kind: Kind, *ranks: int) -> bytes:
    data = bytes(map(sum, zip(*(DATA[rank] for rank in ranks), strict=True)))
    block = Block(kind=kind, job=1, masks=1, words=MAX_WORDS, count=len(ranks), data=data)
    block.contributors, block.expected = sum(1 << rank for rank in ranks), [2, 4, 0, 2, 3]
    addresses = IP(src=TOPOLOGY.address["h0"], dst=TOPOLOGY.address["h2"])
    return bytes(Ether(src=ROUTER_MAC, dst=ROUTER_MAC) / addresses / UDP() / block)


def strings(values: Sequence[bytes]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(values))(*values)


def ends(prefix: str) -> ctypes.Array[ctypes.c_char_p]:
    return strings([f"{prefix}-{neighbour}".encode() for neighbour in NEIGHBOURS])


@contextlib.contextmanager
def running(target: str, home: Home) -> Iterator[None]:
    if target == "loop":
        forward = native("forward").forward
        (thread := threading.Thread(target=forward, args=(ends("leaf"), 500))).start()
        yield
        thread.join()
        return
    ports = {TOPOLOGY.port("leaf0", each): f"leaf-{each}" for each in NEIGHBOURS}
    home.switch_socket(target).unlink(missing_ok=True)
    with start_switch(target, target, ports, home) as process:
        try:
            with contextlib.closing(SwitchClient(target, home.endpoint(target), 60)) as client:
                client.push_program()
                client.write(installation(TOPOLOGY, "leaf0", plan(TOPOLOGY, Policy())["leaf0"]))
                yield
        finally:
            process.kill()


def main() -> None:
    home = sandbox.enter()
    network.shell([network.NO_IPV6])
    for neighbour in NEIGHBOURS:
        network.add_cable(f"leaf-{neighbour}", f"load-{neighbour}")
    load = native("load").load
    frames = [frame(Kind.CONTRIBUTION, 0), frame(Kind.CONTRIBUTION, 1), frame(Kind.RESULT, 0, 1)]
    given = ends("load"), strings(frames), ctypes.c_size_t(len(frames[0]))

    targets = ["loop", "embedded", *["bmv2"] * bool(shutil.which(BMV2))]
    rates: dict[str, list[float]] = {target: [] for target in targets}
    for target in targets * ROUNDS:
        answered = frames[1 if target == "loop" else 2]
        # The load and a switch of one thread get a core each. BMv2 has several, and gets them all.
        os.sched_setaffinity(0, CORES if target == "bmv2" else CORES[-1:])
        with running(target, home):
            os.sched_setaffinity(0, CORES[:1])
            load(*given, answered, MILLISECONDS // 4)  # until every slot's memory is there
            rates[target].append(2000 * load(*given, answered, MILLISECONDS) / MILLISECONDS)
    print(json.dumps({target: statistics.median(own) for target, own in rates.items()}))


if __name__ == "__main__":
    main()
