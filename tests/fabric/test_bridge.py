"""What ranks and commands find on a kernel bridge."""

import sys

import pytest

from tests.commands import WIRESUM, wiresum

RATE = "import wiresum; print(wiresum.init()._planner.layout.rate)"


@pytest.mark.wide
def test_ranks_agree_on_the_rate_that_they_measure():
    fabric = "--switch bridge --topology star:hosts=3 --mtu 1500 --link-rate 10Mbit"
    lines = wiresum(f"run {fabric} --", sys.executable, "-c", RATE).stdout.splitlines()
    assert sorted(lines) == [f"[{rank}] 10000000" for rank in range(3)]


@pytest.mark.wide
def test_ctl_says_that_there_is_no_controller():
    run = "run --switch bridge --topology star:hosts=1 --"
    assert "has a kernel bridge" in wiresum(run, WIRESUM, "ctl", "slots", status=1).stderr
