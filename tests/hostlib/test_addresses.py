"""Ranks on several machines reach each other, whatever each calls the master."""

import json
import subprocess
import sys

import pytest

from tests.hostlib.machines import JOBS
from wiresum._bootstrap.addresses import Addresses

UNSHARE = ["unshare", "--map-root-user", "--net", "--mount", "--uts", "--pid", "--kill-child"]


@pytest.fixture(scope="module")
def results():
    if subprocess.run([*UNSHARE, "true"], check=False).returncode:
        pytest.skip("user namespaces are forbidden here")
    command = [*UNSHARE, sys.executable, "-m", "tests.hostlib.machines"]
    return json.loads(subprocess.check_output(command, timeout=200))


@pytest.mark.xdist_group("machines")
class TestOnMachines:
    @pytest.mark.parametrize("job", [job for job in JOBS if job != "named dead end"])
    def test_the_ranks_meet_and_sum(self, results, job):
        size = len(JOBS[job])
        assert [result[0] for result in results[job]] == [[2**size - 1] * 2] * size, results[job]

    def test_over_ipv6_the_switches_are_refused_by_name(self, results):
        assert all("switches sum only in IPv4" in reason for _, reason in results["ipv6"])

    def test_an_address_that_leads_nowhere_is_named(self, results):
        assert "rank 0 during wiresum.init (called at 10.9.0.1:" in results["named dead end"][1]


def test_after_a_dead_end_the_network_that_worked_is_tried_first():
    own = Addresses("127.0.0.1")
    offered = ["198.51.100.7", "127.0.0.1", "2001:db8::7", "203.0.113.7"]
    assert own.ways_to(offered) == ["198.51.100.7", "2001:db8::7", "203.0.113.7"]
    own.note_detour("203.0.113.6")
    assert own.ways_to(offered)[0] == "203.0.113.7"
