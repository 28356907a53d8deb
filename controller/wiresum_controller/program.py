"""The compiled P4 program, and its entities as P4Runtime messages."""

import functools
from collections.abc import Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf import text_format
from p4.config.v1 import p4info_pb2
from p4.v1 import p4runtime_pb2 as p4rt
from p4runtime_sh.context import Context

from wiresum_topologies.graph import Topology

BMV2_JSON = Path(__file__).parent / "compiled" / "wiresum.json"
P4INFO = Path(__file__).parent / "compiled" / "wiresum.p4info.txtpb"

# As in p4src/limits.p4.
MAX_SLOTS = 4096
CLOCK_PORT = 254
CPU_PORT = 255
_FLOOD_GROUP = 1
_BEACON_GROUP = 2
_AGAIN_SESSION = 1


class Entry(NamedTuple):
    """With no `match`, it is the table's default. A prefix is always a whole address."""

    table: str
    match: Mapping[str, int]
    action: str
    parameters: Mapping[str, int]

    @property
    def key(self) -> Hashable:
        return self.table, frozenset(self.match.items())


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


def _replicas(ports: Iterable[int]) -> list[dict[str, int]]:
    return [{"egress_port": port, "instance": 1} for port in ports]


def _replication(ports: int, trunks: Iterable[int]) -> Iterator[Any]:
    groups = {_FLOOD_GROUP: range(ports), _BEACON_GROUP: [*trunks, CPU_PORT]}
    engines: list[dict[str, Any]] = [
        {"multicast_group_entry": {"multicast_group_id": group, "replicas": _replicas(members)}}
        for group, members in groups.items()
    ]
    again = {"session_id": _AGAIN_SESSION, "replicas": _replicas([CLOCK_PORT])}
    for engine in (*engines, {"clone_session_entry": again}):
        entity = p4rt.Entity(packet_replication_engine_entry=engine)
        yield p4rt.Update(type=p4rt.Update.INSERT, entity=entity)


def changes(installed: Iterable[Entry], wanted: Iterable[Entry]) -> Iterator[Any]:
    """The updates from one set of entries to another. What is no longer wanted goes last."""
    stale = {entry.key: entry for entry in installed}
    for entry in wanted:
        before = stale.pop(entry.key, None)
        if before != entry:
            kind = p4rt.Update.INSERT if entry.match and not before else p4rt.Update.MODIFY
            yield p4rt.Update(type=kind, entity=_table_entity(entry))
    for entry in stale.values():
        yield p4rt.Update(type=p4rt.Update.DELETE, entity=_table_entity(entry))


def installation(topology: Topology, switch: str, entries: Iterable[Entry]) -> list[Any]:
    """The updates that take a switch from empty to these entries."""
    groups = _replication(len(topology.ports[switch]), topology.trunks(switch))
    return [*groups, *changes([], entries)]


def entry_of(message: Any) -> Entry:
    """A table entry that was read from a switch."""
    table = _context().get_obj_by_id(message.table_id)
    action = _context().get_obj_by_id(message.action.action.action_id)
    fields = {field.id: field.name for field in table.match_fields}
    parameters = {parameter.id: parameter.name for parameter in action.params}
    return Entry(
        table.preamble.alias,
        {fields[m.field_id]: int.from_bytes(m.exact.value or m.lpm.value) for m in message.match},
        action.preamble.alias,
        {parameters[p.param_id]: int.from_bytes(p.value) for p in message.action.action.params},
    )
