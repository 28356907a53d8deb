"""p4c's committed output is fresh, and agrees with what Python says of the program."""

import json
import re
from pathlib import Path

import pytest

from p4src.compile import TARGETS
from tests.embedded import compiled
from wiresum import wire
from wiresum_controller import program
from wiresum_softswitch import clock
from wiresum_topologies import graph


@pytest.mark.parametrize("name", TARGETS)
def test_the_compiled_program_is_fresh(name):
    stamp, digests = json.loads(TARGETS[name].stamp.read_text()), TARGETS[name].digests()
    assert {key: stamp[key] for key in digests} == digests, f"run `make {name}`"


@pytest.mark.parametrize(
    ("headers", "packet", "beyond"),
    [
        ("v1_t", wire.Block(), ["contributors", "data"]),
        ("v2_t rising_t", wire.BlockV2(), ["flags", "number", "ports", "data"]),
        ("v2_t addressed_t", wire.BlockV2(kind=wire.Kind.RESULT), ["expected", "way", "data"]),
        ("surroundings_t", wire.Surroundings(), []),
        ("placement_t", wire.Placement(), []),
        ("clock_t", wire.Clock(), []),
        ("probe_t", wire.Probe(), []),
        ("beacon_t", wire.Beacon(), []),
    ],
)
def test_scapy_has_the_p4_headers(headers, packet, beyond):
    kinds = {kind["name"]: kind["fields"] for kind in compiled()[0]["header_types"]}
    in_scapy = [
        (
            field.name,
            getattr(field, "size", None)
            or 8 * len(field.addfield(packet, b"", packet.getfieldval(field.name))),
        )
        for field in packet.fields_desc
        if field.name not in beyond
    ]
    assert in_scapy == [(name, width) for each in headers.split() for name, width, _ in kinds[each]]


def test_the_clock_sends_the_frame_of_the_wire_format():
    assert bytes(12) + wire.ETHERTYPE_CLOCK.to_bytes(2) + bytes(wire.Clock()) == clock.FRAME


def test_python_has_the_p4_constants():
    source = "".join(path.read_text() for path in Path("p4src").glob("*.p4"))
    pattern = r"(?:const \S+|#define) (\w+)[ =]+(0x[0-9a-f]+|\d+)\b"
    constants = {name: int(value, 0) for name, value in re.findall(pattern, source)}
    expected = {
        **{name: getattr(wire, name) for name in constants if hasattr(wire, name)},
        **{name: wire.Kind[name[5:]] for name in constants if name.startswith("KIND_")},
        **{name: wire.Flag[name[5:]] for name in constants if name.startswith("FLAG_")},
        **{name: wire.Operation[name[10:]] for name in constants if name.startswith("OPERATION_")},
        "MAGIC": wire.MAGIC,
        "V2_BYTES": len(wire.BlockV2()),
        "MAX_MASKS": wire.MAX_HOSTS // 64,
        "MAX_PORTS": graph.MAX_PORTS,
        "MAX_SLOTS": program.MAX_SLOTS,
        "CLOCK_PORT": program.CLOCK_PORT,
        "CPU_PORT": program.CPU_PORT,
        "ROUTER_MAC": int(graph.ROUTER_MAC.replace(":", ""), 16),
    }
    assert {name: constants[name] for name in expected} == expected
