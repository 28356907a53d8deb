"""The simulator. Its times are simulated, so these tests may look at them."""

import csv
import dataclasses
import json
import math
import os
import signal
from unittest.mock import Mock

import numpy as np
import pytest
from scapy.layers.inet import UDP
from scapy.utils import rdpcap

from tests.commands import wiresum
from tests.embedded import EmbeddedSwitch
from wiresum.wire import Kind
from wiresum_controller.program import SHIPPED
from wiresum_controller.routes import Policy, plan
from wiresum_lab import LabError
from wiresum_lab._simulator import Simulation
from wiresum_lab.inspect.tree import find_block
from wiresum_lab.model.options import SIMULATED, parse_options
from wiresum_lab.model.runs import checked_run
from wiresum_lab.model.scenario_keys import FABRIC
from wiresum_lab.sim import network
from wiresum_lab.sim.buffers import Buffers
from wiresum_lab.sim.building import event_core, has_ns3
from wiresum_lab.sim.driver import simulate
from wiresum_lab.sim.tables import Tables
from wiresum_topologies.shapes import parse_topology
from wiresum_topologies.units import parse_duration, parse_rate

pytestmark = pytest.mark.skipif(not has_ns3(), reason="ns-3 (libns3-dev) is not installed")

BESIDE_A_FLOW = {
    "topology": "leaf-spine:hosts=3",
    "workers": "h0,h1,h3,h4,h6,h7,h9,h10",
    "background": ["h5-h11:100Mbit:via=spine0"],
}


def sim(size="2MiB", calls=1, jobs=1, stock=False, status=0, **flags):
    own = {key: flags.pop(key) for key in list(flags) if key not in FABRIC}
    run = checked_run("", parse_options(switch=SIMULATED, **flags), size, calls, jobs, own)
    report = simulate(run, dataclasses.replace(run.simulation, stock_links=stock))
    assert report["status"] == status
    assert not any(job["wrong"] for job in report["jobs"])
    return report


def share(report, rate=100e6):
    return report["goodput_bits_per_second"] / rate


def counted(report, name):
    return sum(switch[name] for switch in report["switches"])


def test_the_switches_do_the_sum_at_nearly_the_link_rate():
    report = sim("8MiB")
    assert 0.93 < share(report) < 8192 / 8274
    assert counted(report, "additions") > 3 * 1024
    assert report["jobs"][0]["blocks"] == 8 * 1024
    assert 0 < report["most_slots_in_use"] <= 40


def test_the_tables_are_those_that_p4runtime_writes():
    topology = parse_topology("fat-tree").with_rate(10**8)
    for name, entries in plan(topology, Policy(trees=2)).items():
        switch = EmbeddedSwitch(topology, name, entries)._switch
        pipeline = Mock()
        for table in switch._tables:
            table.commit(pipeline)
        written = {call.args[0]: call.args[1:] for call in pipeline.set_table.call_args_list}
        for number, rows, (action, arguments) in Tables(SHIPPED).contents(entries):
            its_rows, default = written.pop(number)
            assert default == (action, tuple(arguments))
            assert [(*v, *m, a, *p) for v, m, _, (a, p) in its_rows] == [
                (*v, *m, a, *p) for v, m, _, (a, p) in rows
            ]
        assert not written


def test_a_ring_stays_under_its_ceiling():
    assert 0.5 < share(sim("8MiB", algorithm="ring")) < 8 / 14


def test_a_small_call_takes_what_its_packets_need():
    """Rank 1's digest and value go to rank 0 in one packet, and the verdict and sum come back."""
    report = sim("4", topology="star:hosts=2", algorithm="opening", delay="1ms")
    assert report["seconds"] == pytest.approx(4 * 1e-3, abs=4 * 200 * 8 / 100e6)
    assert report["seconds"] > 4 * (1e-3 + 66 * 8 / 100e6)


@pytest.mark.parametrize("flags", [{}, {"algorithm": "ring"}, BESIDE_A_FLOW])
def test_times_agree_with_stock_point_to_point_devices(flags):
    ours, stock = (sim(delay="50us", stock=stock, **flags) for stock in (False, True))
    assert ours["seconds"] == pytest.approx(stock["seconds"], rel=0.01)


def test_a_faster_fabric_is_as_much_sooner_though_its_switches_count_in_microseconds():
    slow, fast = sim(delay="300us"), sim(link_rate="100Gbit", delay="300ns")
    assert fast["seconds"] == pytest.approx(slow["seconds"] / 1000, rel=0.01)


@pytest.mark.parametrize(("rate", "delay"), [("100Gbit", "10us"), ("100Mbit", "10ms")])
def test_the_window_and_the_timers_follow_a_long_way(rate, delay):
    """The opening and the last block take a round trip each, of eight links."""
    report = sim("16MiB", link_rate=rate, delay=delay, topology="leaf-spine:leaves=2,hosts=2")
    sending, way = (16 << 23) / parse_rate(rate), 16 * parse_duration(delay)
    assert sending + way < report["seconds"] < 1.1 * (sending + way)
    assert counted(report, "timeout_flushes") == len(report["events"]) == 0


@pytest.mark.parametrize("shape", ["ring", "mesh", "torus", "dragonfly", "random-regular"])
def test_the_switches_beat_any_ring_on_a_graph_without_tiers(shape):
    report = sim("4MiB", topology=shape)
    hosts = report["jobs"][0]["ranks"]
    assert share(report) > 1.3 * hosts / (2 * hosts - 2)


def test_parallel_links_share_the_load_and_fail_apart():
    flags = {"topology": "tests/topologies/doubled.toml", "ranks_per_host": 2}
    loads = {(each["from"], each["to"]): each["bits_per_second"] for each in sim(**flags)["links"]}
    assert (
        min(loads[hop] for hop in [("left", "right"), ("left.1", "right.1"), ("a.1", "right")])
        > 1e6
    )
    report = sim("8MiB", fault=["down:left.1-right.1@100ms"], **flags)
    assert [(e["event"], e["subject"]) for e in report["events"]] == [
        ("link-down", "left.1-right.1")
    ]


@pytest.mark.parametrize(
    "flags",
    [
        {"delay": "300ms"},
        {"fault": ["rate:leaf0-spine0:1Mbit@100ms..2s"], "size": "8MiB", "routing": "static"},
        {"link_rate": "200kbit", "size": "64K"},
    ],
)
def test_a_link_that_is_long_slow_or_full_is_not_down(flags):
    assert sim(**flags)["events"] == []


def test_repairs_do_not_swamp_the_links_while_nobody_reroutes():
    faults = ["down:leaf1-spine1@100ms..1100ms", "kill:controller@50ms"]
    report = sim("8MiB", fault=faults, noise="0.01%:20ms")
    assert sum(link["drops"] for link in report["links"]) < 200
    assert report["seconds"] < 1 + 0.7 + 0.3  # the outage, the call, and one long retry


def test_auto_takes_the_hosts_where_long_links_make_them_faster():
    reports = (sim(size, delay="20ms", algorithm="auto") for size in ("512K", "8MiB"))
    assert [report["jobs"][0]["algorithm"] == "network" for report in reports] == [False, True]


def test_jobs_pick_their_own_static_trees():
    report = sim("1MiB", topology="leaf-spine:spines=8", groups=2, routing="static")
    busy = {
        e["from"] for e in report["links"] if "spine" in e["from"] and e["bits_per_second"] > 1e7
    }
    assert len(busy) == 2


def test_a_seed_fixes_a_run():
    flags = {
        "workers": "50%",
        "background": ["uniform"],
        "fault": ["loss:all:1%"],
        "noise": "5%:1ms",
    }
    first, again, other = (sim(seed=seed, **flags) for seed in (1, 1, 2))
    assert first == again
    assert first["seconds"] != other["seconds"]


def test_adaptive_routing_avoids_a_full_link():
    adaptive, tree = sim("4MiB", **BESIDE_A_FLOW), sim("4MiB", routing="static", **BESIDE_A_FLOW)
    assert share(adaptive) > max(0.75, 1.5 * share(tree))
    assert counted(adaptive, "detours") > counted(tree, "detours") == 0
    assert adaptive["background"][0]["delivered_bits_per_second"] > 80e6


@pytest.mark.parametrize(
    ("hosts", "ranks", "nics"), [(2, 2, 1), (2, 4, 2), (2, 8, 1), (3, 8, 1), (8, 4, 1)]
)
def test_rails_that_share_a_nic_do_not_take_each_others_bursts_for_loss(hosts, ranks, nics):
    layout = {"topology": f"star:hosts={hosts}", "ranks_per_host": ranks, "nics_per_host": nics}
    report = sim("4MiB", algorithm="network", **layout)
    assert report["jobs"][0]["repairs"] == 0
    assert share(report, nics * 100e6) > 0.93


def test_jitter_delays_packets_and_keeps_their_order():
    flags = {"topology": "star:hosts=2", "algorithm": "opening"}
    steady, shaky = (sim("4", jitter=jitter, **flags)["seconds"] for jitter in ("0s", "1ms"))
    assert steady < shaky < steady + 4e-3
    assert sim(jitter="2ms")["jobs"][0]["repairs"] == 0


def test_a_delay_is_exact_and_a_reordering_holds_a_packet_for_a_fifth_of_its_most_or_more():
    """One packet goes up h1's link, and one comes down. The emulator's cables share this logic."""
    flags = {"topology": "star:hosts=2", "algorithm": "opening"}
    quiet, delayed = (sim("4", fault=fault, **flags)["seconds"] for fault in ([], ["delay:h1:5ms"]))
    assert delayed - quiet == pytest.approx(2 * 5e-3)
    most = 5 * 8192 * 8 / 100e6  # the time of five full blocks
    for seed in range(3):
        reordered = sim("4", fault=["reorder:h1:100%"], seed=seed, **flags)["seconds"]
        assert 2 * most / 5 < reordered - quiet < 2 * most


def test_an_interrupt_stops_a_run_and_another_can_begin():
    simulation = Simulation(event_core(), 0)
    simulation.add_switch(clock_port=0, clock_frame=b"", clock_period=1, rests_after=2**62)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            simulation.run(2**62)  # it would never end
    finally:
        signal.signal(signal.SIGVTALRM, previous)
        simulation.close()
    assert sim("4")["seconds"] > 0


def test_a_capture_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(network, "write_file", lambda path, header: path.symlink_to("/dev/full"))
    with pytest.raises(LabError, match=r"cannot write \S+\.pcap: No space left on device"):
        sim("64K", pcap=tmp_path)


def test_captures_hold_every_frame_at_its_real_time(tmp_path):
    report = sim("256K", link_rate="100Gbit", pcap=tmp_path)
    _, crossings = find_block(tmp_path, 1, None)
    assert all(0 <= crossing.time < report["seconds"] for crossing in crossings)
    reached = {crossing.receiver for crossing in crossings if crossing.kind == Kind.RESULT}
    assert reached >= {f"h{rank}" for rank in range(1, 8)}  # h0 leads a call's first blocks
    blocks = [packet for packet in rdpcap(str(tmp_path / "h0-to-leaf0.pcap")) if UDP in packet]
    assert [packet.wirelen for packet in blocks].count(8274) == 32


def test_a_reliable_flow_shares_a_link_with_the_job():
    report = sim("4MiB", background=["h0-h7:tcp"])
    assert report["background"][0]["delivered_bits_per_second"] > 10e6
    assert 0.1 < share(report) < 0.9


def test_small_buffers_drop_and_the_sum_is_repaired():
    report = sim(lateness="0s", buffer="40K")
    assert sum(link["drops"] for link in report["links"]) > 0
    assert report["jobs"][0]["repairs"] > 0


@pytest.mark.parametrize("algorithm", ["network", "ring"])
@pytest.mark.parametrize(
    "fault",
    [
        "loss:all:3%",
        "duplicate:all:10%",
        "corrupt:all:3%",
        "reorder:all:20%",
        "delay:leaf0:20ms",
        "rate:h3:20Mbit@10ms..200ms",
        "pause:h2@20ms..1s",
        "down:h1@20ms..300ms",
    ],
)
def test_faults_make_a_call_late_but_not_wrong(fault, algorithm):
    quiet, struck = (sim("1MiB", fault=faults, algorithm=algorithm) for faults in ([], [fault]))
    assert struck["faults"][0]["packets"] > 0
    assert struck["seconds"] > quiet["seconds"] or fault.startswith("duplicate")


@pytest.mark.parametrize(
    ("fault", "event", "subject", "within"),
    [
        ("kill:spine0@100ms", "switch-down", "spine0", 0.001),
        ("down:leaf1-spine1@100ms", "link-down", "leaf1-spine1", 0.3),
        ("restart:leaf2@100ms", "switch-restarted", "leaf2", 0.05),
        ("stop-clock:leaf0@100ms", "clock-stopped", "leaf0", 0.3),
        ("kill:controller@100ms..200ms", "controller-restarted", "controller", 0.101),
    ],
)
def test_the_controller_notices(fault, event, subject, within):
    report = sim("8MiB", fault=[fault])
    (at,) = (e["at"] for e in report["events"] if (e["event"], e["subject"]) == (event, subject))
    assert 0.1 <= at <= 0.1 + within
    assert report["seconds"] < 2


@pytest.mark.parametrize(
    ("fault", "words"), [("kill:h3@50ms", "lost rank 3"), ("down:h3", "waiting for rank 3,")]
)
def test_a_lost_worker_is_named(fault, words):
    assert words in sim(fault=[fault], status=1)["jobs"][0]["error"]


@pytest.mark.parametrize(
    ("collective", "algorithm"),
    [
        ("allreduce", "hierarchical"),
        ("allgather", "hierarchical-ring"),
        ("reduce_scatter", "recursive"),
        ("broadcast", "network"),
        ("reduce", "tree"),
        ("gather", "auto"),
        ("scatter", "direct"),
        ("alltoall", "pairwise"),
        ("alltoallv", "fast"),
    ],
)
def test_every_collective_with_several_ranks_and_nics(collective, algorithm):
    layout = {"topology": "star:hosts=3", "ranks_per_host": 3, "nics_per_host": 2}
    report = sim("600K", calls=2, collective=collective, algorithm=algorithm, **layout)
    assert len(report["jobs"][0]["call_seconds"]) == 2
    assert all(link["bits_per_second"] > 0 for link in report["links"] if "h1" in link["from"])


def test_groups_and_jobs_at_the_papers_rate_and_packet_size():
    fabric = {"topology": "leaf-spine:leaves=6,spines=4,hosts=4", "link_rate": "100Gbit"}
    report = sim("512K", jobs=2, groups=3, payload="1KiB", flush_timeout="2us", **fabric)
    assert [(job["ranks"], job["blocks"]) for job in report["jobs"]] == [(8, 8 * 512)] * 6
    assert math.isclose(share(report), sum(share(job) for job in report["jobs"]))


def test_a_wrong_element_is_found(monkeypatch):
    fill = Buffers.fill

    def spoil(buffers):
        fill(buffers)
        buffers.arrays[0][0][5] += np.float32(1)

    monkeypatch.setattr(Buffers, "fill", spoil)
    run = checked_run("", parse_options(switch=SIMULATED), "64K", 1, 1, {})
    assert simulate(run, run.simulation)["jobs"][0]["wrong"] == 8


def test_the_command_and_a_scenario(tmp_path):
    report = tmp_path / "report.json"
    done = wiresum(f"sim --size 1MiB --payload 1KiB --link-rate 100Gbit --report {report}")
    assert "right on every rank" in done.stdout
    assert 50e9 < json.loads(report.read_text())["goodput_bits_per_second"] < 100e9

    scenario = tmp_path / "two.toml"
    scenario.write_text(
        'size = "1MiB"\n[[run]]\nname = "Zoë"\n'
        '[[run]]\nalgorithm = "ring"\nfault = "kill:spine0@50ms"\n',
        "utf-8",
    )
    only_ascii = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0"}
    wiresum(f"experiment {scenario} --switch simulated --out {tmp_path}", env=only_ascii)
    first, second = json.loads((tmp_path / "results.json").read_text())["runs"]
    assert first["name"] == "Zoë"
    assert first["share_of_first"] == 1 > second["share_of_first"]
    assert {path.name for path in tmp_path.glob("*.png")} >= {"goodput.png", "links-2.png"}


@pytest.mark.parametrize("algorithm", ["network", "ring"])
def test_800_gbit_links_are_filled_as_slower_ones_are(algorithm):
    slow = sim("4MiB", link_rate="100G", delay="800ns", algorithm=algorithm)
    fast = sim("4MiB", link_rate="800G", delay="100ns", algorithm=algorithm)
    assert fast["seconds"] == pytest.approx(slow["seconds"] / 8, rel=0.03)


def test_a_traffic_file_is_sent_as_it_is(tmp_path):
    (tmp_path / "t.csv").write_text(",0,1,2\n0,,90000,0\n1,0,,0\n2,0,45000,")
    flags = {"topology": "star:hosts=3", "collective": "alltoallv", "algorithm": "pairwise"}
    report = sim(None, traffic=str(tmp_path / "t.csv"), **flags)
    sent = {k["from"]: k["bits_per_second"] * report["seconds"] / 32 for k in report["links"]}
    assert [sent["h0"], sent["h2"]] == pytest.approx([90000, 45000], rel=0.03)


def test_a_killed_worker_leaves_the_progress_so_far():
    (job,) = sim("4MiB", fault=["kill:h3@100ms"], status=1)["jobs"]
    assert job["call_seconds"] == []
    assert 0.8 < 8 * job["progress"][-1][1] / (0.1 * 100e6) < 1.2


@pytest.mark.wide
def test_a_sweep_from_its_file_to_its_plots_and_again(tmp_path):
    (scenario := tmp_path / "sweep.toml").write_text(
        'switch = "simulated"\nworkers = "50%"\n[sweep]\nsize = ["256K", "900G"]\nseed = [1, 2]'
    )
    command = f"experiment {scenario} --out {tmp_path}"
    wiresum(command, status=1)
    first = (tmp_path / "results.csv").read_text()
    rows = list(csv.DictReader(first.splitlines()))
    assert [row["result"] for row in rows] == ["right", "right", "failed", "failed"]
    assert 50e6 < float(rows[0]["goodput_bits_per_second"]) < 100e6
    assert "GiB of memory" in rows[3]["error"]
    assert (tmp_path / "sweep.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert "2 of 4 runs are done already" in wiresum(command, status=1).stderr
    assert (tmp_path / "results.csv").read_text() == first


def test_links_that_mininet_fills_have_its_timers():
    assert (
        share(sim("16MiB", **BESIDE_A_FLOW))
        > 0.9
        > share(sim("16MiB", lateness="0s", **BESIDE_A_FLOW))
    )


def test_an_idle_hosts_slow_link_is_not_the_link_rate(tmp_path):
    (file := tmp_path / "idle.toml").write_text(
        'hosts = ["a", "b", "c"]\nswitches = ["s"]\n'
        'links = [["a", "s"], ["b", "s"], { between = ["c", "s"], rate = "1Mbit" }]\n'
    )
    assert parse_options(str(file), workers="a,b", switch=SIMULATED).link_rate == 100_000_000
    assert parse_options(str(file), switch=SIMULATED).link_rate == 1_000_000
