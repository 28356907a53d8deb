"""Writes and reads on both targets. Where BMv2 departs from P4Runtime 1.3, it says so."""

import functools
import json

import pytest

from tests.p4runtime.peers import (
    IDS,
    action,
    embedded_only,
    entry,
    exact,
    group,
    host,
    outcome,
    prefix,
    route,
)
from wiresum_controller.program import SHIPPED
from wiresum_p4runtime.messages import p4rt

INVALID = "INVALID_ARGUMENT"
CHOOSE = action("choose", b"\1")
LINK = action("link", *[b"\1"] * 4)
CONFIGURE = action("configure", *[b"\1"] * 13)


@functools.cache
def varied_config():
    """Ours, but `members` has a ternary and an optional field, and `neighbours` is constant.

    The translated code does not depend on either, so nothing more is compiled.
    """
    config = p4rt.ForwardingPipelineConfig()
    config.CopyFrom(SHIPPED.config)
    program = json.loads(config.p4_device_config)
    specs = {spec["name"]: spec for part in program["pipelines"] for spec in part["tables"]}
    infos = {info.preamble.alias: info for info in config.p4info.tables}
    for name, kinds in {"members": ["TERNARY", "OPTIONAL"], "neighbours": ["TERNARY"]}.items():
        spec = specs[infos[name].preamble.name]
        spec["match_type"] = "ternary"
        for key, field, kind in zip(spec["key"], infos[name].match_fields, kinds, strict=True):
            key["match_type"], field.match_type = "ternary", field.MatchType.Value(kind)
    infos["neighbours"].is_const_table = True
    spec["entries"] = [
        {
            "match_key": [{"match_type": "ternary", "key": key, "mask": mask}],
            "action_entry": {"action_id": spec["action_ids"][0], "action_data": ["0x01"] * 4},
            "priority": place,
        }
        for place, (key, mask) in enumerate([("0x0003", "0x000f"), ("0x0000", "0x0000")], 1)
    ]
    config.p4_device_config = json.dumps(program).encode()
    return config


@pytest.fixture
def peer(connect):
    primary = connect()
    assert primary.bid(1) == "OK 1"
    assert primary.push(varied_config()) == "OK"
    return primary


def ternary(value, mask):
    return {"ternary": {"value": value, "mask": mask}}


def member(*match, priority=1):
    return entry("members", *match, action=CHOOSE, priority=priority)


def default(table, **fields):
    return entry(table, is_default_action=True, **fields)


def twice_matched():
    entity = host(b"\1")
    entity.table_entry.match.add(field_id=1, **exact(b"\2"))
    return entity


def twice_given():
    entity = host(b"\1")
    entity.table_entry.action.action.params.add(param_id=1, value=b"\2")
    return entity


def session(**fields):
    return {"packet_replication_engine_entry": {"clone_session_entry": {"session_id": 1, **fields}}}


def counter(index):
    return {"counter_entry": {"counter_id": IDS["received"], "index": {"index": index}}}


# Each is an update, the specification's answer, and BMv2's where that is another.
REFUSALS = {
    "no update type": ("UNSPECIFIED", host(b"\1"), INVALID),
    "no entity": ("INSERT", {}, INVALID, "UNKNOWN"),
    "no table": ("INSERT", {"table_entry": {}}, INVALID),
    "an unknown table": ("INSERT", {"table_entry": {"table_id": 0x02000001}}, "NOT_FOUND", INVALID),
    "modifying what is absent": ("MODIFY", host(b"\1"), "NOT_FOUND"),
    "deleting what is absent": ("DELETE", host(b"\1"), "NOT_FOUND"),
    "a key too wide": ("INSERT", host(b"\2\0"), "OUT_OF_RANGE", INVALID),
    "an empty key": ("INSERT", host(b""), "OUT_OF_RANGE", "OK"),
    "no exact field": ("INSERT", entry("hosts", action=action("host", *[b"\1"] * 6)), INVALID),
    "a field twice": ("INSERT", twice_matched(), INVALID),
    "an unknown field": ("INSERT", route(None, exact(b"\1")), INVALID),
    "another kind of match": ("INSERT", route(exact(b"\1")), INVALID),
    "a priority for an exact match": ("INSERT", host(b"\1", priority=1), INVALID),
    "a priority for a prefix": ("INSERT", route(prefix(b"\1", 32), priority=1), INVALID),
    "no priority": ("INSERT", member(ternary(b"\1", b"\1"), priority=0), INVALID),
    "a negative priority": (
        "INSERT",
        member(ternary(b"\1", b"\1"), priority=-1),
        INVALID,
        "UNKNOWN",
    ),
    "an empty prefix": ("INSERT", route(prefix(b"\0", 0)), INVALID),
    "a negative prefix": ("INSERT", route(prefix(b"\0", -1)), INVALID),
    "a prefix too long": ("INSERT", route(prefix(b"\1", 33)), INVALID),
    "bits beyond a prefix": ("INSERT", route(prefix(b"\x0a\0\0\1", 24)), INVALID),
    "an empty mask": ("INSERT", member(ternary(b"\0", b"\0")), INVALID),
    "bits beyond a mask": ("INSERT", member(ternary(b"\3", b"\1")), INVALID),
    "no action": ("INSERT", entry("hosts", exact(b"\1")), INVALID),
    "another table's action": ("INSERT", host(b"\1", action=CHOOSE), INVALID),
    "a profile member": ("INSERT", host(b"\1", action={"action_profile_member_id": 1}), INVALID),
    "a default-only action": (
        "INSERT",
        host(b"\1", action=action("NoAction")),
        "PERMISSION_DENIED",
    ),
    "too few parameters": ("INSERT", host(b"\1", action=action("host", b"\1")), INVALID),
    "a parameter twice": ("INSERT", twice_given(), INVALID),
    "an idle timeout": ("INSERT", host(b"\1", idle_timeout_ns=1), INVALID),
    "a direct counter": ("INSERT", host(b"\1", counter_data={}), INVALID),
    "an entry without a key": ("INSERT", entry("settings", action=CONFIGURE), INVALID, "UNKNOWN"),
    "inserting a default": ("INSERT", default("settings", action=CONFIGURE), INVALID),
    "deleting a default": ("DELETE", default("settings"), INVALID),
    "a default with a priority": ("MODIFY", default("settings", priority=1), INVALID),
    "a constant default": ("MODIFY", default("hosts"), "PERMISSION_DENIED"),
    "a constant table": (
        "INSERT",
        entry("neighbours", ternary(b"\1", b"\1"), action=LINK, priority=3),
        "PERMISSION_DENIED",
        "UNKNOWN",
    ),
    "group 0": ("INSERT", group(0), INVALID),
    "a group beyond 16 bits": ("INSERT", group(1 << 16), INVALID, "OUT_OF_RANGE"),
    "a replica twice": ("INSERT", group(1, (1, 1), (1, 1)), INVALID),
    "an instance beyond 16 bits": ("INSERT", group(1, (1, 1 << 16)), INVALID, "OK"),
    "a class of service": ("INSERT", session(class_of_service=1), "UNIMPLEMENTED"),
    "cut clones": ("INSERT", session(packet_length_bytes=64), "UNIMPLEMENTED", "UNKNOWN"),
    "a counter": ("MODIFY", counter(0), "UNIMPLEMENTED", "OK"),
}


def test_what_is_invalid_is_refused_with_its_code(peer, target):
    before = peer.read({"table_entry": {}})
    answers = {name: peer.write(*case[:2]) for name, case in REFUSALS.items()}
    column = -1 if target == "bmv2" else 2
    assert answers == {name: case[column] for name, case in REFUSALS.items()}
    assert target == "bmv2" or peer.read({"table_entry": {}}) == before


def test_a_batch_goes_on_after_an_error(peer):
    ports = b"\1", b"\1", b"\2"
    assert peer.write("INSERT", *map(host, ports)) == "OK ALREADY_EXISTS OK"
    assert len(peer.read(entry("hosts"))) == 2


@pytest.mark.parametrize("atomicity", ["ROLLBACK_ON_ERROR", "DATAPLANE_ATOMIC"])
def test_an_atomic_batch_is_not_half_applied(peer, atomicity):
    assert peer.write("INSERT", host(b"\1"), host(b"\1"), atomicity=atomicity) == "UNIMPLEMENTED"
    assert peer.read(entry("hosts")) == []


def test_a_full_table(peer, target):
    assert peer.write("INSERT", *(host(bytes([port])) for port in range(64))) == "OK"
    full = "UNKNOWN" if target == "bmv2" else "RESOURCE_EXHAUSTED"
    assert peer.write("INSERT", host(b"\1"), host(b"\x40")) == f"ALREADY_EXISTS {full}"


def test_leading_zeros_make_no_other_key_and_are_not_read_back(peer):
    padded = host(b"\0\7", action=action("host", *[b"\0\1"] * 6))
    assert peer.write("INSERT", padded, host(b"\7")) == "OK ALREADY_EXISTS"
    for port in (b"\7", b"\0\7"):
        assert peer.read(entry("hosts", exact(port))) == [host(b"\7")]
    assert peer.write("DELETE", entry("hosts", exact(b"\7"))) == "OK"


def test_what_is_written_is_read_back(peer):
    optional = {"optional": {"value": b"\5"}}
    for written in (
        host(b"\1\0", metadata=b"mine"),
        route(prefix(b"\x0a\0\0\0", 8)),
        member(ternary(b"\1", b"\x80\1"), optional, priority=7),
        member(None, optional, priority=8),
        group(3, (1, 2)),
    ):
        assert peer.write("INSERT", written) == "OK"
        assert peer.read(written) == [written]
    assert peer.write("INSERT", route()) == "OK"
    assert route() in peer.read(entry("routes"))


@embedded_only  # BMv2 filters by table and match alone
def test_reads_are_filtered(peer):
    low, high = (member(ternary(b"\1", b"\1"), priority=priority) for priority in (1, 2))
    marked = host(b"\2", metadata=b"mine")
    assert peer.write("INSERT", low, high, host(b"\1"), marked) == "OK"
    assert peer.read(entry("members", priority=2)) == [high]
    assert peer.read(entry("hosts", metadata=b"mine")) == [marked]
    assert peer.read(entry("hosts", action=action("NoAction"))) == []
    assert peer.read(entry("hosts", exact(b"\3"))) == []


@embedded_only  # BMv2 refuses it
def test_a_modification_without_an_action_keeps_it(peer):
    peer.write("INSERT", host(b"\1"))
    assert peer.write("MODIFY", entry("hosts", exact(b"\1"), metadata=b"new")) == "OK"
    assert peer.read(entry("hosts")) == [host(b"\1", metadata=b"new")]


def test_a_default_is_read_modified_and_reset(peer):
    initial, changed = (default("settings", action=a) for a in (action("NoAction"), CONFIGURE))
    assert peer.read(default("settings")) == [initial]
    assert peer.write("MODIFY", changed) == "OK"
    assert peer.read(default("settings")) == [changed]
    assert peer.read(entry("settings")) == []
    assert peer.write("MODIFY", default("settings")) == "OK"
    assert peer.read(default("settings")) == [initial]


@embedded_only  # BMv2 counts their priorities down from 2**31 - 2
def test_the_programs_own_entries_are_read_with_the_first_ranked_highest(peer):
    assert peer.read(entry("neighbours")) == [
        entry("neighbours", ternary(b"\3", b"\x0f"), action=LINK, priority=2),
        entry("neighbours", action=LINK, priority=1),
    ]


@embedded_only  # BMv2 fails the read as a whole
def test_each_invalid_part_of_a_read_has_its_error(peer):
    parts = counter(0), counter(-1), counter(1 << 20), {}, route(prefix(b"\1", 8))
    assert outcome(peer.read, *parts) == f"OK {INVALID} OUT_OF_RANGE {INVALID} {INVALID}"


@embedded_only  # BMv2 takes a P4Info that disagrees with the program
def test_a_program_that_is_refused_leaves_the_old_one(peer):
    peer.write("INSERT", host(b"\1"))
    info, program = SHIPPED.config.p4info, SHIPPED.config.p4_device_config
    stranger = {"tables": [{"preamble": {"id": 0x02000001, "name": "stranger"}}]}
    short = type(info).FromString(info.SerializeToString())
    del next(each for each in short.actions if each.params).params[-1]
    for config in (
        {"p4info": short, "p4_device_config": program},
        {"p4info": info},
        {"p4info": info, "p4_device_config": b"[]"},
        {"p4info": stranger, "p4_device_config": program},
    ):
        assert peer.push(config) == INVALID
    assert peer.push(action="UNSPECIFIED") == INVALID
    assert peer.push(action="VERIFY") == "OK"
    assert peer.read(entry("hosts")) == [host(b"\1")]
