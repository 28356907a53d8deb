"""`wiresum soak`: many collectives under a seeded storm of every kind of fault."""

import itertools
import json
import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from wiresum_controller.questions import ask
from wiresum_topologies.units import InputError

from ..emulator.fabric import Fabric
from ..emulator.launch import StartBarrier
from ..model.faults import CONTROLLER, KINDS, parse_fault
from ..model.options import FabricOptions
from ..model.reports import write_report
from ..terminal import console, table

_AT_ONCE = 3  # faults
_MOST_GROWTH = 8 << 20  # bytes; a block leaked by every call of a thousand would pass it


def _storm(options: FabricOptions) -> Iterator[tuple[str, float]]:
    """Faults and their durations, without end. Each round has every kind once."""
    topology, chooser = options.topology, random.Random(options.seed)
    links = [f"{a}-{b}" for a, b, *_ in topology.links]
    hops = [f"{a}-to-{b}" for a, b in topology.hops]
    pick = chooser.choice
    while True:
        faults = [
            f"loss:{pick(['all', pick(links)])}:{pick([0.1, 1, 3])}%",
            f"loss:{pick(hops)}:100%",
            f"duplicate:{pick(['all', pick(links)])}:10%",
            f"corrupt:{pick(['all', pick(links)])}:1%",
            f"reorder:{pick(['all', pick(links)])}:20%",
            f"delay:{pick(links)}:{pick([2, 30])}ms",
            f"rate:{pick(links)}:5Mbit",
            f"down:{pick(links)}",
            f"kill:{pick([*topology.switches, CONTROLLER])}",
            f"restart:{pick([*topology.switches, CONTROLLER])}",
            f"stop-clock:{pick(topology.switches)}",
            f"pause:{pick(options.workers)}",
        ]
        if options.reducers:
            faults += [f"{kind}:{pick(options.reducers)}" for kind in ("kill", "restart", "pause")]
        chooser.shuffle(faults)
        for fault in faults:
            mild = fault.endswith(("%", "ms")) and not fault.endswith("100%")
            yield fault, chooser.uniform(0.2, 3 if mild else 0.7)


def run_soak(options: FabricOptions, collectives: int, report: Path | None) -> int:
    if len(options.workers) < 2:
        raise InputError("--workers: a soak needs at least two")
    fabric = Fabric(options, splice_all=True)
    barrier = StartBarrier(fabric, "experiments.soak_worker", collectives, options.seed)
    injector, kinds = barrier.run.injector, Counter[str]()

    def inject(text: str) -> threading.Thread:
        fault = parse_fault(text, options.topology, options.workers, options.reducers)
        kinds[fault.kind] += 1
        return injector.inject(fault)

    def summing() -> bool:
        waiting = any(line.startswith(b"ready") for line in barrier.last_lines)
        return waiting and not barrier.workers.any_ended()

    in_force: list[threading.Thread] = []
    for text, seconds in itertools.takewhile(lambda _: summing(), _storm(options)):
        now = injector.elapsed()
        in_force.append(
            inject(text if "restart" in text else f"{text}@{now:.3f}s..{now + seconds:.3f}s")
        )
        time.sleep(0.4)
        while len(in_force := [thread for thread in in_force if thread.is_alive()]) >= _AT_ONCE:
            time.sleep(0.05)
    for thread in in_force:
        thread.join()

    # From here the workers sum only on the hosts, so whatever a switch still holds is an orphan.
    time.sleep(options.policy.timing(options.topology).lifetime)
    fabric.await_all_switches()
    live = ask(fabric.home.control_socket, "slots")
    inject(f"kill:{options.workers[-1]}")
    survivors = options.rank_hosts.index(options.workers[-1])
    outcome = barrier.finish()

    ranks = [json.loads(line) for line in barrier.last_lines if line.startswith(b"{")]
    losses = [f"lost rank {victim}:" for victim in range(survivors, options.ranks)]
    named = sum(any(loss in rank.get("error", "") for loss in losses) for rank in ranks[:survivors])
    growth = max((rank["growth"] for rank in ranks), default=0)
    checks = [
        ("ranks that finished", len(ranks), len(ranks) == options.ranks),
        ("wrong sums", (wrong := sum(rank["wrong"] for rank in ranks)), wrong == 0),
        ("most memory growth, KiB", growth >> 10, growth < _MOST_GROWTH),
        ("live slots a lifetime later", len(live), not live),
        ("survivors that named a killed rank", named, named == survivors),
    ]
    repairs = sum(rank["repairs"] for rank in ranks)
    print(f"{collectives:,} collectives in {outcome['seconds']:.0f} s, with {repairs:,} repairs")
    print("faults: " + ", ".join(f"{kinds[kind]} {kind}" for kind in KINDS))
    rows = [(what, found, "ok" if passed else "FAILED") for what, found, passed in checks]
    console().print(table(["check", "found", ""], rows))
    passed = all(passed for _, _, passed in checks)
    write_report(report, options, collectives=collectives, passed=passed, **outcome)
    return 0 if passed else 1
