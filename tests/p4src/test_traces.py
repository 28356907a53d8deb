"""The P4 program does what the switch table says, and the embedded switch does what BMv2 does."""

import json
import subprocess
import sys
from collections import Counter, defaultdict
from itertools import chain
from pathlib import Path

import pytest

from tests.commands import needs_bmv2
from tests.embedded import EmbeddedSwitch
from tests.p4src import scenarios_v2  # noqa: F401, it adds to SCENARIOS
from tests.p4src.scenarios import PORTS, SCENARIOS, TOPOLOGY
from wiresum_controller.program import CPU_PORT, SHIPPED
from wiresum_softswitch.clock import FRAME as TICK
from wiresum_topologies.graph import ROUTER_MAC

TRACES = Path(__file__).parent / "traces"
ROUTER = bytes.fromhex(ROUTER_MAC.replace(":", ""))


class SimulatedSwitch(EmbeddedSwitch):
    micros = 0

    def wait(self, seconds):
        self.micros += int(seconds * 1e6)

    def send(self, port, frame):
        self.wait(0.001)
        outputs = defaultdict(list)
        for out, sent in self.process(port, frame, self.micros):
            if out < PORTS or out == CPU_PORT:  # a survey goes to ports that are not there
                outputs[out].append(sent)
        return dict(outputs)


def replay(name, folder):
    trace = json.loads((folder / f"{name}.json").read_text())
    switch = SimulatedSwitch(TOPOLOGY, "leaf0", SCENARIOS[name][1])
    for step in trace["steps"]:
        switch.micros = step["micros"]
        ours = switch.send(
            step["port"], TICK if step["in"] == "tick" else bytes.fromhex(step["in"])
        )
        theirs = {int(port): list(map(bytes.fromhex, sent)) for port, sent in step["out"].items()}
        # All that the controller gets ends in an age, which BMv2 took from a real clock.
        for mine, recorded in zip(ours.pop(CPU_PORT, []), theirs.pop(CPU_PORT, []), strict=True):
            assert mine[:-4] == recorded[:-4]
            assert abs(int.from_bytes(mine[-4:]) - int.from_bytes(recorded[-4:])) < 250_000
        assert ours.keys() == theirs.keys()
        # And a frame to a switch tells a backlog, in its source address, by that clock too.
        for mine, recorded in zip(
            chain(*ours.values()), chain(*map(theirs.get, ours)), strict=True
        ):
            assert mine[:9] + mine[12:] == recorded[:9] + recorded[12:]
            slack = 250_000 if mine[:6] == ROUTER and int.from_bytes(mine[9:12]) else 0
            assert abs(int.from_bytes(mine[9:12]) - int.from_bytes(recorded[9:12])) <= slack
    assert switch.counters() == trace["counters"]


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_switch_table(name):
    scenario, entries = SCENARIOS[name]
    scenario(SimulatedSwitch(TOPOLOGY, "leaf0", entries))


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_embedded_switch_repeats_bmv2(name):
    replay(name, TRACES)


def test_the_traces_reach_every_counter():
    total = Counter()
    for name in SCENARIOS:
        total.update(json.loads((TRACES / f"{name}.json").read_text())["counters"])
    assert set(+total) == {counter.preamble.name for counter in SHIPPED.p4info.counters}


@needs_bmv2
def test_fresh_traces_from_bmv2(tmp_path):
    subprocess.run([sys.executable, "-m", "tests.p4src.record", tmp_path], check=True)
    for name in SCENARIOS:
        replay(name, tmp_path)
