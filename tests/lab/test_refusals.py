"""Whatever is wrong with a command is said before anything starts."""

import os
import subprocess
import sys
import tomllib

import pytest

from tests.commands import wiresum
from tests.pages import CLONE
from wiresum_lab.cli.app import run_command_line
from wiresum_lab.model.options import parse_options
from wiresum_topologies.units import InputError


@pytest.fixture
def refusal(monkeypatch, capfd):
    """What a command says as it refuses. It runs in this process, which has loaded the lab."""
    monkeypatch.setattr(os, "_exit", sys.exit)
    monkeypatch.setattr("wiresum_lab.emulator.sandbox.enter", lambda _: pytest.fail("it started"))

    def run(line, status):
        monkeypatch.setattr(sys, "argv", ["wiresum", *line.split()])
        with pytest.raises(SystemExit) as ending:
            run_command_line()
        assert ending.value.code == status
        return capfd.readouterr().err

    return run


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"topology": "cube"}, "--topology: 'cube' is not star, leaf-spine, fat-tree, ring, mesh"),
        ({"link_rate": "fast"}, "--link-rate: 'fast' is not a rate"),
        ({"mtu": 100}, "--mtu: 100 must be from 1,280 to 9,000"),
        ({"switch": "ovs"}, "--switch: 'ovs' is not one of auto, bmv2, embedded"),
        ({"switch": "bridge", "fault": ["kill:leaf0"]}, "--fault: kill:leaf0: a kernel bridge has"),
        ({"switch": "bridge", "topology": "fat-tree:k=8"}, "128 ports, more than 64"),
        ({"slots": 0}, "--slots: 0 must be from 1 to 4,096"),
        ({"workers": "h0,h8"}, "--workers: 'h8' is not one of h0, h1"),
        ({"workers": "h0,h0"}, "--workers: h0 is there twice"),
        ({"workers": "h0-h3,h2"}, "--workers: h2 is there twice"),
        ({"workers": "h3-h0"}, "runs backwards; write h0-h3"),
        ({"workers": "h0-h8"}, "--workers: 'h8' is not one of h0, h1"),
        ({"link_rate": "400G"}, "h0-leaf0: 400 Gbit/s can only be simulated"),
        ({"fault": ["rate:h0:400G"]}, "rate:h0:400G: 400 Gbit/s can only be simulated"),
        ({"workers": "nan%"}, "--workers: 'nan%' must be a share"),
        ({"trees": 2}, "--trees: only --routing static"),
        ({"routing": "static", "trees": 0}, "--trees: 0 must be from 1"),
        ({"flush_timeout": "5"}, "--flush-timeout: '5' is not a time"),
        ({"fault": ["melt:all"]}, "'melt' is not one of loss, duplicate, corrupt"),
        ({"fault": ["loss:leaf0-leaf1:1%"]}, "names no link; .* leaf0-spine0"),
        ({"fault": ["loss:all"]}, "loss needs a value, as in loss:all:1%"),
        ({"fault": ["loss:all:0.01"]}, "must be a share from 0% to 100%"),
        ({"fault": ["kill:spine7@2s"]}, "'spine7' is not one of leaf0, .* controller, h0"),
        ({"fault": ["kill:spine0:2s"]}, "kill takes no value"),
        ({"fault": ["pause:leaf0"]}, "'leaf0' is not one of h0"),
        ({"fault": ["pause:h3@2s"], "workers": "h0,h1"}, "'h3' is not one of h0, h1$"),
        ({"fault": ["down:h3@2"]}, "'2' is not a time"),
        ({"fault": ["down:h3@2s..1s"]}, "must end after it starts"),
        ({"fault": ["restart:leaf0@1s..2s"]}, "takes no end"),
        ({"background": ["h0-h9:1Mbit"]}, "'h9' is not one of h0, h1, h2"),
        ({"background": ["h0-h0:1Mbit"]}, "must go to another host"),
        ({"background": ["h0-h7"]}, "write SRC-DST:RATE"),
        (
            {"background": ["h0-h7:1Mbit:via=leaf1"]},
            "via: 'leaf1' is not one of leaf0, leaf3, spine0",
        ),
        ({"background": ["uniform"]}, "needs two hosts that run no worker"),
        ({"ranks_per_host": 0}, "--ranks-per-host: 0 must be from 1 to 64"),
        ({"topology": "star:hosts=17", "ranks_per_host": 64}, "1088 ranks, more than 1024"),
        ({"nics_per_host": 0}, "--nics-per-host: 0 must be from 1 to 64"),
        ({"nics_per_host": 32}, "--nics-per-host: leaf0 would have 66 ports, more than 64"),
        ({"topology": "leaf-spine:leaves=32", "nics_per_host": 17}, "1088 NICs, more than 1024"),
        ({"nics_per_host": 2, "fault": ["kill:h0.1"]}, "'h0.1' is not one of"),
        ({"seed": -1}, "--seed: -1 must be"),
    ],
)
def test_fabric_options(options, words):
    with pytest.raises(InputError, match=words):
        parse_options(**options)


def test_workers_as_ranges():
    assert parse_options(workers="h6, h0-h2,h4 - h5,").workers == (
        "h6",
        "h0",
        "h1",
        "h2",
        "h4",
        "h5",
    )


def test_a_share_of_workers_follows_the_seed():
    chosen = [parse_options(workers="50%", seed=seed).workers for seed in (1, 1, 2)]
    assert len(chosen[0]) == 4
    assert chosen[0] == chosen[1] != chosen[2]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (
            "run --topology star:hosts=65 -- true",
            "star:hosts=65: hosts: a switch would have 65 ports",
        ),
        ("run --topology absent.toml -- true", "absent.toml: No such file"),
        ("run -- no-such-program", "'no-such-program' is not a program"),
        ("run --report no/such/folder.json -- true", "--report"),
        ("bench gossip", "'gossip' is not one of allreduce"),
        ("bench allreduce -b 2M -e 1M", "-b must be above 0 and at most -e"),
        ("bench allreduce -e 99999G", "GiB of memory"),
        ("bench allreduce --against nccl", "'nccl' is not one of gloo"),
        ("bench all --against mpi -d float16", "--against: mpi has no float16"),
        ("bench halo,allreduce", "cannot share a run"),
        ("bench pingpong -d int8", "do not apply to pingpong"),
        ("bench pingpong --workers h0", "at least two ranks"),
        ("sim --size 999G", "would need about"),
        ("sim --payload 1000", "--payload: 1,000 bytes must be a multiple of 256"),
        ("sim --link-rate unshaped", "a simulated link needs a rate"),
        ("sim --noise 1%", "a share and a delay"),
        ("sim --collective gather --algorithm network", "--algorithm: 'network' is not one of"),
        ("sim --groups 5", "--groups: 5 must be from 1 to 4"),
        ("run --switch simulated -- true", "only `wiresum sim` and scenarios"),
        ("bench all_reduce -d float -o bxor", "bxor needs integers, not float32"),
        ("bench all_gather_perf -d double -o prod -b 4", "one float64 takes 8 bytes"),
        ("bench all_gather,all_reduce -d half --against mpi", "mpi has no float16"),
        ("bench reduce -o bxor", "--op: bxor needs integers"),
        ("bench alltoall --algorithm network", "network does not apply to alltoall"),
        ("up --fault kill:h0", "starts no workers"),
        ("tree docs", "docs is not a folder that --pcap wrote"),
        ("demo --steps 0", "--steps"),
        ("demo --switch bridge", "the demo needs switches that sum"),
        ("soak --switch bridge", "the soak needs switches that sum"),
        ("experiment experiments/switch-failure.toml --switch bridge", "a scenario needs switches"),
        ("ctl jobs", "'jobs' is not one of slots"),
    ],
)
def test_commands(line, words, refusal):
    message = refusal(line, status=2)
    assert words in message
    assert len(message.splitlines()) == 1


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("sim --topology", 2),
        ("experiment", 2),
        ("bench alltoallv --traffic", 2),
        ("demo --report", 1),
    ],
)
def test_a_name_too_long_for_a_file(line, status, refusal):
    (message,) = refusal(f"{line} {'x' * 300}", status).splitlines()
    assert "x" * 300 in message


def test_a_missing_mpirun_is_named():
    done = wiresum("run --mpi -- /bin/true", status=2, env={**os.environ, "PATH": "/nonexistent"})
    assert "--mpi: Open MPI's mpirun is not on PATH; run `sudo apt-get" in done.stderr


def test_bmv2_is_never_silently_replaced():
    done = wiresum("demo --switch bmv2", status=2, env={**os.environ, "PATH": "/nonexistent"})
    assert "simple_switch_grpc is not on PATH" in done.stderr


def test_ctl_without_a_fabric(tmp_path):
    environment = {**os.environ, "WIRESUM_RUNTIME_DIR": str(tmp_path / "run")}
    assert "no fabric is running" in wiresum("ctl slots", status=1, env=environment).stderr
    (tmp_path / "run").chmod(0o777)
    assert "only you can open" in wiresum("ctl slots", status=1, env=environment).stderr


def test_doctor_says_how_to_get_what_is_missing():
    assert "MISSING" not in wiresum("doctor").stdout
    done = wiresum("doctor", status=1, env={**os.environ, "CXX": "no-such-compiler"})
    assert "apt-get install --no-install-recommends g++" in done.stdout


@pytest.mark.parametrize(
    ("script", "words", "status"),
    [
        ("echo 1.15 --thrift-port", "with Thrift", 0),
        ("echo 1.15", "1.15, without Thrift", 0),
        ("echo libbm.so is missing >&2; exit 127", "does not start (libbm.so is missing)", 1),
    ],
)
def test_doctor_names_the_build_of_bmv2(script, words, status, tmp_path):
    (program := tmp_path / "simple_switch_grpc").write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    environment = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert words in wiresum("doctor", status=status, env=environment).stdout


def test_the_version_is_the_projects():
    version = tomllib.loads((CLONE / "pyproject.toml").read_text())["project"]["version"]
    assert wiresum("--version").stdout == f"wiresum {version}\n"


def test_without_the_lab_extra():
    script = "import sys; sys.modules['typer'] = None; from wiresum_lab.entry import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert 'pip install ".[lab]"' in done.stderr


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("--help", ["wiresum_lab.model", "wiresum_lab.emulator", "wiresum_lab.sim", "networkx"]),
        ("ctl --help", ["wiresum_lab.model", "wiresum_lab.emulator.fabric", "scapy", "networkx"]),
        ("sim --help", ["wiresum_lab.emulator", "wiresum_lab.bench", "mininet", "grpc"]),
        ("run --help", ["wiresum_lab.sim", "wiresum_lab.bench", "sklearn", "matplotlib"]),
    ],
)
def test_a_command_loads_only_what_it_uses(line, unwanted):
    timings = wiresum(line, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {row.rpartition("|")[2].strip() for row in timings.splitlines()}
    assert "wiresum_lab.cli" in loaded
    assert loaded.isdisjoint(unwanted)
