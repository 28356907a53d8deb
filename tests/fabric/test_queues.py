"""Queues on a real fabric."""

import pytest

from tests.commands import run_workers


def assert_in_the_switches(stats):
    assert all(each["choices"]["allreduce_init"] == "network" for each in stats)
    # Nine sums of 120,000 bytes, in blocks of 8 KiB, which two rails share.
    assert all(each["blocks"] >= 9 * 7 for each in stats)


def test_persistent_sums_in_the_switches_under_loss(under_loss):
    stats = under_loss("embedded")["queued_sums", 4]
    assert_in_the_switches(stats)
    assert sum(each["repairs"] for each in stats) > 0


@pytest.mark.wide
def test_persistent_sums_in_the_switches_on_two_rails():
    assert_in_the_switches(run_workers("--workers h0,h3 --ranks-per-host 2", "queued_sums"))


@pytest.mark.wide
def test_dropped_requests_give_their_results_back():
    """A leader that kept them would grow by half a MiB for each."""
    assert max(run_workers("--topology star:hosts=2 --link-rate unshaped", "drop_requests")) < 20
