"""`wiresum demo`: data-parallel training on the UCI handwritten digits, summed in the switches."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from typer import Option

from wiresum_topologies.units import format_rate, require_between, within

from .. import python_module
from ..emulator.fabric import Fabric
from ..emulator.launch import run_workers
from ..emulator.workers import Workers
from ..experiments.demo_worker import PARAMETERS
from ..files import naming
from ..model.options import FabricOptions
from ..model.reports import write_report
from ..terminal import console, table
from .flags import Report, takes_fabric_options

_TEST_IMAGES = 360


def _save_digits(path: Path, seed: int) -> None:
    """Once here, so that no worker has to import scikit-learn."""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    images = (images / 8 - 1).astype(np.float32)
    test, train = np.split(np.random.default_rng(seed).permutation(len(labels)), [_TEST_IMAGES])
    np.savez(
        path,
        images=images[train],
        labels=labels[train],
        test_images=images[test],
        test_labels=labels[test],
    )


@takes_fabric_options
def command(
    options: FabricOptions,
    steps: Annotated[int, Option(metavar="N", help="Training steps.")] = 50,
    report: Report = None,
) -> int:
    with within("--steps"):
        require_between(1, steps, 100_000)
    options.require_aggregation("the demo")
    fabric = Fabric(options)
    digits = fabric.home.path / "digits.npz"
    with naming(digits):
        _save_digits(digits, options.seed)

    results: dict[str, Any] = {}
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=2) as progress:
        task = progress.add_task("training", total=steps)

        def on_output(rank: int, line: bytes) -> None:
            results.update(json.loads(line))
            if "accuracy" not in results:
                progress.update(
                    task, advance=1, description=f"training, loss {results['loss']:.3f}"
                )

        worker = python_module("experiments.demo_worker", digits, steps, options.seed)
        outcome = run_workers(fabric, Workers(fabric, worker, on_output))
    if outcome["status"] != 0:
        write_report(report, options, **outcome)
        return int(outcome["status"])

    results["goodput_bits_per_second"] = 32 * PARAMETERS * steps / results.pop("allreduce_seconds")
    _show(options, results, outcome["switches"])
    write_report(report, options, **results, **outcome)
    return 0


def _show(options: FabricOptions, results: dict[str, Any], switches: list[dict[str, Any]]) -> None:
    goodput, rate = results["goodput_bits_per_second"], options.link_rate
    share = f", {goodput / rate:.1%} of the link rate" if rate else ""
    print(f"\n{options.ranks} workers trained {PARAMETERS:,} parameters.")
    print(f"  test accuracy       {results['accuracy']:.1%} of {_TEST_IMAGES} digits")
    print(
        f"  largest difference  {results['largest_difference']:.1e} from a float64 sum, "
        f"where the largest sum is {results['largest_sum']:.2g}"
    )
    print(f"  goodput             {format_rate(round(goodput, -5) or goodput)}{share}\n")
    keys = ["switch", "packets_in", "packets_out", "additions", "stragglers", "collisions"]
    rows = [[switch[key] for key in keys] for switch in switches]
    if rows:
        console().print(table([key.replace("_", " ") for key in keys], rows))
