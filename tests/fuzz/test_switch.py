"""No frame harms a switch. This means most under `make sanitize`."""

import json
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from tests.embedded import EmbeddedSwitch
from tests.fuzz.edits import edited_bytes
from tests.p4src.scenarios import SCENARIOS, TOPOLOGY
from wiresum_controller.program import CLOCK_PORT, CPU_PORT
from wiresum_controller.reconciler import BEACON
from wiresum_softswitch.clock import FRAME as TICK
from wiresum_topologies.graph import MAX_PORTS

RECORDED = [
    (CLOCK_PORT, TICK) if step["in"] == "tick" else (step["port"], bytes.fromhex(step["in"]))
    for path in sorted(Path("tests/p4src/traces").glob("*.json"))
    for step in json.loads(path.read_text())["steps"][:12]
]
PORTS = {*range(len(TOPOLOGY.ports["leaf0"])), CPU_PORT}


@st.composite
def arrivals(draw):
    port, frame = RECORDED[draw(st.integers(0, len(RECORDED) - 1))]
    port = draw(st.just(port) | st.sampled_from(sorted(PORTS)))
    return port, draw(st.just(frame) | edited_bytes(st.just(frame))), draw(st.integers(0, 100_000))


@given(st.lists(arrivals(), min_size=10, max_size=40))
def test_frames_leave_by_real_ports_and_a_hello_is_still_answered(frames):
    switch, micros = EmbeddedSwitch(TOPOLOGY, "leaf0", SCENARIOS["hello"][1]), 0
    for port, frame, pause in frames:
        micros += pause
        is_survey = port == CPU_PORT and frame[12:14] == BEACON[12:14] and any(frame[15:19])
        allowed = {*PORTS, *range(MAX_PORTS)} if is_survey else PORTS
        assert {out for out, _ in switch.process(port, frame, micros)} <= allowed
    (hello,) = json.loads(Path("tests/p4src/traces/hello.json").read_text())["steps"]
    ((port, welcome),) = switch.process(hello["port"], bytes.fromhex(hello["in"]), micros)
    assert [welcome.hex()] == hello["out"][str(port)]
