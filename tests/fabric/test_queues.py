"""Queues on a real fabric."""

import pytest

from tests.commands import run_workers


@pytest.mark.parametrize(
    "options", ["--workers h0,h1,h2,h5 --fault loss:all:2%", "--workers h0,h3 --ranks-per-host 2"]
)
def test_persistent_sums_in_the_switches(options):
    stats = run_workers(options, "queued_sums")
    assert all(each["choices"]["allreduce_init"] == "network" for each in stats)
    # Nine sums of 120,000 bytes, in blocks of 8 KiB, which two rails share.
    assert all(each["blocks"] >= 9 * 7 for each in stats)
    if "loss" in options:
        assert sum(each["repairs"] for each in stats) > 0


def test_dropped_requests_give_their_results_back():
    """A leader that kept them would grow by half a MiB for each."""
    assert max(run_workers("--topology star:hosts=2 --link-rate unshaped", "drop_requests")) < 20
