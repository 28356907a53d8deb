"""One run of a scenario, in a process of its own. The arguments are its plan, as JSON, and OUT."""

import dataclasses
import json
import shutil
import sys
from pathlib import Path

from ..exits import run_to_exit
from ..files import write_file
from ..model.scenarios import Plan
from ..terminal import repeat_no_remarks


def _run_trial(plan: Plan, report: Path) -> None:
    run = plan.checked()
    if run.options.pcap is not None:  # runs that share the key must not share the folder
        folder = run.options.pcap / report.stem
        shutil.rmtree(folder, ignore_errors=True)  # an earlier try's captures go with its report
        run = dataclasses.replace(run, options=dataclasses.replace(run.options, pcap=folder))
    # A sweep starts this thousands of times, so it loads only the driver that it needs.
    if run.simulation:
        from ..sim.command import simulate_to

        simulate_to(report, run)
    else:
        from .trial_emulated import emulate_to

        emulate_to(report, run)


def main() -> None:
    repeat_no_remarks()
    plan, report = Plan(**json.loads(sys.argv[1])), Path(sys.argv[2])
    try:
        _run_trial(plan, report)
    except Exception as error:
        write_file(report, json.dumps({"error": str(error) or type(error).__name__}))
        raise


if __name__ == "__main__":
    run_to_exit(main)
