"""What `init` makes of each launcher's variables."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

import wiresum
from wiresum._bootstrap.launchers import Launch, local_rank
from wiresum._bootstrap.rendezvous import World


def variables(text):
    return dict(pair.split("=") for pair in text.split())


TORCHRUN = variables("RANK=5 WORLD_SIZE=6 LOCAL_RANK=2")
OPEN_MPI = variables("OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1")
MPICH = variables("PMI_RANK=6 PMI_SIZE=8 MPI_LOCALRANKID=3")
SLURM = variables(
    "SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_LOCALID=7 SLURM_JOB_ID=41 SLURM_STEP_ID=0 "
    "SLURM_JOB_NODELIST=n[1-9] SLURM_STEP_NODELIST=n[4-5]"
)


@pytest.fixture
def launch(monkeypatch):
    def under(environment):
        monkeypatch.setattr(os, "environ", environment)
        return Launch()

    return under


@pytest.mark.parametrize(
    ("environment", "place"),
    [
        (SLURM, (1, 2, 7)),
        (SLURM | variables("PMI_RANK=1 PMI_SIZE=2 WORLD_SIZE=2"), (1, 2, 7)),
        (SLURM | MPICH, (6, 8, 3)),
        (SLURM | OPEN_MPI, (3, 4, 1)),
        (SLURM | OPEN_MPI | TORCHRUN, (5, 6, 2)),
    ],
)
def test_the_innermost_launcher_gives_the_place(launch, environment, place):
    job = launch(environment)
    assert (job.rank, job.size, local_rank()) == place


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("gpu7", "gpu7"), ("b,a[1-2]", "b"), ("n[08-11,3],m1", "n08"), ("r[2,5]n[1-4]-ib", "r2n1-ib")],
)
def test_under_srun_the_master_is_the_steps_first_node(launch, nodes, first):
    assert launch(SLURM | {"SLURM_STEP_NODELIST": nodes}).master_name() == first
    assert launch(SLURM | {"MASTER_ADDR": "given"}).master_name() == "given"


def test_each_job_has_a_default_port_of_its_own(launch):
    def port(**changes):
        return launch(SLURM | changes).master_port()[0]

    assert port() == port(SLURM_PROCID="0")
    assert len({port(), port(SLURM_STEP_ID="1"), port(SLURM_JOB_ID="42")}) == 3
    assert port(MASTER_PORT="77") == 77


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        (SLURM | OPEN_MPI, "MASTER_ADDR is not set.*mpirun -x MASTER_ADDR"),
        (MPICH | {"MASTER_ADDR": "127.0.0.1"}, "MASTER_PORT is not set.*mpirun -genv MASTER_PORT"),
        (SLURM | {"WORLD_SIZE": "16"}, "WORLD_SIZE=16 disagrees with SLURM_NTASKS=2"),
        (SLURM | {"SLURM_PROCID": "2"}, "SLURM_PROCID=2 must be a number from 0 to 1"),
        (SLURM | {"MASTER_ADDR": "a..b"}, "MASTER_ADDR=a..b: it has no IPv4 or IPv6 address"),
    ],
)
def test_what_is_missing_or_wrong_is_named(monkeypatch, environment, words):
    monkeypatch.setattr(os, "environ", environment)
    with pytest.raises(wiresum.Error, match=words):
        wiresum.init()


def test_a_job_on_one_host_listens_on_loopback_alone(monkeypatch):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        environment = MPICH | {"MPI_LOCALNRANKS": "8", "PMI_FD": str(ours.fileno())}
        monkeypatch.setattr(os, "environ", environment)
        world = World.from_environment()
    assert (world.master[0], world.listens_at) == ("127.0.0.1", "127.0.0.1")
    assert world.job_name == f"process {os.getpid()}"


@pytest.mark.skipif(shutil.which("mpirun") is None, reason="mpirun is not installed")
def test_under_mpirun_with_no_setup():
    lenient = variables(
        "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 "
        "OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe"
    )
    command = ["mpirun", "-n", "2", sys.executable, "examples/allreduce.py"]
    output = subprocess.check_output(command, env=os.environ | lenient, text=True, timeout=120)
    assert output.count("is 0.5") == 2
