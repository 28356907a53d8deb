"""The experiments of the papers, in the simulator, each drawn beside the paper's figures.

Every run's report is kept in the output folder, so an interrupted sweep goes on where it stopped.
"""

import argparse
import contextlib
import hashlib
import json
import re
import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

Report = dict[str, Any]

FAST_LINKS = "--link-rate 100Gbit --delay 300ns --slots 4096"
FABRIC = f"{FAST_LINKS} --topology leaf-spine:leaves=32,spines=32,hosts=32"
CANARY = f"{FABRIC} --buffer 4MiB"  # so that nothing is dropped, which suits static trees best
CONGESTED = "--background uniform:tcp"
WAYS = {
    "ring": "--payload 1KiB --algorithm ring",
    "1 tree": "--payload 1KiB --routing static --trees 1",
    "4 trees": "--payload 1KiB --routing static --trees 4",
    "adaptive": "--payload 1KiB",
}
JUMBO = {"adaptive, 8 KiB": "--payload 8KiB"}

# Gbit/s, quiet and congested, read from the Canary paper's figure 8 to about ±2.
FIGURE_8 = {
    "ring": [49, 33, 39, 29, 32, 27, 32, 30],
    "1 tree": [87, 33, 87, 34, 87, 39, 87, 46],
    "4 trees": [93, 53, 93, 55, 93, 66, 93, 79],
    "adaptive": [91, 78, 90, 84, 88, 87, 88, 90],
}


def goodput(report: Report) -> float:
    """As the paper has it: each job is timed on its own, whether or not the others still run."""
    seconds = (statistics.mean(job["call_seconds"]) for job in report["jobs"])
    return statistics.mean(8 * int(report["bytes"]) / float(each) for each in seconds) / 1e9


def microseconds(report: Report) -> float:
    return float(1e6 * report["jobs"][0]["call_seconds"][0])


def utilisation(report: Report) -> float:
    return statistics.fmean(link["bits_per_second"] / 1e9 for link in report["links"])


@dataclass(frozen=True)
class Experiment:
    """Each run takes the flags of one case and of one way."""

    title: str
    flags: str
    cases: dict[str, str]
    ways: dict[str, str]
    measure: Callable[[Report], float] = goodput
    unit: str = "Gbit/s"
    paper: dict[str, list[Any]] = field(default_factory=dict)  # by way, then case; or None

    def only(self, cases: str, ways: str) -> "Experiment":
        """Those whose names match these patterns."""
        kept = [bool(re.search(cases, case)) for case in self.cases]
        return replace(
            self,
            cases=dict(compress(self.cases.items(), kept)),
            ways={name: flags for name, flags in self.ways.items() if re.search(ways, name)},
            paper={way: list(compress(values, kept)) for way, values in self.paper.items()},
        )


def quiet_and_congested(cases: dict[str, str]) -> dict[str, str]:
    states = {"quiet": "", "congested": CONGESTED}
    return {
        f"{case}, {state}": f"{flags} {more}"
        for case, flags in cases.items()
        for state, more in states.items()
    }


def varying(flag: str, values: str, rest: str = "") -> dict[str, str]:
    return {value: f"{flag} {value}{rest}" for value in values.split()}


def hosts_of_eight(ranks: int, nics: int) -> str:
    leaves = ranks // 8 * nics // 32
    shape = f"leaf-spine:leaves={leaves},spines=32,hosts={32 // nics}"
    return f"--topology {shape} --ranks-per-host 8 --nics-per-host {nics}"


EXPERIMENTS = {
    "congestion": Experiment(
        "A 4 MiB allreduce, by the share of the hosts in it",
        CANARY,
        quiet_and_congested(varying("--workers", "5% 25% 50% 75%")),
        WAYS | JUMBO,
        paper=FIGURE_8,
    ),
    "unyielding": Experiment(
        "The same beside UDP at the link's rate, which does not give way",
        f"{CANARY} --background uniform",
        varying("--workers", "5% 25% 50% 75%"),
        {way: flags for way, flags in WAYS.items() if way != "ring"},
    ),
    "drops": Experiment(
        "The same under congestion, with queues of 64 jumbo frames that overflow",
        f"{FABRIC} {CONGESTED}",
        varying("--workers", "5% 25%"),
        {way: flags for way, flags in WAYS.items() if way != "ring"},
    ),
    "sizes": Experiment(
        "Time against size, on 20% of the hosts",
        f"{CANARY} --workers 20%",
        quiet_and_congested(varying("--size", "1KiB 16KiB 256KiB 4MiB")),
        WAYS,
        microseconds,
        "µs",
    ),
    "jobs": Experiment(
        "Each job's goodput, with the hosts split among so many",
        CANARY,
        varying("--groups", "1 2 4 10 20 32"),
        WAYS,
        paper={"adaptive": [None] * 5 + [80]},
    ),
    "utilisation": Experiment(
        "Mean load of all links, with half of the hosts in the allreduce",
        f"{CANARY} --workers 50%",
        {"congested": CONGESTED},
        WAYS,
        utilisation,
        "%",
        {"1 tree": [20.9], "4 trees": [29.5], "adaptive": [40.2]},
    ),
    "noise": Experiment(
        "Timeouts, with so many packets 1 µs late, on half of the hosts",
        f"{CANARY} --workers 50% --payload 1KiB",
        quiet_and_congested(varying("--noise", "0.01% 1% 10%", ":1us")),
        varying("--flush-timeout", "1us 2us 3us") | {"default": ""},
    ),
    "slots": Experiment(
        "The most slots in use in one switch, of 1 KiB each",
        CANARY,
        quiet_and_congested(varying("--workers", "5% 50%")),
        {"adaptive": WAYS["adaptive"]},
        lambda report: report["most_slots_in_use"],
        "slots",
        {"adaptive": [175] * 4},
    ),
    "failure": Experiment(
        "A spine killed in mid-call, on a quarter of the hosts",
        f"{CANARY} --workers 25%",
        {"quiet": "", "spine0 killed": "--fault kill:spine0@150us"},
        WAYS,
    ),
    "scale": Experiment(
        "An all-gather into 1 MiB, with 8 ranks and 4 NICs a host",
        f"{FAST_LINKS} --collective allgather --size 1MiB",
        {f"{ranks} ranks": hosts_of_eight(ranks, 4) for ranks in (128, 512, 2048)},
        varying("--algorithm", "ring recursive hierarchical-ring hierarchical-recursive"),
        microseconds,
        "µs",
    ),
    "skewed": Experiment(
        "A Zipf all-to-all of 4 MiB a rank, with 8 ranks and 8 NICs a host",
        f"{FAST_LINKS} --collective alltoallv",
        {f"{ranks} ranks": hosts_of_eight(ranks, 8) for ranks in (32, 64, 128, 320)},
        varying("--algorithm", "pairwise fast"),
        microseconds,
        "µs",
    ),
}


def simulate(flags: str, out: Path) -> Report:
    words = flags.split()
    path = out / "runs" / f"{hashlib.sha256(' '.join(words).encode()).hexdigest()[:16]}.json"
    with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):  # or it was cut short
        return dict(json.loads(path.read_text()))
    sys.stderr.write(f"wiresum sim {shlex.join(words)}\n")
    command = [sys.executable, "-m", "wiresum_lab", "sim", *words, "--report", str(path)]
    subprocess.run(command, check=True, stdout=sys.stderr, stderr=subprocess.STDOUT)
    return dict(json.loads(path.read_text()))


def draw(experiment: Experiment, means: dict[str, list[float]], path: Path) -> None:
    figure = Figure((max(9, 1.4 * len(experiment.cases)), 4), dpi=130, layout="constrained")
    axes, places, width = figure.subplots(), np.arange(len(experiment.cases)), 0.8 / len(means)
    for number, (way, values) in enumerate(means.items()):
        shifted = places + width * (number - (len(means) - 1) / 2)
        axes.bar(shifted, values, width, label=way)
        if theirs := experiment.paper.get(way):
            label = "the paper" if way == next(iter(experiment.paper)) else None
            axes.plot(shifted, np.array(theirs, float), "k_", markersize=12, label=label)
    axes.set_xticks(places, [case.replace(", ", "\n") for case in experiment.cases])
    axes.set(title=experiment.title, ylabel=experiment.unit)
    axes.set_yscale("log" if experiment.unit == "µs" else "linear")
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(path)


def print_table(experiment: Experiment, means: dict[str, list[float]]) -> None:
    print(f"\n{experiment.title}, in {experiment.unit}; the paper's in brackets")
    print(" " * 20 + "".join(f"{way:>24}" for way in means))
    for row, case in enumerate(experiment.cases):
        theirs = {way: values[row] for way, values in experiment.paper.items()}
        cells = (
            f"{own[row]:,.1f}" + f" ({theirs.get(way)})" * bool(theirs.get(way))
            for way, own in means.items()
        )
        print(f"{case:20}" + "".join(f"{cell:>24}" for cell in cells), flush=True)


def run(experiment: Experiment, seeds: Iterable[int], out: Path, pool: Any) -> dict[str, Any]:
    """For each way and case, the figure of each seed."""

    def measured(way: str, case: str, seed: int) -> float:
        flags = f"{experiment.flags} {case} {way} --seed {seed}"
        return experiment.measure(simulate(flags, out))

    futures = {
        name: [
            [pool.submit(measured, way, case, s) for s in seeds]
            for case in experiment.cases.values()
        ]
        for name, way in experiment.ways.items()
    }
    return {way: [[f.result() for f in case] for case in own] for way, own in futures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(EXPERIMENTS)}; by default all")
    parser.add_argument("--cases", default="", help="a regular expression for their names")
    parser.add_argument("--ways", default="", help="one for the algorithms' and routings'")
    parser.add_argument("--seeds", type=int, default=5, help="random placements")
    parser.add_argument("--parallel", type=int, default=1, help="runs at once, of up to 8 GiB each")
    parser.add_argument("--out", type=Path, default=Path("results/paper"))
    arguments = parser.parse_args()
    if unknown := set(arguments.names).difference(EXPERIMENTS):
        parser.error(f"there is no experiment {min(unknown)!r}")
    if min(arguments.seeds, arguments.parallel) < 1:
        parser.error("--seeds and --parallel must be at least 1")
    (arguments.out / "runs").mkdir(parents=True, exist_ok=True)
    pool = ThreadPoolExecutor(arguments.parallel)
    try:
        for name in arguments.names or EXPERIMENTS:
            experiment = EXPERIMENTS[name].only(arguments.cases, arguments.ways)
            if not experiment.cases:
                parser.error(f"{name} has the cases {'; '.join(EXPERIMENTS[name].cases)}")
            if not experiment.ways:
                parser.error(f"{name} has the ways {'; '.join(EXPERIMENTS[name].ways)}")
            figures = run(experiment, range(arguments.seeds), arguments.out, pool)
            means = {way: list(map(statistics.mean, own)) for way, own in figures.items()}
            results = {"version": 1, "cases": list(experiment.cases), "ways": figures}
            (arguments.out / f"{name}.json").write_text(json.dumps(results, indent=1) + "\n")
            draw(experiment, means, arguments.out / f"{name}.png")
            print_table(experiment, means)
    finally:
        pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    main()
