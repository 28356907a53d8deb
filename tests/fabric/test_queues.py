"""Queues on a real fabric."""

import pytest

from tests.commands import run_workers, wiresum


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


def test_the_game_of_life_equals_a_single_process():
    fabric = "--switch embedded --topology star:hosts=4 --link-rate unshaped"
    done = wiresum(f"run {fabric} -- python examples/life.py --side 24")
    assert "after 1,000 generations, as in a single process" in done.stdout
