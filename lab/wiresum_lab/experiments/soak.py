"""`wiresum soak`: many collectives under a seeded storm of every kind of fault."""

import itertools
import json
import random
import re
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from wiresum_controller.questions import ask
from wiresum_topologies.units import InputError

from ..emulator.fabric import Fabric
from ..emulator.launch import StartBarrier
from ..model.faults import CONTROLLER, KINDS, parse_fault, require_no_restarts
from ..model.options import FabricOptions
from ..model.reports import write_report
from ..terminal import console, table
from .soak_replacements import READY, Inject, replace_workers
from .soak_worker import MAY_END, WRONG_SUMS

Check = tuple[str, int, bool]  # what was looked at, what was found, and whether that passes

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


def _rage(options: FabricOptions, barrier: StartBarrier, inject: Inject) -> None:
    """For as long as the workers sum, and then until the last fault has been lifted."""

    def summing() -> bool:
        ranks = zip(barrier.last_lines, barrier.workers.processes, strict=True)
        waiting = any(line == READY and process.returncode is None for line, process in ranks)
        return waiting and not barrier.workers.any_failed()

    in_force: list[threading.Thread] = []
    for text, seconds in itertools.takewhile(lambda _: summing(), _storm(options)):
        now = barrier.run.injector.elapsed()
        in_force.append(
            inject(text if "restart" in text else f"{text}@{now:.3f}s..{now + seconds:.3f}s")
        )
        time.sleep(0.4)
        while len(in_force := [thread for thread in in_force if thread.is_alive()]) >= _AT_ONCE:
            time.sleep(0.05)
    for thread in in_force:
        thread.join()


def _results(barrier: StartBarrier) -> dict[int, dict[str, Any]]:
    """Of the workers that have finished, by the rank that each was started as."""
    lines = enumerate(barrier.last_lines)
    return {rank: json.loads(line) for rank, line in lines if line.startswith(b"{")}


def _growth_checks(spared: list[dict[str, Any]]) -> Iterator[Check]:
    memory, threads, descriptors = (
        max((worker[key] for worker in spared), default=0)
        for key in ("memory", "threads", "descriptors")
    )
    yield "most memory growth, KiB", memory >> 10, bool(spared) and memory < _MOST_GROWTH
    yield "most threads gained", threads, bool(spared) and threads <= 0
    yield "most descriptors gained", descriptors, bool(spared) and descriptors <= 0


def _naming_check(options: FabricOptions, results: dict[int, dict[str, Any]]) -> Check:
    """The last host's workers were killed at the end."""
    survivors = options.rank_hosts.index(options.workers[-1])
    killed = [str(result["rank"]) for rank, result in results.items() if rank >= survivors]
    losses = (re.match(r"lost rank (\d+)", result.get("error", "")) for result in results.values())
    named = sum(
        loss is not None and loss[1] in killed for loss in itertools.islice(losses, survivors)
    )
    return "survivors that named a killed rank", named, named == survivors


def run_soak(
    options: FabricOptions, collectives: int, replacements: int, report: Path | None
) -> int:
    if len(options.workers) < 2:
        raise InputError("--workers: a soak needs at least two")
    require_no_restarts(options.faults, "the soak does that itself; use --replacements")
    fabric = Fabric(options, splice_all=True)
    (wrong_sums := fabric.home.path / WRONG_SUMS).touch()
    arguments = collectives, options.seed
    barrier = StartBarrier(fabric, "experiments.soak_worker", *arguments, keep_going=True)
    kinds: list[str] = []

    def inject(text: str) -> threading.Thread:
        fault = parse_fault(text, options.topology, options.workers, options.reducers)
        kinds.append(fault.kind)
        return barrier.run.injector.inject(fault)

    with ThreadPoolExecutor(1) as pool:
        replacing = pool.submit(replace_workers, options, barrier, inject, replacements)
        replacing.add_done_callback(lambda _: (fabric.home.path / MAY_END).touch())
        _rage(options, barrier, inject)
    replaced = replacing.result()

    # From here the workers sum only on the hosts, so whatever a switch still holds is an orphan.
    time.sleep(options.policy.timing(options.topology).lifetime)
    fabric.await_all_switches()
    live = ask(fabric.home.control_socket, "slots")
    if len(_results(barrier)) == options.ranks:
        inject(f"kill:{options.workers[-1]}")
    else:
        barrier.workers.stop()
    outcome = barrier.finish()

    results, wrong = _results(barrier), len(wrong_sums.read_text().splitlines())
    spared = [result for rank, result in results.items() if not outcome["ranks"][rank]["restarts"]]
    killed = sum(rank["restarts"] for rank in outcome["ranks"])
    lost = max((worker["lost"] for worker in spared), default=0)
    baseless = max((worker["baseless"] for worker in results.values()), default=0)
    checks = [
        ("ranks that finished", len(results), len(results) == options.ranks),
        ("wrong sums", wrong, wrong == 0),
        ("replacements that joined", replaced, replaced == replacements),
        (f"ranks left out, of {killed:,} killed", lost, lost == killed),
        ("calls that failed with no rank lost", baseless, baseless == 0),
        *_growth_checks(spared),
        ("live slots a lifetime later", len(live), not live),
        _naming_check(options, results),
    ]
    made = max((worker["calls"] for worker in results.values()), default=0)
    repairs = sum(worker["repairs"] for worker in results.values())
    print(f"{made:,} collectives in {outcome['seconds']:.0f} s, with {repairs:,} repairs")
    print("faults: " + ", ".join(f"{kinds.count(kind)} {kind}" for kind in KINDS))
    rows = [(what, found, "ok" if passed else "FAILED") for what, found, passed in checks]
    console().print(table(["check", "found", ""], rows))
    passed = all(passed for _, _, passed in checks)
    write_report(report, options, collectives=made, replacements=replaced, passed=passed, **outcome)
    return 0 if passed else 1
