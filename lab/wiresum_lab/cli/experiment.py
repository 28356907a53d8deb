"""`wiresum experiment`: every run of a scenario, then a table, CSV, JSON and plots."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wiresum_topologies.units import InputError, within

from ..experiments.results import Results
from ..experiments.trials import FOLDER, run_all
from ..files import require_writable
from ..model.options import SIMULATED
from ..model.scenarios import Scenario, read_scenario
from ..terminal import console, say, table

_PICTURE = re.compile(r"(links-[0-9]+|goodput|summary|sweep|sweep-time)\.(png|pdf)")


def _prepare(out: Path) -> None:
    try:
        (out / FOLDER).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write in {out}: {error.strerror}") from None
    for name in ("results.json", "results.csv", f"{FOLDER}/any.json"):
        require_writable(out / name)


def _remove_pictures(out: Path) -> None:
    """An earlier scenario's would pass for this one's."""
    for path in list(out.iterdir()):
        if _PICTURE.fullmatch(path.name):
            path.unlink()


def _collect(scenario: Scenario, out: Path, resume: bool) -> Results:
    """An interruption loses no finished run."""
    results = Results(scenario, out)
    try:
        for run, was_kept in run_all(scenario, out, resume):
            if not results.runs:
                _remove_pictures(out)
            results.add(run)
            if not was_kept:
                results.write_csv()
                if results.detailed:
                    results.write_json()
    finally:
        if results.runs:
            results.write_csv()
            results.write_json()
    return results


def _draw(scenario: Scenario, results: Results, out: Path) -> None:
    # matplotlib takes a second to load, which a refusal should not wait for.
    from ..inspect.plots import comparisons, fabrics, timelines

    comparisons.draw_summary(scenario, results.rows, out / "summary.png")
    comparisons.draw_sweep(scenario, results.rows, comparisons.GOODPUT, out / "sweep.png")
    comparisons.draw_sweep(scenario, results.rows, comparisons.TIME, out / "sweep-time.png")
    if results.detailed:
        timelines.draw_timelines(scenario.title, results.runs, out / "goodput.png")
        for number, (plan, run) in enumerate(zip(scenario.plans, results.runs, strict=True), 1):
            if run["links"]:
                fabrics.draw_loads(
                    plan.checked().options.topology, run, out / f"links-{number}.png"
                )


def command(
    file: Annotated[Path, Argument(metavar="FILE.toml", show_default=False)],
    out: Annotated[Path | None, Option(metavar="DIR", help="By default results/FILE.")] = None,
    switch: Annotated[
        str | None, Option(metavar="TARGET", help=f"In place of the file's; also {SIMULATED}.")
    ] = None,
    fresh: Annotated[
        bool, Option("--fresh", help="Make a sweep's runs again, even those that are done.")
    ] = False,
) -> int:
    scenario = read_scenario(file, switch)
    out = out or Path("results", file.stem)
    with within("--out"):
        _prepare(out)
    results = _collect(scenario, out, resume=bool(scenario.sweep) and not fresh)
    lines = results.table()
    print(scenario.title)
    console().print(table(list(lines[0]), [list(line.values()) for line in lines]))
    _draw(scenario, results, out)
    say(f"results and plots are in {out}")
    return 0 if all(row["result"] == "right" for row in results.rows) else 1
