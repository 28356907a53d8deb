"""How near the data path comes to the machine's limit. Each figure is a ratio from one run."""

import argparse
import ctypes
import json
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wiresum._engine import Packer

HERE = Path(__file__).parent
LAB = "-m", "wiresum_lab"
MIB = 1 << 20

Figures = Iterator[tuple[str, float, str]]  # what it is, the ratio, and what that comes from


def last_line(*arguments: object) -> Any:
    """What a Python program prints last, as JSON, without any rank before it."""
    output = subprocess.check_output([sys.executable, *map(str, arguments)], text=True)
    return json.loads(output.splitlines()[-1].removeprefix("[0]"))


def on_fabric(rate: str, worker: str, *arguments: object, shape: str = "leaf-spine") -> Any:
    fabric = "run", "--switch", "embedded", "--topology", shape, "--link-rate", rate, "--"
    return last_line(*LAB, *fabric, sys.executable, HERE / worker, *arguments)


def bench(size: int, flags: str) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        words = f"bench allreduce --switch embedded -b {size} -e {size} {flags}".split()
        command = [sys.executable, *LAB, *words, "--report", str(report)]
        subprocess.run(command, check=True, stdout=sys.stderr)
        return list(json.loads(report.read_text())["results"])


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


def unshaped() -> Figures:
    ours, gloo = (
        row["seconds"] for row in bench(64 * MIB, "--link-rate unshaped -n 5 -w 1 --against gloo")
    )
    _, bridged = last_line(HERE / "bridged.py", 64 * MIB, 9000)
    for name, theirs in ("", gloo), (" on a bridge", bridged):
        source = f"{theirs:.3f} and {ours:.3f} s for 64 MiB"
        yield f"unshaped: gloo's time{name} over ours", theirs / ours, source


def ordinary() -> Figures:
    """Where no switch sums: on ordinary Ethernet, and inside one machine."""
    for mib in 1, 16, 64:
        ours, gloo = last_line(HERE / "bridged.py", mib * MIB, 1500)
        source = f"{1e3 * gloo:.1f} and {1e3 * ours:.1f} ms"
        yield f"{mib} MiB on a bridge: gloo's time over ours", gloo / ours, source
    for kib in 64, 1024, 16384:
        rows = bench(kib << 10, "--workers h0 --ranks-per-host 2 --against mpi")
        ours, mpi = (row["seconds"] for row in rows)
        source = f"{1e6 * mpi:.0f} and {1e6 * ours:.0f} µs"
        yield f"{kib} KiB in one host: Open MPI's time over ours", mpi / ours, source


def latency() -> Figures:
    ours, gloo = on_fabric("unshaped", "latency_worker.py")
    yield "8 bytes: our time over gloo's", ours / gloo, f"{1e6 * ours:.0f} and {1e6 * gloo:.0f} µs"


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


MEASURES = {
    measure.__name__: measure
    for measure in (
        switch,
        shaped,
        unshaped,
        ordinary,
        latency,
        precision,
        ranges,
        packing,
        growth,
        outstanding,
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
