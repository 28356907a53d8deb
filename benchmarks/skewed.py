"""The all-to-all on 4 hosts of 4 ranks and 4 NICs: three kinds of traffic, over five seeds."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

SEEDS = 5
HOSTS = RANKS_PER_HOST = 4
BENCH = (
    f"bench alltoallv --topology star:hosts={HOSTS} --ranks-per-host {RANKS_PER_HOST} "
    f"--nics-per-host {RANKS_PER_HOST} --switch embedded --link-rate 100Mbit -b 4M -e 4M -n 3 -w 1 "
    "--algorithm fast,pairwise --against gloo"
)


def write_heavy_traffic(path: Path, seed: int) -> str:
    """One rank of each host sends nine tenths of that host's bytes."""
    random, ranks = np.random.default_rng(seed), HOSTS * RANKS_PER_HOST
    counts = random.integers(5000, 15_000, (ranks, ranks))
    heavy = RANKS_PER_HOST * np.arange(HOSTS) + random.integers(RANKS_PER_HOST, size=HOSTS)
    counts[heavy] *= 9 * (RANKS_PER_HOST - 1)
    np.savetxt(path, counts, fmt="%d", delimiter=",")
    return str(path)


def bench(traffic: str, seed: int) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        if traffic == "heavy":
            traffic = write_heavy_traffic(Path(folder, "heavy.csv"), seed)
        report = Path(folder, "report.json")
        flags = ["--traffic", traffic, "--seed", str(seed), "--report", str(report), *sys.argv[1:]]
        command = [sys.executable, "-m", "wiresum_lab", *BENCH.split(), *flags]
        subprocess.run(command, check=True, stdout=sys.stderr)
        return list(json.loads(report.read_text())["results"])


def main() -> None:
    figures: dict[tuple[str, str], list[tuple[float, ...]]] = defaultdict(list)
    for traffic in "zipf", "heavy", "uniform":
        for seed in range(SEEDS):
            rows = bench(traffic, seed)
            for row in rows:
                ratios = (
                    row["seconds"] / s for s in (row["lower_bound_seconds"], rows[0]["seconds"])
                )
                own = figures[traffic, row["algorithm"] or row["library"]]
                own.append((row["seconds"], *ratios, row["drops"]))
    print(f"Medians of {SEEDS} seeds    seconds  / bound   / fast    drops")
    for (traffic, name), runs in figures.items():
        medians = (statistics.median(column) for column in zip(*runs, strict=True))
        print(f"{traffic:9}{name:11}" + "".join(f"{value:9.3f}" for value in medians))


if __name__ == "__main__":
    main()
