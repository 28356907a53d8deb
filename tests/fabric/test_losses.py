"""A link queues as much with the usual socket buffers, and every frame that is lost is counted."""

import json
import os
import sys

import pytest

from tests.commands import on_both_targets, wiresum

FUNNEL = """
version = 1
hosts = ["h0", "h1"]
switches = ["s"]
links = [{ between = ["h0", "s"], rate = "unshaped" }, { between = ["h1", "s"], rate = "10Mbit" }]
"""


def burst(folder, target, count, sleeper):
    """The datagrams that arrived, and each hop's drops and overruns."""
    (folder / "funnel.toml").write_text(FUNNEL)
    done = wiresum(
        f"run --switch {target} --topology {folder}/funnel.toml --report {folder}/r.json --",
        *(sys.executable, "-m", "tests.fabric.burst", folder, count, 8900, sleeper),
        env={**os.environ, "WIRESUM_SOCKET_BUFFER": "212992"},
    )
    links = json.loads((folder / "r.json").read_text())["links"]
    lost = {(each["from"], each["to"]): (each["drops"], each["overruns"]) for each in links}
    return int(done.stdout.split()[1]), lost


@pytest.mark.wide
@on_both_targets
def test_a_burst_that_fits_the_queue_arrives_whole(target, tmp_path):
    arrived, lost = burst(tmp_path, target, 62, "nobody")
    assert arrived == 62
    assert set(lost.values()) == {(0, 0)}


@pytest.mark.wide
def test_what_finds_a_ring_or_a_queue_full_is_counted(tmp_path):
    arrived, lost = burst(tmp_path, "embedded", 600, "switch")
    assert lost["h0", "s"][1] > 0
    assert arrived + lost["h0", "s"][0] + lost["s", "h1"][0] == 600


@pytest.mark.wide
@on_both_targets
def test_what_finds_a_hosts_socket_full_is_counted(target, tmp_path):
    arrived, lost = burst(tmp_path, target, 30, "host")
    assert arrived + lost["s", "h1"][1] == 30
