"""Captures of a running fabric, as `wiresum tree` and Wireshark read them."""

import json
import shutil
import subprocess

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap, wrpcap

from tests.commands import wiresum
from wiresum.wire import Block
from wiresum_lab.model.captures import DISSECTOR

needs_tshark = pytest.mark.skipif(shutil.which("tshark") is None, reason="tshark is not installed")


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captures")
    fabric = f"--switch embedded --topology leaf-spine:leaves=2 --flush-timeout 2s --pcap {folder}"
    wiresum(f"bench allreduce {fabric} --algorithm network -b 64K -e 64K -n 1 -w 0")
    return folder


def crossings_of(folder, block):
    """The rows of `wiresum tree`, without their times."""
    lines = wiresum(f"tree {folder} --block {block}").stdout.splitlines()
    return {" ".join(line.split()[1:]) for line in lines[2:-1]}


def test_the_tree_of_one_block(captures):
    assert crossings_of(captures, 5) == {
        "h0 leaf0 contribution 0",
        "h2 leaf1 contribution 2",
        "h3 leaf1 contribution 3",
        "leaf1 spine1 contribution 2 3",
        "spine1 leaf0 contribution 2 3",
        "leaf0 h1 contribution 0 2 3",
        *(
            f"{hop} result 0 1 2 3"
            for hop in (
                "h1 leaf0",
                "leaf0 h0",
                "leaf0 spine1",
                "spine1 leaf1",
                "leaf1 h2",
                "leaf1 h3",
            )
        ),
    }
    assert (captures / "block-5.png").read_bytes().startswith(b"\x89PNG")
    assert "no packet of block 99" in wiresum(f"tree {captures} --block 99", status=2).stderr
    assert "already holds" in wiresum(f"run --pcap {captures} -- true", status=2).stderr


def fields(capture, condition, *names):
    """What tshark shows of the packets that meet the condition."""
    command = ["tshark", "-n", "-X", f"lua_script:{capture.parent}/wiresum.lua", "-Y", condition]
    command += ["-r", capture, "-T", "fields", *(f"-e{name}" for name in names)]
    return set(subprocess.check_output(command, text=True).splitlines())


@needs_tshark
def test_the_dissector(captures):
    capture = captures / "leaf0-to-h1.pcap"
    names = "wiresum.count", "wiresum.contributor", "wiresum.words", "wiresum.expected.everyone"
    assert fields(capture, "wiresum.sequence == 5", *names, "_ws.col.Info") == {
        "3\t0,2,3\t32\t3\tcontribution, block 5, ranks 0,2,3"
    }
    assert fields(capture, "wiresum.sequence == 1", "wiresum.operation", "wiresum.words") == {
        "1\t2"
    }
    names = "wiresum.placement.address", "wiresum.placement.rate", "wiresum.placement.timeout"
    assert fields(capture, "wiresum.kind == 10", *names) == {"10.255.0.1\t100000000\t2000000"}


@pytest.fixture
def old_captures(tmp_path):
    """As version 1 of the folder and of the wire format had them."""
    links = [["a", "s", 5], ["b", "s", 5]]
    manifest = {"version": 1, "hosts": ["a", "b"], "switches": ["s"], "links": links}
    (tmp_path / "fabric.json").write_text(json.dumps(manifest))
    block = Block(job=7, sequence=3, words=1, count=1, contributors=2, data=bytes(256))
    frame = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / IP() / UDP(sport=9, dport=9)
    for name in "b-to-s", "s-to-a", "a-to-s", "s-to-b":
        wrpcap(f"{tmp_path}/{name}.pcap", [frame / block] * (name in ("b-to-s", "s-to-a")))
    shutil.copy(DISSECTOR, tmp_path)
    return tmp_path


def test_the_tree_of_a_block_of_version_1(old_captures):
    assert crossings_of(old_captures, 3) == {"b s contribution 1", "s a contribution 1"}


@needs_tshark
def test_the_dissector_reads_version_1(old_captures):
    shown = fields(
        old_captures / "b-to-s.pcap", "wiresum.job == 7", "wiresum.words", "_ws.col.Info"
    )
    assert shown == {"1\tcontribution, block 3, ranks 1"}


@needs_tshark
def test_the_dissector_shares_a_port_with_the_protocol_that_owns_it(captures, tmp_path):
    ours = next(bytes(p[UDP].payload) for p in rdpcap(f"{captures}/leaf0-to-h1.pcap") if UDP in p)
    list_identity = b"\x63" + bytes(23)  # An EtherNet/IP request, whose port is 44818.
    headers = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / IP()
    headers /= UDP(sport=44818, dport=44818)
    wrpcap(f"{tmp_path}/mixed.pcap", [headers / ours, headers / list_identity])
    shutil.copy(captures / "wiresum.lua", tmp_path)
    shown = fields(tmp_path / "mixed.pcap", "udp", "frame.number", "_ws.col.Protocol")
    assert shown == {"1\twiresum", "2\tENIP"}
