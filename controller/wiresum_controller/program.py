"""The compiled P4 program, and its entities as P4Runtime messages."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf import text_format
from p4.config.v1 import p4info_pb2
from p4.v1 import p4runtime_pb2 as p4rt
from p4runtime_sh.context import Context

BMV2_JSON = Path(__file__).parent / "compiled" / "wiresum.json"
P4INFO = Path(__file__).parent / "compiled" / "wiresum.p4info.txtpb"

# As in p4src/limits.p4.
MAX_SLOTS = 4096
CLOCK_PORT = 254
CPU_PORT = 255
_FLOOD_GROUP = 1
_AGAIN_SESSION = 1


class Entry(NamedTuple):
    """With no `match`, it is the table's default. A prefix is always a whole address."""

    table: str
    match: Mapping[str, int]
    action: str
    parameters: Mapping[str, int]


@functools.cache
def p4info() -> Any:
    return text_format.Parse(P4INFO.read_text(), p4info_pb2.P4Info(), allow_unknown_field=True)


@functools.cache
def _context() -> Any:
    context = Context()
    context.set_p4info(p4info())
    return context


def _bytes(value: int) -> bytes:
    """P4Runtime's canonical form: no leading zeros."""
    return value.to_bytes(max(1, -(-value.bit_length() // 8)))


def _table_entity(entry: Entry) -> Any:
    table, action = _context().get_table(entry.table), _context().get_action(entry.action)
    message = p4rt.TableEntry(table_id=table.preamble.id, is_default_action=not entry.match)
    for field in table.match_fields:
        match, value = message.match.add(field_id=field.id), _bytes(entry.match[field.name])
        if field.match_type == field.LPM:
            match.lpm.value, match.lpm.prefix_len = value, field.bitwidth
        else:
            match.exact.value = value
    message.action.action.action_id = action.preamble.id
    for parameter in action.params:
        value = _bytes(entry.parameters[parameter.name])
        message.action.action.params.add(param_id=parameter.id, value=value)
    return p4rt.Entity(table_entry=message)


def installation(entries: list[Entry], ports: int) -> Iterator[Any]:
    """The updates that take a switch with this many ports from empty to `entries`."""
    replicas = [{"egress_port": port, "instance": 1} for port in range(ports)]
    flood = {"multicast_group_id": _FLOOD_GROUP, "replicas": replicas}
    again = {"session_id": _AGAIN_SESSION, "replicas": [{"egress_port": CLOCK_PORT, "instance": 1}]}
    for engine in ({"multicast_group_entry": flood}, {"clone_session_entry": again}):
        entity = p4rt.Entity(packet_replication_engine_entry=engine)
        yield p4rt.Update(type=p4rt.Update.INSERT, entity=entity)
    for entry in entries:
        kind = p4rt.Update.INSERT if entry.match else p4rt.Update.MODIFY
        yield p4rt.Update(type=kind, entity=_table_entity(entry))
