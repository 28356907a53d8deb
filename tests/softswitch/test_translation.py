"""The translator on programs other than ours: ours with other statements put in."""

import copy
import operator
import random

import pytest

from tests.embedded import compiled
from wiresum_softswitch._runtime import Pipeline
from wiresum_softswitch.compiler.cache import CompileError
from wiresum_softswitch.compiler.layout import UnsupportedError
from wiresum_softswitch.compiler.native import library_for
from wiresum_softswitch.compiler.translate import translate

# Widths that straddle bytes and limbs. Together they fill whole bytes.
WIDTHS = [3, 13, 63, 64, 65, 128, 200]
BINARY = {
    "+": operator.add,
    "-": operator.sub,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<": operator.lt,
    ">=": operator.ge,
    "==": operator.eq,
    "<<": operator.lshift,
    ">>": operator.rshift,
}


def field(header, name):
    return {"type": "field", "value": [header, name]}


def apply(op, left, right):
    return {"type": "expression", "value": {"op": op, "left": left, "right": right}}


def calculator():
    """Parses `a`, `b` and a shift, and emits a header of results for each operator."""
    program = copy.deepcopy(compiled()[0])
    standard = next(h for h in program["headers"] if h["name"] == "standard_metadata")
    program["header_types"] += [
        {"name": "numbers", "id": 100, "fields": [[f"w{w}", w, False] for w in WIDTHS]},
        {"name": "shift", "id": 101, "fields": [["by", 8, False]]},
    ]
    kinds = {"a": "numbers", "b": "numbers", "shift": "shift", **dict.fromkeys(BINARY, "numbers")}
    program["headers"] = [standard] + [
        {"name": name, "id": 100 + i, "header_type": kind, "metadata": False}
        for i, (name, kind) in enumerate(kinds.items())
    ]
    steps = [{"op": "add_header", "parameters": [{"type": "header", "value": op}]} for op in BINARY]
    for op in BINARY:
        for name in (f"w{w}" for w in WIDTHS):
            right = field("shift", "by") if op in ("<<", ">>") else field("b", name)
            value = apply(op, field("a", name), right)
            steps.append({"op": "assign", "parameters": [field(op, name), value]})
    extracts = [
        {"op": "extract", "parameters": [{"type": "regular", "value": name}]}
        for name in ("a", "b", "shift")
    ]
    state = {"name": "start", "id": 0, "transition_key": []}
    state["parser_ops"] = extracts + [{"op": "primitive", "parameters": [step]} for step in steps]
    state["transitions"] = [{"type": "default", "next_state": None}]
    program["parsers"][0]["parse_states"] = [state]
    program["deparsers"][0]["order"] = list(BINARY)
    for pipeline in program["pipelines"]:
        pipeline.update(init_table=None, tables=[], conditionals=[])
    emptied = ["header_stacks", "field_lists", "calculations", "checksums", "actions"]
    return program | {key: [] for key in emptied}


def packed(values):
    bits = "".join(f"{value % (1 << w):0{w}b}" for value, w in zip(values, WIDTHS, strict=True))
    return int(bits, 2).to_bytes(len(bits) // 8)


def test_arithmetic_equals_pythons_at_every_width():
    pipeline = Pipeline(str(library_for(calculator())))
    generator = random.Random(0)
    for _ in range(500):
        a, b = (
            [generator.choice([0, 1, 2**w - 1, generator.getrandbits(w)]) for w in WIDTHS]
            for _ in range(2)
        )
        by = generator.choice([0, 1, 63, 64, 65, 128, 255, generator.randrange(200)])
        expected = b"".join(
            packed(map(function, a, [by] * len(a) if op in ("<<", ">>") else b))
            for op, function in BINARY.items()
        )
        frame = packed(a) + packed(b) + bytes([by]) + b"payload"
        assert pipeline.process(1, frame, 0) == [(0, expected + b"payload")]


def with_statement(op, *parameters):
    return lambda program: program["actions"][0]["primitives"].append(
        {"op": op, "parameters": list(parameters)}
    )


def keyed_on(*target):
    def change(program):
        table = next(table for table in program["pipelines"][1]["tables"] if table["key"])
        table["key"][0]["target"] = list(target)

    return change


TTL = field("ipv4", "ttl")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda program: program["meter_arrays"].append({}), "meters"),
        (lambda program: program["calculations"][0].update(algo="xor16"), "'xor16'"),
        (lambda program: program["pipelines"][0]["action_profiles"].append({}), "action profiles"),
        (with_statement("resubmit"), "the primitive 'resubmit'"),
        (with_statement("assign", TTL, apply("usat_cast", TTL, TTL)), "the operator 'usat_cast'"),
        *(
            (with_statement("assign", TTL, field("standard_metadata", name)), rf"\.{name};")
            for name in ("enq_timestamp", "enq_qdepth", "deq_timedelta", "deq_qdepth")
        ),
        (with_statement("assign", field("standard_metadata", "priority"), TTL), r"\.priority;"),
        (keyed_on("standard_metadata", "deq_qdepth"), "standard_metadata.deq_qdepth"),
    ],
)
def test_what_is_lacking_is_refused_by_name(change, words):
    program = copy.deepcopy(compiled()[0])
    change(program)
    with pytest.raises(UnsupportedError, match=words):
        translate(program)


def test_a_missing_compiler_is_named(monkeypatch, tmp_path):
    program = calculator()
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(CompileError, match="no-such-compiler"):
        library_for(program)
