"""Builds the engine, runs the tests and benchmarks that need a GPU, and prints one table.

It needs no network, and installs nothing. Without a GPU, the tests run on a simulated one.
"""

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "build" / "gpu"
MODULES = ["torch", "numpy", "nanobind", "pytest", "pytest_timeout", "hypothesis", "ml_dtypes"]
PROGRAMS = ["cmake", "c++"]

# Each benchmark, with the numbers of ranks that it runs on.
BENCHMARKS = {"allreduce": [2, 4], "ddp": [2, 4], "pingpong": [2], "life": [2, 4]}
PARTS = ["tests", *BENCHMARKS]
TIMEOUT = 400  # seconds; only a hang takes so long

Row = list[str]


def python(*arguments: object, **variables: str) -> int:
    path = os.pathsep.join(filter(None, [str(BUILD / "site"), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "GLOO_SOCKET_IFNAME": "lo"} | variables
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=ROOT, env=environment, timeout=TIMEOUT, check=False
    ).returncode


def build() -> None:
    """Only the package `wiresum`, which the lab's parts would take twice as long to build with."""
    import nanobind

    found = [f"-DPython_EXECUTABLE={sys.executable}", f"-Dnanobind_DIR={nanobind.cmake_dir()}"]
    for command in (
        ["-S", str(ROOT), "-B", str(BUILD), "-DCMAKE_BUILD_TYPE=Release", *found],
        ["--build", str(BUILD), "--target", "_engine", "--parallel", str(os.cpu_count())],
    ):
        if subprocess.run(["cmake", *command], stdout=subprocess.DEVNULL, check=False).returncode:
            sys.exit("The engine did not build.")
    package = BUILD / "site" / "wiresum"
    shutil.rmtree(package, ignore_errors=True)
    shutil.copytree(ROOT / "hostlib" / "wiresum", package)
    for library in BUILD.glob("_engine*.so"):
        shutil.copy(library, package)


def run_tests(kind: str, folder: Path) -> tuple[str, bool]:
    report = folder / "tests.xml"
    status = python(
        "-m", "pytest", "-q", "tests/gpu", f"--junitxml={report}", WIRESUM_TEST_GPU=kind
    )
    suite = ElementTree.parse(report).getroot()[0].attrib if report.exists() else {}
    total, skipped, *bad = (
        int(suite.get(key, 0)) for key in ("tests", "skipped", "failures", "errors")
    )
    counts = f"{total - skipped - sum(bad)} passed, {sum(bad)} failed, {skipped} skipped"
    return f"tests on a {kind} GPU: {counts}", status == 0


def run_benchmarks(names: list[str], folder: Path) -> tuple[list[Row], bool]:
    rows, passed = [], True
    for ranks in sorted({ranks for name in names for ranks in BENCHMARKS[name]}):
        chosen, results = [name for name in names if ranks in BENCHMARKS[name]], folder / str(ranks)
        results.touch()
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--standalone"]
        worker = [ROOT / "benchmarks" / "gpu_worker.py", results, *chosen]
        passed &= python(*launcher, "--local-addr=127.0.0.1", *worker, OMP_NUM_THREADS="1") == 0
        for what, ours, against, theirs in map(json.loads, results.read_text().splitlines()):
            times = [f"{1e6 * seconds:,.0f} µs" for seconds in (ours, theirs)]
            rows.append([what, str(ranks), times[0], against, times[1], f"{theirs / ours:.2f}"])
    return rows, passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default all")
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}; use some of {', '.join(PARTS)}")
    missing = [name for name in MODULES if not importlib.util.find_spec(name)]
    if missing := missing + [name for name in PROGRAMS if not shutil.which(name)]:
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}. Install them, or set PYTHON.")
    import torch

    began, has_gpu = time.monotonic(), torch.cuda.is_available()
    print("Building the engine", flush=True)
    build()
    rows: list[Row] = []
    summary, tests_passed, benchmarks_passed = "no tests", True, True
    with tempfile.TemporaryDirectory() as folder:
        if "tests" in parts:
            summary, tests_passed = run_tests("real" if has_gpu else "simulated", Path(folder))
        if has_gpu:
            names = [part for part in parts if part in BENCHMARKS]
            rows, benchmarks_passed = run_benchmarks(names, Path(folder))

    if has_gpu:
        gpus = f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
        print(f"\n{gpus}, {os.cpu_count()} cores, torch {torch.__version__}\n")
    for what, *rest in [["", "ranks", "wiresum", "against", "", "ratio"], *rows] if rows else []:
        print(what.ljust(34), *(cell.rjust(14) for cell in rest))
    print("", summary, f"all in {time.monotonic() - began:.0f} s", sep="\n")
    if not has_gpu:
        print("No CUDA GPU was found, so nothing has run on one.")
    if not (tests_passed and benchmarks_passed):
        sys.exit("A test or a benchmark's check has failed.")


if __name__ == "__main__":
    main()
