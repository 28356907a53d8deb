"""The `wiresum` command, run as a user would run it."""

import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from wiresum_lab.emulator.mpi import find_mpirun

WIRESUM = str(Path(sys.executable).with_name("wiresum"))

needs_bmv2 = pytest.mark.skipif(
    shutil.which("simple_switch_grpc") is None, reason="BMv2's simple_switch_grpc is not on PATH"
)
needs_mpi = pytest.mark.skipif(
    not (importlib.util.find_spec("mpi4py") and find_mpirun()),
    reason="Open MPI or mpi4py is not installed",
)
on_both_targets = pytest.mark.parametrize(
    "target", ["embedded", pytest.param("bmv2", marks=needs_bmv2)]
)


def wiresum(line, *more, status=0, **options):
    """`line` is split at spaces. `more` is passed as it is."""
    command = [WIRESUM, *line.split(), *map(str, more)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=280, check=False, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def worker(name, *arguments):
    """The end of a `wiresum run` command that runs one of tests/fabric/workers.py."""
    return ["--", sys.executable, "-m", "tests.fabric.workers", name, *arguments]


def run_workers(options, name, *arguments, target="embedded", **more):
    """What each rank's function returned."""
    done = wiresum(f"run --switch {target} {options}", *worker(name, *arguments), **more)
    lines = (line[1:].split("] ", 1) for line in done.stdout.splitlines())
    return [json.loads(text) for _, text in sorted(lines, key=lambda line: int(line[0]))]


def run_in_turn(options, *jobs, **more):
    """Runs several jobs on one fabric. A job is a worker's name and its number of ranks.

    For each job, what each of its ranks returned.
    """
    ranks = run_workers(options, "in_turn", *(f"{name}:{size}" for name, size in jobs), **more)
    return {job: [rank[turn] for rank in ranks[: job[1]]] for turn, job in enumerate(jobs)}
