"""`wiresum bench` on an emulated fabric, whose workers it starts."""

import dataclasses
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

from wiresum_topologies.units import within

from .. import python_module
from ..emulator import launch
from ..emulator.fabric import Fabric
from ..emulator.mpi import MpiWorkers, require_mpirun
from ..emulator.tallies import serve_tallies
from ..emulator.workers import Workers
from ..model.matrices import counts_of, lower_bound
from ..model.options import FabricOptions
from ..model.reports import write_report
from ..model.workloads import dtype_of
from .results import Results
from .sweep import Sweep
from .table import Row


def _lower_bound(options: FabricOptions, sweep: Sweep, row: Row) -> float | None:
    if row["collective"] != "alltoallv":
        return None
    topology = options.topology
    rates = {
        host: sum(topology.rate(nic, topology.leaf_of(nic)) for nic in topology.nics_of(host))
        for host in options.workers
    }
    counts = counts_of(sweep.traffic, options.ranks, row["count"], sweep.seed)
    return lower_bound(counts, dtype_of(sweep.dtype).itemsize, options.rank_hosts, rates)


def _nic_bytes(fabric: Fabric) -> list[tuple[int, int]]:
    """Sent and received by each NIC of the workers."""
    topology, traffic = fabric.topology, fabric.traffic()
    nics = (nic for host in fabric.options.workers for nic in topology.nics_of(host))
    links = ((nic, topology.leaf_of(nic)) for nic in nics)
    return [(traffic[nic, leaf][1], traffic[leaf, nic][1]) for nic, leaf in links]


def run_on_fabric(options: FabricOptions, sweep: Sweep, report: Path | None) -> int:
    if "mpi" in sweep.against:
        with within("--against"):
            require_mpirun()
    fabric = Fabric(options)
    tallies: dict[str, Callable[[], object]] = {
        "drops": lambda: sum(lost.drops for lost in fabric.losses().values()),
        "bytes": partial(_nic_bytes, fabric),
    }
    serve_tallies(fabric.home.path, tallies)
    bound = partial(_lower_bound, options, sweep)
    results = Results(sweep, options.ranks, options.link_rate, bound)

    def on_output(rank: int, line: bytes) -> None:
        if line.startswith(b"{"):  # gloo announces itself
            results.add(json.loads(line)["rows"])

    settings = dataclasses.asdict(sweep)
    command = python_module(
        "bench.worker", json.dumps(settings), *["offloads"] * bool(fabric.offloaded)
    )
    workers = (
        MpiWorkers(fabric, command, on_output, shared_memory=True)
        if "mpi" in sweep.against
        else Workers(fabric, command, on_output)
    )
    outcome = launch.run_workers(fabric, workers)
    wrong = results.conclude()
    write_report(report, options, sweep=settings, results=results.rows, **outcome)
    return int(outcome["status"]) or wrong
