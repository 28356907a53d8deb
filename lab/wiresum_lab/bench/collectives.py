"""`wiresum bench`: collectives over a sweep of sizes, beside other libraries."""

import dataclasses
import importlib.util
import json
import sys
from collections.abc import Callable
from pathlib import Path

from wiresum._communicator import OPS
from wiresum._device.buffers import DTYPES
from wiresum._planning.algorithms.shape import PRECISIONS
from wiresum_topologies.units import InputError, require_between, require_one_of, within

from ..emulator import launch
from ..emulator.drops import serve_drops
from ..emulator.fabric import Fabric
from ..emulator.mpi import MpiWorkers, require_mpirun
from ..emulator.workers import Workers
from ..model.matrices import PATTERNS, counts_of, lower_bound, mean_piece, read_counts
from ..model.options import FabricOptions, require_memory
from ..model.reports import write_report
from ..model.workloads import COLLECTIVES, dtype_of
from ..terminal import say
from .peers import PEERS
from .stopwatch import BATCH_BYTES
from .sweep import Sweep
from .table import Row, print_heading, print_rows, print_verdict

_PACKAGES = {"gloo": "torch", "mpi": "mpi4py"}

# A rank holds its input, the result, what that should be, and a peer's copies.
_BUFFERS = 6


def size_of_traffic(traffic: str, ranks: int, dtype: str) -> int | None:
    """The size at which a file's counts stay as they are. None for a pattern."""
    if traffic in PATTERNS:
        return None
    with within("--dtype"):
        require_one_of(DTYPES, dtype)
    with within("--traffic"):
        return ranks * mean_piece(read_counts(Path(traffic), ranks)) * dtype_of(dtype).itemsize


def _check(sweep: Sweep, ranks: int) -> None:
    with within("--dtype"):
        require_one_of(DTYPES, sweep.dtype)
    with within("--op"):
        require_one_of(OPS, sweep.op)
        if sweep.op in ("band", "bor", "bxor") and "float" in sweep.dtype:
            raise InputError(f"{sweep.op} needs integers, not {sweep.dtype}; try -d int32")
    with within("--precision"):
        require_one_of(PRECISIONS, sweep.precision)
    check_effort(sweep)
    if sweep.sizes[0] < (width := dtype_of(sweep.dtype).itemsize):
        raise InputError(f"-b: one {sweep.dtype} takes {width} bytes")
    with within("-e"):
        require_memory(ranks * (_BUFFERS * sweep.sizes[-1] + BATCH_BYTES))
    if ranks == 1 and "sendrecv" in sweep.collectives:
        raise InputError("COLLECTIVE: sendrecv needs at least two ranks")
    with within("--algorithm"):
        _check_algorithms(sweep)
    with within("--against"):
        check_peers(sweep)


def check_effort(sweep: Sweep) -> None:
    for flag, least, calls in ("-n", 1, sweep.iterations), ("-w", 0, sweep.warmup):
        with within(flag):
            require_between(least, least if calls is None else calls, 100_000)


def _check_algorithms(sweep: Sweep) -> None:
    """Of several collectives, those that have none of the algorithms are left out."""
    lacking = [name for name in sweep.collectives if not sweep.algorithms_for(COLLECTIVES[name])]
    if lacking == sweep.collectives:
        raise InputError(f"{' or '.join(sweep.algorithms)} does not apply to {', '.join(lacking)}")


def check_peers(sweep: Sweep) -> None:
    for name in sweep.against:
        if sweep.dtype in PEERS[name].lacks:
            raise InputError(f"{name} has no {sweep.dtype}")
        if importlib.util.find_spec(package := _PACKAGES[name]) is None:
            raise InputError(f"{name} is called through {package}; run `pip install {package}`")
    if "mpi" in sweep.against:
        require_mpirun()


def _compare(rows: list[Row], rate: int) -> None:
    """Adds to the rows of one collective and size how they stand to the link, and to the peers."""
    best = min((row["seconds"] for row in rows if row["library"] != "wiresum"), default=None)
    for row in rows:
        row["goodput_bits_per_second"] = 8 * row["bytes"] / row["seconds"]
        row["link_share"] = row["goodput_bits_per_second"] / rate if rate else None
        row["speed_up"] = best / row["seconds"] if best and row["library"] == "wiresum" else None


def _lower_bound(row: Row, options: FabricOptions, sweep: Sweep) -> float | None:
    if row["collective"] != "alltoallv":
        return None
    topology = options.topology
    rates = {
        host: sum(topology.rate(nic, topology.leaf_of(nic)) for nic in topology.nics_of(host))
        for host in options.workers
    }
    counts = counts_of(sweep.traffic, options.ranks, row["count"], sweep.seed)
    return lower_bound(counts, dtype_of(sweep.dtype).itemsize, options.rank_hosts, rates)


def run_bench(options: FabricOptions, sweep: Sweep, report: Path | None) -> int:
    _check(sweep, options.ranks)
    fabric = Fabric(options)
    serve_drops(fabric.home.path, lambda: sum(lost.drops for lost in fabric.losses().values()))

    def show(rows: list[Row], first: bool) -> list[Row]:
        _compare(rows, options.topology.host_rate())
        bound = _lower_bound(rows[0], options, sweep)
        rows = [{**row, "lower_bound_seconds": bound} for row in rows]
        if first:
            print_heading(rows[0]["collective"])
        print_rows(rows, sweep, options.ranks)
        return rows

    return run_workers(fabric, ["wiresum_lab.bench.worker"], sweep, show, report, print_verdict)


def run_workers(
    fabric: Fabric,
    module: list[str],
    sweep: Sweep,
    show: Callable[[list[Row], bool], list[Row]],
    report: Path | None,
    conclude: Callable[[list[Row]], None] = lambda rows: None,
) -> int:
    """`show` gets the rows of each size, and whether they are their collective's first."""
    results: list[Row] = []

    def on_output(rank: int, line: bytes) -> None:
        if line.startswith(b"{"):  # gloo announces itself
            rows = json.loads(line)["rows"]
            first = not results or results[-1]["collective"] != rows[0]["collective"]
            results.extend(show(rows, first))

    settings = dataclasses.asdict(sweep)
    command = [sys.executable, "-P", "-m", *module, json.dumps(settings)]
    workers = (
        MpiWorkers(fabric, command, on_output, shared_memory=True)
        if "mpi" in sweep.against
        else Workers(fabric, command, on_output)
    )
    outcome = launch.run_workers(fabric, workers)
    conclude(results)
    write_report(report, fabric.options, sweep=settings, results=results, **outcome)
    status = int(outcome["status"])
    if status == 0 and any(row["wrong"] for row in results):
        say("some results were wrong")
        return 1
    return status
