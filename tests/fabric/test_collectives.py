"""The collectives on real fabrics, and tuning them there."""

import json
import os

import pytest

from tests.commands import on_both_targets, run_workers, wiresum
from tests.gpu.simulated import build_driver
from wiresum_lab.tune.training import read_samples


@on_both_targets
def test_every_collective_in_the_switches(under_loss, target):
    results = under_loss(target)["in_the_switches", 3]
    assert len({digest for digest, _ in results}) == 1
    assert all(blocks > 100 for _, blocks in results)


@pytest.mark.wide
@pytest.mark.parametrize("shape", ["star:hosts=3", "star:hosts=2 --ranks-per-host 2"])
def test_tensors_on_a_gpu_are_summed_in_the_switches(tmp_path, shape):
    options = f"--topology {shape} --link-rate 400Mbit --fault loss:all:1%"
    assert max(run_workers(options, "from_a_gpu", build_driver(tmp_path))) > 1000


@pytest.mark.wide
def test_four_ranks_put_one_tensor_on_their_hosts_wire(tmp_path):
    options = "--topology star:hosts=2 --ranks-per-host 4 --nics-per-host 2"
    size = 4 << 20
    results = run_workers(f"{options} --report {tmp_path}/r.json", "in_two_levels", size)
    assert results == [{"hierarchical": 1}] * 8
    for nic in json.loads((tmp_path / "r.json").read_text())["interfaces"]:
        assert 0.5 < nic["bytes_sent"] / size < 0.55


@pytest.mark.wide
def test_workers_use_what_tune_measured(tmp_path):
    path, fabric = tmp_path / "my tuning.json", "--topology star:hosts=3"
    sweep = "--collectives broadcast -b 32K -e 512K -f 16 --budget 0s"
    done = wiresum(f"tune --switch embedded {fabric} {sweep} --out", path)
    assert "behind the best" in done.stdout
    samples = read_samples(path)
    assert [(s.case.ranks, s.held_out) for s in samples] == [
        *[(2, False)] * 2,
        *[(3, False)] * 2,
        (3, True),
    ]
    environment = {**os.environ, "WIRESUM_TUNING": str(path)}
    (choice,) = set(run_workers(fabric, "choice_for_a_broadcast", env=environment))
    assert choice in samples[0].seconds
