"""`wiresum bench` on a real fabric. What it times is checked, but never how long that took."""

import json
import subprocess

import pytest

from tests.collectives import ROOTED
from tests.commands import WIRESUM, needs_mpi, wiresum
from wiresum_lab.emulator.mpi import find_mpirun
from wiresum_lab.model.workloads import COLLECTIVES


def bench(line, tmp_path, switch="embedded"):
    report = tmp_path / "bench.json"
    lines = wiresum(f"bench {line} --switch {switch} --report {report}").stdout.splitlines()
    rows = json.loads(report.read_text())["results"]
    assert sum(line[0] != "#" for line in lines) == len(rows)
    assert not any(row["wrong"] for row in rows)
    return rows, lines


@pytest.mark.wide
@needs_mpi
def test_every_collective_beside_gloo_and_mpi(tmp_path):
    pytest.importorskip("torch", reason="torch is not installed")
    sweep = "-b 12 -e 96K -f 8192 -n 2 -w 0 -o avg --against gloo,mpi"
    rows, lines = bench(f"all --topology star:hosts=3 {sweep}", tmp_path)
    assert [(row["collective"], row["bytes"], row["library"]) for row in rows] == [
        (collective, size, library)
        for collective in COLLECTIVES
        for size in ([0] if collective == "barrier" else [12, 96 << 10])
        for library in ("wiresum", "gloo", "mpi")
    ]
    for own, *peers in zip(rows[::3], rows[1::3], rows[2::3], strict=True):
        assert own["speed_up"] == min(peer["seconds"] for peer in peers) / own["seconds"]
        assert (own["choice"] is None) == (own["collective"] in ("barrier", "sendrecv"))
        agrees = own["bytes"] == 12 and own["collective"] in ROOTED
        assert [row["with_barrier"] for row in (own, *peers)] == [False, agrees, agrees]
    # A peer that went round the fabric would send next to nothing.
    assert all(row["sent_ratio"] > 0.3 for row in rows if row["bytes"])
    assert "followed by its barrier" in lines[-2]
    assert f"{min(row['speed_up'] for row in rows[::3]):.2f}, for " in lines[-1]


@pytest.mark.wide
def test_algorithms_side_by_side(tmp_path):
    sweep = "--algorithm network,ring -b 2M -e 2M --budget 0s"
    network, ring = bench(f"allreduce --workers h0,h1,h2,h4 {sweep}", tmp_path)[0]
    assert (network["choice"], ring["choice"]) == ("network", "ring")
    # A ring of four sends one and a half tensors. In the switches, one is enough.
    assert 1 < network["sent_ratio"] < 1.5 < ring["sent_ratio"]


@pytest.mark.wide
def test_traffic_from_a_file_is_spread_over_the_nics(tmp_path):
    (path := tmp_path / "hot.csv").write_text("0,0,0,400000\n" + "0,0,0,0\n" * 3)
    fabric = "--topology star:hosts=2 --ranks-per-host 2 --nics-per-host 2 --link-rate 100Mbit"
    sweep = f"--algorithm fast,pairwise --traffic {path} -n 1"
    (fast, pairwise), lines = bench(f"alltoallv {fabric} {sweep}", tmp_path)
    assert fast["lower_bound_seconds"] == 1_600_000 * 8 / 200e6
    assert fast["sent_ratio"] / pairwise["sent_ratio"] == pytest.approx(0.5, abs=0.1)
    assert "drops" in lines[1] and min(fast["drops"], pairwise["drops"]) >= 0


@pytest.mark.wide
@needs_mpi
def test_loops_in_a_queue_and_in_plain_calls(tmp_path):
    pytest.importorskip("torch", reason="torch is not installed")
    sweep = "-b 40 -e 80K -f 2048 -n 3 --against gloo,mpi"
    rows, _ = bench(f"pingpong,halo --topology star:hosts=3 --link-rate unshaped {sweep}", tmp_path)
    plain = [("wiresum", "blocking"), ("gloo", None), ("mpi", None)]
    assert [(row["collective"], row["bytes"], row["library"], row["mode"]) for row in rows] == [
        (name, size, *way)
        for name, sizes, modes in [
            ("pingpong", [40, 81_920], ["queued", "ready"]),
            ("halo", [36, 81_796], ["queued"]),
        ]
        for size in sizes
        for way in [*(("wiresum", mode) for mode in modes), *plain]
    ]


def test_every_host_algorithm_on_a_bridge(tmp_path):
    fabric = "--topology leaf-spine:leaves=2,hosts=1 --ranks-per-host 2 --nics-per-host 2"
    rows, _ = bench(f"allreduce {fabric} --algorithm all -b 1M -e 1M -n 1", tmp_path, "bridge")
    algorithms = {row["algorithm"] for row in rows}
    assert {"auto", "ring", "direct", "hierarchical"} <= algorithms
    assert not algorithms & {"network", "shared"}
    report = json.loads((tmp_path / "bench.json").read_text())
    assert (report["fabric"]["link_bits_per_second"], report["switches"]) == (None, [])
    assert [nic["bytes_received"] > 1 << 20 for nic in report["interfaces"]] == [True] * 4


@pytest.mark.wide
def test_through_torch_on_a_lossy_bridge(tmp_path):
    pytest.importorskip("torch", reason="torch is not installed")
    fabric = "--topology star:hosts=3 --mtu 1500 --fault loss:h1:1%"
    rows, _ = bench(f"all {fabric} --torch --against gloo -b 96K -e 96K -n 1", tmp_path, "bridge")
    assert [row["library"] for row in rows] == ["wiresum", "gloo"] * len(COLLECTIVES)
    assert rows[0]["choice"] in ("ring", "recursive", "direct", "tree")
    assert json.loads((tmp_path / "bench.json").read_text())["faults"][0]["packets"] > 0


@pytest.mark.wide
@needs_mpi
def test_without_a_fabric_under_mpirun(tmp_path):
    pytest.importorskip("torch", reason="torch is not installed")
    mpirun = [find_mpirun().path, "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    words = "bench allreduce,alltoallv --no-fabric -b 1M -e 1M -n 2 --against gloo,mpi --report"
    subprocess.run([*mpirun, WIRESUM, *words.split(), tmp_path / "r.json"], check=True, timeout=200)
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["fabric"], report["ranks"], report["hosts"]) == (None, 2, 1)
    found = [(row["library"], row["wrong"], row["drops"]) for row in report["results"]]
    assert found == [(name, 0, None) for name in ("wiresum", "gloo", "mpi")] * 2
    assert report["results"][0]["choice"] == "shared"


@pytest.mark.wide
def test_without_a_fabric_on_hosts_that_another_command_has_made():
    bench = [WIRESUM, "bench", "broadcast", "--no-fabric", "-b", "1K", "-e", "1K", "-n", "1"]
    lines = wiresum("run --switch bridge --topology star:hosts=2 --", *bench).stdout.splitlines()
    assert lines[0] == "[0] # 2 ranks on 2 hosts"
    assert lines[-1].split()[:3] == ["[0]", "1024", "256"]
