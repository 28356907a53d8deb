"""`wiresum bench --no-fabric`, in processes that cannot import the lab extra."""

import json
import os
import subprocess
import sys

import pytest

from wiresum_lab.entry import _LAB_MODULES

PLAIN = f"""
import sys
sys.modules.update(dict.fromkeys({[*_LAB_MODULES, "ml_dtypes"]}))
from wiresum_lab.entry import main
main()
"""


@pytest.fixture
def bench(master):
    def run(line, size):
        job = {"WORLD_SIZE": str(size), "MASTER_ADDR": master[0], "MASTER_PORT": str(master[1])}
        command = [sys.executable, "-c", PLAIN, "bench", "--no-fabric", *line.split()]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        ranks = [
            subprocess.Popen(command, env={**os.environ, **job, "RANK": str(rank)}, **pipes)
            for rank in range(size)
        ]
        return [(rank.communicate(timeout=100)[0], rank.returncode) for rank in ranks]

    return run


def test_rank_0_shows_and_reports_every_collective(bench, tmp_path):
    (shown, status), other = bench(f"all -b 64K -e 64K -n 2 --report {tmp_path}/r.json", 2)
    assert (status, other) == (0, ("", 0))
    assert shown.startswith("# 2 ranks on 1 host\n# allreduce\n")
    rows = json.loads((tmp_path / "r.json").read_text())["results"]
    assert [(row["calls"], row["wrong"]) for row in rows] == [(2, 0)] * 11


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("allreduce --topology star", "--no-fabric takes no --topology"),
        ("allreduce -d bfloat16", "run `pip install ml_dtypes`"),
    ],
)
def test_what_it_cannot_do_is_refused(bench, line, words):
    ((shown, status),) = bench(line, 1)
    assert status == 2
    assert words in shown
