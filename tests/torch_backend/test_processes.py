"""Whole programs, from their imports to the interpreter's exit."""

import os
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("torch", reason="torch is not installed")

from tests.torch_backend.ranks import LOOPBACK, TIMEOUT, TORCHRUN, run_module

# It never names the package, meets twice in torchrun's one store, and never cleans up.
ONE_STRING = """
import os, torch, torch.distributed as dist

dist.init_process_group("wiresum")
dist.barrier()
dist.destroy_process_group()
dist.init_process_group("wiresum")
x = torch.full([100_000], dist.get_rank() + 1)
future = dist.all_reduce(x, async_op=True).get_future()
future.then(lambda _: os.write(1, f"the sum is {x.unique().item()}\\n".encode()))
"""

# Rank 0 fails with calls under way that rank 1 never makes.
UNCAUGHT = """
import sys, wiresum.torch, torch, torch.distributed as dist

rank = int(sys.argv[2])
dist.init_process_group("wiresum", f"file://{sys.argv[1]}", rank=rank, world_size=2)
dist.barrier()
if rank == 1:
    dist.recv(torch.empty(1), 0)
dist.all_reduce(torch.ones(9), async_op=True).get_future()
dist.irecv(torch.empty(1), 1).get_future()
raise KeyError("the script's own bug")
"""

# One process loads torch, and forks a pair of ranks for each way of leaving. Rank 0 leaves with
# calls under way, and rank 1 makes no call until rank 0 has gone.
LEAVING = """
import gc, os, sys, wiresum.torch._group, torch, torch.distributed as dist

def by_exit():
    sys.exit(3)

def through_finally():
    try:
        by_exit()
    finally:
        dist.destroy_process_group()

def meet(way, rank):
    store = f"file://{sys.argv[1]}/{way.__name__}"
    dist.init_process_group("wiresum", store, rank=rank, world_size=2)
    dist.barrier()

gc.freeze()
for way in by_exit, through_finally:
    if (second := os.fork()) == 0:
        if (first := os.fork()) == 0:
            meet(way, 0)
            dist.all_reduce(torch.ones(9), async_op=True).get_future().then(id)
            dist.irecv(torch.empty(1), 1).get_future()
            way()
        meet(way, 1)
        status = os.waitstatus_to_exitcode(os.waitpid(first, 0)[1])
        try:
            dist.barrier()
        except wiresum.PeerLostError as error:
            print(way.__name__, status, error, flush=True)
        os._exit(0)
    os.waitpid(second, 0)
os._exit(0)
"""


@pytest.mark.wide
def test_plain_torchrun_needs_one_string():
    command = [*TORCHRUN, "--no-python", sys.executable, "-c", ONE_STRING]
    output = subprocess.check_output(command, text=True, timeout=TIMEOUT)
    assert output == "the sum is 3\n" * 2


@pytest.mark.wide
def test_an_uncaught_exception_ends_every_rank_with_a_traceback(tmp_path):
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", UNCAUGHT, tmp_path / "store", str(rank)],
            env=os.environ | LOOPBACK,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        errors = [process.communicate(timeout=TIMEOUT)[1] for process in ranks]
    finally:
        for process in ranks:
            process.kill()
    assert [process.returncode for process in ranks] == [1, 1], errors
    assert "the script's own bug" in errors[0].splitlines()[-1]
    assert "PeerLostError: lost rank 0" in errors[1].splitlines()[-1]


def test_a_rank_that_gives_up_does_not_wait_for_its_calls(tmp_path):
    command = ["timeout", str(TIMEOUT), sys.executable, "-c", LEAVING, tmp_path]
    output = subprocess.check_output(command, env=os.environ | LOOPBACK, text=True)
    assert "by_exit 3 lost rank 0" in output
    assert "through_finally 3 lost rank 0" in output


def test_the_mixture_of_experts_learns_as_it_does_on_gloo(master, tmp_path):
    world = {"WORLD_SIZE": "2", "MASTER_PORT": str(master[1])}
    ranks = [world | {"RANK": rank} for rank in "01"]

    def losses(backend):
        flags = ["--backend", backend, "--steps", "8", "--traffic", tmp_path / "traffic.npy"]
        output = run_module("examples.mixture_of_experts", *flags, environments=ranks)
        return [float(line.split()[3]) for line in output.splitlines() if line.startswith("step")]

    ours = losses("wiresum")
    assert np.load(tmp_path / "traffic.npy").sum(axis=1).tolist() == [2 * 256 * 256] * 2
    assert ours == pytest.approx(losses("gloo"), abs=1e-4)
    assert len(ours) == 8 and ours[-1] < ours[0]
