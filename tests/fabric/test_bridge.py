"""What ranks and commands find on a kernel bridge."""

import sys

import pytest

from tests.commands import WIRESUM, wiresum

PATH = "import wiresum; its = wiresum.init()._planner.layout; print(its.rate, its.round_trip)"


@pytest.mark.wide
@pytest.mark.parametrize(("fault", "round_trip"), [("", 0), ("--fault delay:all:15ms", 64)])
def test_ranks_agree_on_the_path_that_they_measure(fault, round_trip):
    fabric = f"--switch bridge --topology star:hosts=3 --mtu 1500 --link-rate 10Mbit {fault}"
    lines = wiresum(f"run {fabric} --", sys.executable, "-c", PATH).stdout.splitlines()
    assert sorted(lines) == [f"[{rank}] 10000000 {round_trip}" for rank in range(3)]


@pytest.mark.wide
def test_ctl_says_that_there_is_no_controller():
    run = "run --switch bridge --topology star:hosts=1 --"
    assert "has a kernel bridge" in wiresum(run, WIRESUM, "ctl", "slots", status=1).stderr
