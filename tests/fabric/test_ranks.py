"""Several ranks and NICs in a host, and ranks that mpirun starts."""

import json
import os
import sys

import pytest

from tests.commands import needs_mpi, run_workers, wiresum

DOUBLED = "--topology star:hosts=2 --ranks-per-host 2 --nics-per-host 2"

ALLTOALL = """
import os, sys, numpy as np, wiresum
from mpi4py import MPI
MPI.COMM_WORLD.Alltoall(np.ones(400_000, "i1"), np.empty(400_000, "i1"))
with wiresum.init() as comm:
    print(MPI.COMM_WORLD.rank, comm.rank, MPI.Get_processor_name(), os.getcwd(), sys.argv[1:])
print("e", file=sys.stderr)
"""


@pytest.mark.wide
def test_each_rank_has_a_nic_of_its_own(tmp_path):
    options = f"{DOUBLED} --fault delay:h1.1:1ms --report {tmp_path}/r.json"
    assert run_workers(options, "from_own_nic") == [
        ["0", "2", "h0-eth0", "h0-eth0", "10.0.1.1"],
        ["1", "2", "h0-eth1", "h0-eth1", "10.0.1.2"],
        ["0", "2", "h1-eth0", "h1-eth0", "10.0.1.3"],
        ["1", "2", "h1-eth1", "h1-eth1", "10.0.1.4"],
    ]
    report = json.loads((tmp_path / "r.json").read_text())
    assert [rank["host"] for rank in report["ranks"]] == ["h0", "h0", "h1", "h1"]
    assert [nic["bytes_sent"] > 400_000 for nic in report["interfaces"]] == [True] * 4
    assert report["faults"][0]["packets"] > 0


@pytest.mark.wide
def test_ranks_get_torchruns_variables():
    places = " ".join(f"${kind}_RANK/${kind}_WORLD_SIZE" for kind in ("GROUP", "LOCAL", "ROLE"))
    done = wiresum(
        "run --switch embedded --topology star:hosts=3 --workers h2,h0 --ranks-per-host 3 -- sh -c",
        f"echo {places} $TORCHELASTIC_USE_AGENT_STORE ${{TORCHELASTIC_RUN_ID:+named}}",
        env={**os.environ, "TORCHELASTIC_USE_AGENT_STORE": "True"},
    )
    assert sorted(done.stdout.splitlines()) == [
        f"[{r}] {r // 3}/2 {r % 3}/3 {r}/6 False named" for r in range(6)
    ]


@needs_mpi
def test_mpirun_starts_each_rank_on_its_nic_and_leaves_nothing(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    done = wiresum(
        f"run --mpi --switch embedded {DOUBLED} --report r.json --",
        *(sys.executable, "-c", ALLTOALL, ":", "$HOME 'a'"),
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(scratch)},
    )
    assert sorted(done.stdout.splitlines()) == [
        f"[{r}] {r} {r} h{r // 2} {tmp_path} [':', \"$HOME 'a'\"]" for r in range(4)
    ]
    assert "[3] e" in done.stderr.splitlines()
    interfaces = json.loads((tmp_path / "r.json").read_text())["interfaces"]
    assert [nic["bytes_sent"] > 200_000 for nic in interfaces] == [True] * 4
    assert not list(scratch.iterdir())


@pytest.mark.wide
@needs_mpi
def test_mpirun_ends_with_the_status_of_a_killed_host(tmp_path):
    options = f"--topology star:hosts=2 --fault kill:h1 --report {tmp_path}/r.json"
    wiresum(f"run --mpi --switch embedded {options} -- sleep 200", status=137)
    first, killed = json.loads((tmp_path / "r.json").read_text())["ranks"]
    assert killed["status"] == 137
    assert first["status"] in (137, 143)  # mpirun's SIGKILL may be on the heels of its SIGTERM
