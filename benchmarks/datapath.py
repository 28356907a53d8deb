"""How near the data path comes to the machine's limit. Most figures are ratios from one run."""

import argparse
import ctypes
import json
import math
import re
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wiresum._engine import Packer
from wiresum._planning.dispatcher import load_tuning
from wiresum_lab.emulator.sandbox import unprivileged_prefix
from wiresum_lab.tune.training import mean_regret, read_samples, regrets

HERE = Path(__file__).parent
LAB = "-m", "wiresum_lab"
KIB, MIB = 1 << 10, 1 << 20
MPIRUN = ["mpirun", "--allow-run-as-root", "-n", "2"]
BRIDGE = "--switch bridge --mtu 1500 --topology star:hosts=4"
SLOW_BRIDGE = "--switch bridge --mtu 1500 --link-rate 100Mbit"

# Gives a host's every socket a congestion control that does not pace, and then runs a command.
UNPACED = "sh", "-c", 'echo reno > /proc/sys/net/ipv4/tcp_congestion_control && exec "$@"', "sh"
UNPACED_BRIDGE = sys.executable, *LAB, "run", *BRIDGE.split(), "--", *UNPACED

# Fabrics that the default tuning was not trained on.
UNTRAINED = {
    "5 hosts, unshaped, MTU 9000": "--topology star:hosts=5 -e 16M",
    "4 hosts, 1 Gbit/s": "--topology star:hosts=4 --link-rate 1Gbit -e 4M",
    "5 hosts, 200 Mbit/s, 12 ms round trip": (
        "--topology star:hosts=5 --link-rate 200Mbit --fault delay:all:3ms -e 1M"
    ),
}

Figure = tuple[str, float, str]  # what it is, the ratio, and what that comes from
Figures = Iterator[Figure]


def last_line(*arguments: object) -> Any:
    """What a Python program prints last, as JSON, without any rank before it."""
    output = subprocess.check_output([sys.executable, *map(str, arguments)], text=True)
    return json.loads(re.sub(r"^\[\d+] ", "", output.splitlines()[-1]))


def on_fabric(rate: str, worker: str, *arguments: object, shape: str = "leaf-spine") -> Any:
    fabric = "run", "--switch", "embedded", "--topology", shape, "--link-rate", rate, "--"
    return last_line(*LAB, *fabric, sys.executable, HERE / worker, *arguments)


def rows_of(line: str, launcher: Sequence[str] = ()) -> list[dict[str, Any]]:
    """What `wiresum bench` reports for these words."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [*launcher, sys.executable, *LAB, "bench", *line.split()]
        subprocess.run([*command, "--report", str(report)], check=True, stdout=sys.stderr)
        return list(json.loads(report.read_text())["results"])


def bench(size: int, flags: str) -> list[dict[str, Any]]:
    return rows_of(f"allreduce --switch embedded -b {size} -e {size} {flags}")


def worst(what: str, rows: list[dict[str, Any]], least: int = 0, most: float = math.inf) -> Figure:
    """The peer's time over ours, at the size in this range where that is least."""
    own = [row for row in rows if row["speed_up"] and least <= row["bytes"] <= most]
    row, best = min(own, key=lambda row: row["speed_up"]), max(row["speed_up"] for row in own)
    source = f"ours {1e6 * row['seconds']:,.1f} µs for {row['bytes']:,} B; at best {best:.2f}"
    return what, row["speed_up"], source


def machine() -> Figures:
    """Two ranks on this machine, with no fabric."""
    sweep = "allreduce --no-fabric -b 8 -e 64M -f 2 --budget 0.1s"
    rows = rows_of(f"{sweep} --against mpi", MPIRUN)
    yield worst("one machine, Open MPI, 8 B", rows, 8, 8)
    yield worst("one machine, Open MPI, 16 B to 16 KiB", rows, 16, 16 * KIB)
    yield worst("one machine, Open MPI, 32 to 512 KiB", rows, 32 * KIB, 512 * KIB)
    yield worst("one machine, Open MPI, 1 to 64 MiB", rows, MIB)
    # gloo has threads, which must not be held to their rank's core.
    rows = rows_of(f"{sweep} --torch --against gloo", [*MPIRUN, "--bind-to", "none"])
    yield worst("one machine, gloo, 8 B to 512 KiB", rows, 8, 512 * KIB)
    yield worst("one machine, gloo, 1 to 8 MiB", rows, MIB, 8 * MIB)
    yield worst("one machine, gloo, 16 to 64 MiB", rows, 16 * MIB)


def bridge() -> Figures:
    """Ordinary Ethernet, where no switch sums."""
    yield from beside_gloo("bridge", BRIDGE)
    rows = rows_of(f"allreduce {SLOW_BRIDGE} --torch --against gloo -b 16M -e 16M -n 3 -w 1")
    yield worst("bridge, 8 hosts at 100 Mbit/s, 16 MiB", rows)


def unpaced() -> Figures:
    """The same where the system's TCP does not pace, and so gloo's does not either."""
    yield from beside_gloo("unpaced", "--no-fabric", UNPACED_BRIDGE)
    ours, bare = last_line(*UNPACED_BRIDGE[1:], sys.executable, HERE / "ring_worker.py", 64 * MIB)
    yield "unpaced: a bare ring's time over ours", bare / ours, f"{bare:.3f} and {ours:.3f} s"


def beside_gloo(name: str, network: str, launcher: Sequence[str] = ()) -> Figures:
    for what in "allreduce", "allreduce -d bfloat16", "broadcast":
        line = f"{what} {network} --torch --against gloo -b 16 -e 64M --budget 0.5s"
        rows = rows_of(line, launcher)
        yield worst(f"{name}, {what}, to 1 MiB", rows, 0, MIB)
        yield worst(f"{name}, {what}, 4 to 64 MiB", rows, 4 * MIB)


def dispatcher() -> Figures:
    """The time of the default tuning's choice over that of the best algorithm."""
    survey = "tune --switch bridge --collectives allreduce,allgather,broadcast -b 64K -f 4"
    for name, fabric in UNTRAINED.items():
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "tuning.json")
            flags = [*survey.split(), *fabric.split(), "--out", str(out)]
            subprocess.run([sys.executable, *LAB, *flags], check=True, stdout=sys.stderr)
            samples = [sample._replace(held_out=True) for sample in read_samples(out)]
        found = regrets(load_tuning().models, samples)
        source = f"{len(samples)} cases; at worst {1 + max(map(max, found.values())):.2f}"
        yield f"dispatcher, {name}", 1 + mean_regret(found), source


def switch() -> Figures:
    rates = last_line(HERE / "switch_rate.py")
    for other, name in ("bmv2", "BMv2"), ("loop", "a bare loop"):
        if other not in rates:
            print(f"{name} is not installed", file=sys.stderr)
            continue
        source = f"{rates['embedded']:,.0f} and {rates[other]:,.0f} contributions a second"
        yield f"embedded switch over {name}", rates["embedded"] / rates[other], source


def shaped() -> Figures:
    (row,) = bench(64 * MIB, "--link-rate 400Mbit -n 5 -w 1")
    yield "goodput over 400 Mbit/s", row["link_share"], f"{row['seconds']:.3f} s for 64 MiB"
    yield beside_bare_fabric("400 Mbit/s", 400_000_000, row["seconds"])


def beside_bare_fabric(name: str, rate: int, ours: float) -> Figure:
    bare = last_line(HERE / "bare_fabric.py", rate)
    return f"{name}: a bare loop's time over ours", bare / ours, f"{bare:.3f} and {ours:.3f} s"


def unshaped() -> Figures:
    ours, gloo = (
        row["seconds"] for row in bench(64 * MIB, "--link-rate unshaped -n 5 -w 1 --against gloo")
    )
    _, bridged = rows_of("allreduce --switch bridge -b 64M -e 64M -n 5 -w 1 --against gloo")
    for name, theirs in ("", gloo), (" on a bridge", bridged["seconds"]):
        source = f"{theirs:.3f} and {ours:.3f} s for 64 MiB"
        yield f"unshaped: gloo's time{name} over ours", theirs / ours, source
    yield beside_bare_fabric("unshaped", 0, ours)


def reducers() -> Figures:
    """Eight workers on ordinary Ethernet. BytePS's bound counts no headers."""
    for count in 1, 2, 4, 8:
        flags = f"{SLOW_BRIDGE} --reducers {count} --against gloo -b 16M -e 16M -n 3 -w 1"
        ours, gloo = rows_of(f"allreduce {flags}")
        bound = (
            2 * 8 * 7 / (8 * 8 + 6 * count)
        )  # in the times that a host's link takes for a tensor
        source = f"{ours['seconds']:.3f} s, by {ours['choice']}"
        yield f"{count} reducers: BytePS's bound over our time", bound * ours["link_share"], source
        yield (
            f"{count} reducers: gloo's time over ours",
            ours["speed_up"],
            f"{gloo['seconds']:.3f} s",
        )
    for count in 1, 8:
        run = "run", *SLOW_BRIDGE.split(), "--reducers", count, "--", sys.executable
        *_, struck, _, without = last_line(*LAB, *run, HERE / "loss_worker.py")
        source = f"{struck:.3f} and {without:.3f} s"
        yield f"{count} reducers: one killed, over one dead before", struck / without, source


def inventory() -> Figures:
    """`wiresum switch` and `controller` as docs/own-machines.md has them, at 100 Mbit/s."""
    day = "-m", "tests.own_machines.days", "goodput"
    command = [*(unprivileged_prefix() or ()), sys.executable, *day]
    seconds, sent = json.loads(subprocess.check_output(command, cwd=HERE.parent))
    yield "own switches: goodput over the link", 8 * 16 * MIB / seconds / 1e8, f"{seconds:.3f} s"
    yield "own switches: tensors that a host sends", sent / (16 * MIB), f"{sent:,.0f} bytes"


def latency() -> Figures:
    yield worst(
        "unshaped, 8 B through torch: gloo's time over ours",
        bench(8, "--link-rate unshaped --torch --against gloo --budget 2s"),
    )


def precision() -> Figures:
    flags = "--link-rate 100Mbit -n 3 -w 1"
    (wide,) = bench(16 * MIB, flags)
    (fast,) = bench(8 * MIB, f"{flags} -d bfloat16 --precision fast")
    source = f"{wide['seconds']:.3f} and {fast['seconds']:.3f} s for {wide['count']:,} elements"
    yield "float32's time over fast bfloat16's", wide["seconds"] / fast["seconds"], source


def ranges() -> Figures:
    """What "auto" pays for summing faint elements again, on ordinary and on wide data."""
    for mib, calls in (16, 3), (1, 21):
        figures = on_fabric("100Mbit", "range_worker.py", mib * MIB, calls)
        for kind, (seconds, sent) in figures.items():
            what = f"auto over network, {mib} MiB, {kind}"
            yield f"{what}: time", seconds[0] / seconds[1], "{:.3f} and {:.3f} s".format(*seconds)
            yield f"{what}: bytes", sent[0] / sent[1], "{:,.0f} and {:,.0f} in all".format(*sent)


def packing() -> Figures:
    """Of one segment, which is what the engine summarises and then packs."""
    values = np.random.default_rng(0).standard_normal(MIB // 4, np.float32)
    original, spare, packer = values.copy(), values.copy(), Packer(values)
    steps: dict[str, Callable[[], object]] = {
        "memcpy": partial(ctypes.memmove, spare.ctypes.data, values.ctypes.data, MIB),
        "finding exponents": packer.summarize,
        "packing": packer.pack,
        "unpacking": packer.unpack,
    }
    rounds = [[timeit.timeit(step, number=100) for step in steps.values()] for _ in range(21)]
    assert np.allclose(values, original, rtol=0, atol=1e-8)
    memcpy, *speeds = (
        100 * MIB / statistics.median(own) / 1e9 for own in zip(*rounds, strict=True)
    )
    for name, speed in zip(list(steps)[1:], speeds, strict=True):
        yield f"{name} over memcpy", speed / memcpy, f"{speed:.1f} and {memcpy:.1f} GB/s"


def growth() -> Figures:
    short, long = on_fabric("100Mbit", "growth_worker.py", 16 * MIB)
    for name, unit, few, many in zip(
        ("time", "extra memory"), ("s", "MiB"), short, long, strict=True
    ):
        yield f"{name} for 160 MiB over 16", many / few, f"{many:.2f} and {few:.2f} {unit}"


def outstanding() -> Figures:
    costs = on_fabric("unshaped", "outstanding_worker.py", shape="star:hosts=2")
    for name, (few, many) in costs.items():
        source = f"{many:.2f} and {few:.2f} s of processor time"
        yield f"ten times the {name.replace('_', ' ')} at once", many / few, source


def elastic() -> Figures:
    """Eight ranks at 100 Mbit/s, and steps that sum 4 MiB."""

    def run(part: str, *flags: str) -> Any:
        fabric = "run", "--switch", "embedded", "--link-rate", "100Mbit", "--keep-going", *flags
        return last_line(*LAB, *fabric, "--", sys.executable, HERE / "elastic_worker.py", part)

    plain, guarded = run("quiet")
    source = f"{plain:.4f} and {guarded:.4f} s a step"
    yield "goodput with agree and grow, over without", plain / guarded, source
    recovery, shrunk = run("kill-first")
    yield "SIGKILL to the next sum, rank 0: seconds", recovery, "the slowest survivor's"
    yield "SIGKILL to the next sum, rank 7: seconds", run("kill-last"), "the slowest survivor's"
    fresh = run("fresh", "--workers", ",".join(f"h{host}" for host in range(1, 8)))
    source = f"{fresh:.4f} and {shrunk:.4f} s a step"
    yield "goodput after a shrink, over a fresh job's", fresh / shrunk, source


MEASURES = {
    measure.__name__: measure
    for measure in (
        machine,
        bridge,
        unpaced,
        reducers,
        inventory,
        dispatcher,
        unshaped,
        latency,
        shaped,
        switch,
        precision,
        ranges,
        packing,
        growth,
        outstanding,
        elastic,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MEASURES)}; by default all")
    names = parser.parse_args().names or MEASURES
    if unknown := set(names).difference(MEASURES):
        parser.error(f"there is no measure {min(unknown)!r}")
    for what, ratio, source in [figure for name in names for figure in MEASURES[name]()]:
        print(f"{what:52}{ratio:8.3f}   {source}")


if __name__ == "__main__":
    main()
