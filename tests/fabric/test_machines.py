"""Machines with less than ours: few open files, a full disk, a kernel that lacks a part."""

import json
import os
import re
import resource
import shutil
import subprocess

import pytest

from tests.commands import WIRESUM, wiresum
from wiresum_lab.emulator.sandbox import search_path

SMALL = "--switch embedded --topology star:hosts=2"


def with_open_files(soft, hard):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))}


@pytest.mark.wide
def test_the_files_that_a_refusal_names_are_enough_and_fewer_than_the_pipes():
    line = "run --switch embedded --topology star:hosts=3 --ranks-per-host 64 -- sh -c"
    script = "ulimit -n; printf 'no newline' >&2"
    (refusal,) = wiresum(line, script, status=1, **with_open_files(64, 64)).stderr.splitlines()
    needed = int(re.search(r"needs (\d+) open files, but the hard limit is 64", refusal)[1])
    assert needed < 2 * 192
    done = wiresum(line, script, **with_open_files(64, needed))
    assert set(done.stdout.splitlines()) == {f"[{rank}] {needed}" for rank in range(192)}
    assert done.stderr.count("] no newline\n") == 192


@pytest.mark.wide
def test_a_full_disk_stops_no_rank_and_spares_the_report(tmp_path):
    script = f'exec "$0" run {SMALL} --report {tmp_path}/r.json -- seq 100000 >/dev/full'
    done = subprocess.run(
        ["sh", "-c", script, WIRESUM], capture_output=True, text=True, check=False
    )
    assert done.returncode == 1
    assert done.stderr.splitlines()[1:] == [
        "wiresum: cannot write the output: No space left on device"
    ]
    ranks = json.loads((tmp_path / "r.json").read_text())["ranks"]
    assert [rank["status"] for rank in ranks] == [0, 0]


@pytest.mark.wide
def test_a_kernel_without_tbf(tmp_path):
    (tc := tmp_path / "tc").write_text(
        "#!/bin/sh\n"
        'case "$*" in *tbf*) echo "Error: Specified qdisc kind is unknown." >&2; exit 2;; esac\n'
        f'exec {shutil.which("tc", path=search_path())} "$@"\n'
    )
    tc.chmod(0o755)
    lacking = {"env": {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}}
    assert re.search(r"sch_tbf +MISSING .*modprobe", wiresum("doctor", status=1, **lacking).stdout)
    (refusal,) = wiresum(f"run {SMALL} -- true", status=1, **lacking).stderr.splitlines()
    assert "modprobe sch_tbf" in refusal
    assert "--link-rate unshaped" in refusal
    wiresum(f"run {SMALL} --link-rate unshaped -- true", **lacking)
