"""Workers in Mininet, summing in real switches."""

import json
import os
import sys

import pytest

from tests.commands import needs_bmv2, on_both_targets, run_in_turn, run_workers, wiresum

FIVE = "--workers h0,h1,h2,h3,h5"


@pytest.fixture(scope="module")
def on_a_star():
    jobs = [("every_dtype", size) for size in (1, 2, 3, 5)]
    return run_in_turn("--topology star:hosts=5", *jobs, ("disagree", 3), ("one_never_calls", 3))


@pytest.fixture
def digest_on_a_star(on_a_star):
    def digest_of(size):
        ranks = on_a_star["every_dtype", size]
        assert len(ranks) == size
        (digest,) = {rank["digest"] for rank in ranks}
        return digest

    return digest_of


@pytest.mark.parametrize("size", [1, 2, 3])
def test_few_ranks(digest_on_a_star, size):
    assert digest_on_a_star(size) != digest_on_a_star(5)


@pytest.mark.wide
@pytest.mark.parametrize(
    ("options", "target"),
    [
        (FIVE, "embedded"),
        (f"{FIVE} --mtu 1500 --routing static --trees 2", "embedded"),
        (f"{FIVE} --topology topologies/uneven.toml --link-rate unshaped", "embedded"),
        pytest.param(FIVE, "bmv2", marks=needs_bmv2),
        pytest.param(f"{FIVE} --mtu 1500 --slots 2", "bmv2", marks=needs_bmv2),
        pytest.param("--topology fat-tree --workers h0,h1,h2,h7,h15", "bmv2", marks=needs_bmv2),
    ],
)
def test_the_bits_are_the_same_on_any_fabric(digest_on_a_star, options, target):
    ranks = run_workers(options, "every_dtype", target=target)
    assert [rank["digest"] for rank in ranks] == [digest_on_a_star(5)] * 5


@on_both_targets
def test_the_bits_are_the_same_under_faults_and_traffic(digest_on_a_star, target, tmp_path):
    faults = ["loss:all:1%", "duplicate:all:5%", "corrupt:all:1%", "reorder:all:10%"]
    faults += ["delay:leaf0-spine1:5ms", "rate:leaf0-to-spine0:10Mbit", "down:h4@1s..2s"]
    flags = [f"--fault {fault}" for fault in faults]
    flags += ["--background h6-h4:5Mbit:via=spine1", "--background uniform:1Mbit"]
    options = f"{FIVE} {' '.join(flags)} --report {tmp_path}/report.json"
    ranks = run_workers(options, "every_dtype", target=target)
    assert [rank["digest"] for rank in ranks] == [digest_on_a_star(5)] * 5
    assert sum(rank["repairs"] for rank in ranks) > 0

    report = json.loads((tmp_path / "report.json").read_text())
    assert [fault["fault"] for fault in report["faults"]] == faults
    assert all(fault["packets"] > 0 for fault in report["faults"])
    assert 1 <= report["faults"][-1]["struck_at"] < report["faults"][-1]["lifted_at"]
    assert all(flow["delivered_bits_per_second"] > 0 for flow in report["background"])
    load = {(link["from"], link["to"]): link["bits_per_second"] for link in report["links"]}
    assert load["leaf3", "spine1"] > 2 * load["leaf3", "spine0"]


@pytest.mark.wide
def test_one_slot_and_small_socket_buffers(digest_on_a_star):
    environment = {**os.environ, "WIRESUM_SOCKET_BUFFER": "65536"}
    ranks = run_workers(f"{FIVE} --slots 1", "every_dtype", env=environment)
    assert [rank["digest"] for rank in ranks] == [digest_on_a_star(5)] * 5
    assert sum(rank["restorations"] for rank in ranks) > 0
    assert all(rank["window"] <= 7 for rank in ranks)


@pytest.mark.wide
def test_sixteen_ranks_on_a_fat_tree():
    ranks = run_workers("--topology fat-tree:k=4", "every_dtype")
    assert len(ranks) == 16
    assert len({rank["digest"] for rank in ranks}) == 1


@pytest.mark.wide
def test_auto_keeps_small_values_on_two_rails_and_in_persistent_sums():
    fabric = "--topology star:hosts=4 --ranks-per-host 2 --nics-per-host 2"
    first, *others = run_workers(fabric, "beside_sentinels")
    assert others == [first] * 7


@pytest.mark.wide
def test_256_mib_need_little_more_memory():
    extra = run_workers("--topology star:hosts=3 --link-rate unshaped", "huge", 256)
    assert len(extra) == 3
    assert max(extra) < 64


@pytest.mark.wide
def test_a_rank_may_end_as_soon_as_its_call_returns():
    options = "--topology star:hosts=3 --fault loss:all:3%"
    assert run_workers(options, "end_after_each_call") == [[0, 0]] * 3


def test_a_mismatch_leaves_the_network_usable(on_a_star):
    first, *others = on_a_star["disagree", 3]
    assert others == [first] * 2
    assert "rank 1 called allreduce with 100,001 float32" in first[0]
    assert first[1:] == [True, 3]


def test_a_rank_that_never_calls_is_named(on_a_star):
    errors = on_a_star["one_never_calls", 3]
    assert all("waiting for rank 2," in error for error in errors[:2])


@pytest.mark.wide
@on_both_targets
@pytest.mark.parametrize("slots", [2, 1024])
def test_the_scapy_worker(target, slots, tmp_path):
    report = tmp_path / "report.json"
    fabric = f"--switch {target} --slots {slots} --workers h0,h1,h2,h4 --report {report}"
    done = wiresum(f"run {fabric} --", sys.executable, "examples/scapy_worker.py")
    assert done.stdout.count("sums are right") == 4
    counted = "restorations" if slots == 2 else "additions"
    assert sum(switch[counted] for switch in json.loads(report.read_text())["switches"]) > 0
