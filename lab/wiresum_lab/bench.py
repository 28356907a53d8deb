"""`wiresum bench`: a size sweep with nccl-tests' columns, beside other libraries."""

import dataclasses
import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

from wiresum._buffers import DTYPES
from wiresum._communicator import ALGORITHMS, OPS
from wiresum_topologies.units import InputError, require_between, require_one_of, within

from .bench_worker import Sweep, dtype_of
from .fabric import Fabric, say
from .launch import run_workers
from .options import FabricOptions, require_memory
from .reports import write_report

_PEERS = ("gloo",)
_NOT_IN_GLOO = ("int16", "uint16", "uint32", "uint64")

# A rank holds the tensor, its input, the expected sum, and that sum in int64 on the way.
_BYTES_PER_ELEMENT = 20

_COLUMNS = "{:>12} {:>11} {:>9} {:>6} {:>8} {:>12} {:>8} {:>8} {:>7} {:>7} {:>6} {:>6} {:>8}"
_HEADINGS = (
    "size count type redop library time algbw busbw #wrong link sent recv speed-up",
    "(B) (elements) _ _ _ (us) (MB/s) (MB/s) _ (%) (x) (x) (x)",
)


def sizes_between(least: int, most: int, factor: int) -> list[int]:
    with within("-f"):
        require_between(2, factor, 1 << 30)
    if not 0 < least <= most:
        raise InputError(f"-b must be above 0 and at most -e, but they are {least:,} and {most:,}")
    sizes = [least]
    while sizes[-1] * factor <= most:
        sizes.append(sizes[-1] * factor)
    return sizes


def _check(sweep: Sweep, ranks: int) -> None:
    for flag, choices, values in (
        ("--dtype", tuple(DTYPES), [sweep.dtype]),
        ("--op", OPS, [sweep.op]),
        ("--algorithm", ALGORITHMS, [sweep.algorithm]),
        ("--against", _PEERS, sweep.against),
    ):
        with within(flag):
            for value in values:
                require_one_of(choices, value)
    with within("-n"):
        require_between(1, sweep.iterations, 100_000)
    with within("-w"):
        require_between(0, sweep.warmup, 100_000)
    width = dtype_of(sweep.dtype).itemsize
    if sweep.sizes[0] < width:
        raise InputError(f"-b: one {sweep.dtype} takes {width} bytes")
    with within("-e"):
        require_memory(ranks * sweep.sizes[-1] // width * (_BYTES_PER_ELEMENT + 3 * width))
    if "gloo" in sweep.against and importlib.util.find_spec("torch") is None:
        raise InputError("--against: gloo comes with torch; run `pip install torch`")
    if "gloo" in sweep.against and sweep.dtype in _NOT_IN_GLOO:
        raise InputError(f"--against: gloo cannot sum {sweep.dtype}")


def _line(row: dict[str, Any], sweep: Sweep, ranks: int, own_seconds: float) -> str:
    algbw = row["bytes"] / row["seconds"] / 1e6
    return _COLUMNS.format(
        row["bytes"],
        row["count"],
        sweep.dtype,
        sweep.op,
        row["library"],
        f"{row['seconds'] * 1e6:.1f}",
        f"{algbw:.2f}",
        f"{algbw * 2 * (ranks - 1) / ranks:.2f}",
        row["wrong"],
        "-" if row["link_share"] is None else f"{100 * row['link_share']:.1f}",
        f"{row['sent_ratio']:.3f}",
        f"{row['received_ratio']:.3f}",
        "" if row["library"] == "wiresum" else f"{row['seconds'] / own_seconds:.2f}",
    ).rstrip()


def run_bench(options: FabricOptions, sweep: Sweep, report: Path | None) -> int:
    ranks, rate = len(options.workers), options.topology.host_rate()
    _check(sweep, ranks)
    fabric = Fabric(options)
    for heading in _HEADINGS:
        print("#" + _COLUMNS.format(*heading.split()).replace("_", " ")[1:], flush=True)

    rows: list[dict[str, Any]] = []

    def on_output(rank: int, line: bytes) -> None:
        if not line.startswith(b"{"):  # gloo announces itself
            return
        row = json.loads(line)
        row["goodput_bits_per_second"] = 8 * row["bytes"] / row["seconds"]
        row["link_share"] = row["goodput_bits_per_second"] / rate if rate else None
        rows.append(row)
        own = next(row for row in reversed(rows) if row["library"] == "wiresum")
        print(_line(row, sweep, ranks, own["seconds"]), flush=True)

    settings = dataclasses.asdict(sweep)
    command = [sys.executable, "-P", "-m", "wiresum_lab.bench_worker", json.dumps(settings)]
    outcome = run_workers(fabric, command, on_output)
    write_report(report, options, sweep=settings, results=rows, **outcome)
    status = int(outcome["status"])
    if status == 0 and any(row["wrong"] for row in rows):
        say("some sums were wrong")
        return 1
    return status
