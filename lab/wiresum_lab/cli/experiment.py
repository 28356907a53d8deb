"""`wiresum experiment`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..experiments.experiment import run_experiment
from ..model.options import SIMULATED


def command(
    file: Annotated[Path, Argument(metavar="FILE.toml", show_default=False)],
    out: Annotated[Path | None, Option(metavar="DIR", help="By default results/FILE.")] = None,
    switch: Annotated[
        str | None, Option(metavar="TARGET", help=f"In place of the file's; also {SIMULATED}.")
    ] = None,
) -> int:
    return run_experiment(file, out, switch)
