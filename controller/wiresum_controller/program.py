"""The compiled P4 program, and its entities as P4Runtime messages."""

import codecs
import functools
import hashlib
import json
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any, NamedTuple

from google.protobuf import text_format

from wiresum_p4runtime.messages import REPLICATION, bytestring, p4config, p4rt
from wiresum_topologies.graph import MAX_PORTS, Topology

_PACKAGE = files("wiresum_controller")

# As in p4src/limits.p4.
MAX_SLOTS = 4096
CLOCK_PORT = 254
CPU_PORT = 255
_FLOOD_GROUP = 1
_BEACON_GROUP = 2
_SURVEY_GROUP = 3
_AGAIN_SESSION = 1
_CPU_SESSION = 2

Replicas = dict[int, list[int]]  # the ports that get a copy, by the id of a group or a session


class Entry(NamedTuple):
    """With no `match`, it is the table's default. A prefix is always a whole address."""

    table: str
    match: Mapping[str, int]
    action: str
    parameters: Mapping[str, int]

    @property
    def key(self) -> Hashable:
        return self.table, frozenset(self.match.items())


@dataclass(frozen=True)
class Program:
    """p4c's output: the JSON for BMv2, and the P4Info. Each is read when it is first needed."""

    json_file: Traversable
    p4info_file: Traversable

    @functools.cached_property
    def p4info(self) -> Any:
        text = self.p4info_file.read_text("utf-8-sig")
        return text_format.Parse(text, p4config.P4Info(), allow_unknown_field=True)

    @functools.cached_property
    def spec(self) -> Any:
        return json.loads(self.json_file.read_bytes())

    @functools.cached_property
    def config(self) -> Any:
        """Its cookie is a digest of the program, by which a switch that runs it can be told."""
        program = self.json_file.read_bytes().removeprefix(codecs.BOM_UTF8)
        cookie = {"cookie": int.from_bytes(hashlib.sha256(program).digest()[:8])}
        return p4rt.ForwardingPipelineConfig(
            p4info=self.p4info, p4_device_config=program, cookie=cookie
        )

    @functools.cached_property
    def described(self) -> dict[int | str, Any]:
        """What the P4Info says of each table and action, by its id and by its short name."""
        items = [*self.p4info.tables, *self.p4info.actions]
        return {key: item for item in items for key in (item.preamble.id, item.preamble.alias)}

    @functools.cached_property
    def driven_tables(self) -> list[Any]:
        """Those that the controller fills. It leaves a variant's other tables alone."""
        return [self.described[table.preamble.alias] for table in SHIPPED.p4info.tables]


SHIPPED = Program(_PACKAGE / "wiresum.json", _PACKAGE / "wiresum.p4info.txtpb")


def counter_row(switch: str, cells: Mapping[str, Iterable[int]]) -> dict[str, Any]:
    """A switch's line in `wiresum ctl counters` and in reports, from each counter's cells."""
    totals = {name: sum(packets) for name, packets in cells.items()}
    traffic = {"packets_in": totals.pop("received"), "packets_out": totals.pop("sent")}
    return {"switch": switch, **traffic, **totals}


def _table_entity(entry: Entry, program: Program) -> Any:
    table, action = program.described[entry.table], program.described[entry.action]
    message = p4rt.TableEntry(table_id=table.preamble.id, is_default_action=not entry.match)
    for field in table.match_fields:
        match, value = message.match.add(field_id=field.id), bytestring(entry.match[field.name])
        if field.match_type == field.LPM:
            match.lpm.value, match.lpm.prefix_len = value, field.bitwidth
        else:
            match.exact.value = value
    message.action.action.action_id = action.preamble.id
    for parameter in action.params:
        value = bytestring(entry.parameters[parameter.name])
        message.action.action.params.add(param_id=parameter.id, value=value)
    return p4rt.Entity(table_entry=message)


def replication(topology: Topology, switch: str) -> tuple[Replicas, Replicas]:
    """A switch's multicast groups, and its clone sessions."""
    flood, beacon = [*topology.neighbours[switch]], [*topology.trunks(switch), CPU_PORT]
    groups = {_FLOOD_GROUP: flood, _BEACON_GROUP: beacon, _SURVEY_GROUP: [*range(MAX_PORTS)]}
    return groups, {_AGAIN_SESSION: [CLOCK_PORT], _CPU_SESSION: [CPU_PORT]}


def _replication_entities(topology: Topology, switch: str) -> Iterator[Any]:
    for (kind, key), own in zip(REPLICATION.items(), replication(topology, switch), strict=True):
        for number, ports in own.items():
            entry = {key: number, "replicas": [{"egress_port": p, "instance": 1} for p in ports]}
            yield p4rt.Entity(packet_replication_engine_entry={kind: entry})


def _replication_key(entity: Any) -> tuple[int, int]:
    engine = entity.packet_replication_engine_entry
    return engine.multicast_group_entry.multicast_group_id, engine.clone_session_entry.session_id


def changes(
    installed: Iterable[Entry], wanted: Iterable[Entry], program: Program = SHIPPED
) -> Iterator[Any]:
    """The updates from one set of entries to another. What is no longer wanted goes last."""
    stale = {entry.key: entry for entry in installed}
    for entry in wanted:
        before = stale.pop(entry.key, None)
        if before != entry:
            kind = p4rt.Update.INSERT if entry.match and not before else p4rt.Update.MODIFY
            yield p4rt.Update(type=kind, entity=_table_entity(entry, program))
    for entry in stale.values():
        yield p4rt.Update(type=p4rt.Update.DELETE, entity=_table_entity(entry, program))


def installation(
    topology: Topology,
    switch: str,
    entries: Iterable[Entry],
    held: Collection[Any] = (),
    program: Program = SHIPPED,
) -> list[Any]:
    """The updates that give these entries to a switch that holds the entities in `held`."""
    present = {_replication_key(entity) for entity in held}
    updates = []
    for entity in _replication_entities(topology, switch):
        kind = p4rt.Update.MODIFY if _replication_key(entity) in present else p4rt.Update.INSERT
        updates.append(p4rt.Update(type=kind, entity=entity))
    for message in _driven_among(held, program):
        if not _is_whole(message, program):
            updates.append(p4rt.Update(type=p4rt.Update.DELETE, entity={"table_entry": message}))
    return [*updates, *changes(entries_among(held, program), entries, program)]


def purges(updates: Iterable[Any]) -> Iterator[list[Any]]:
    """The batches to write before these updates, so that the groups that they insert start empty.

    BMv2 keeps the members of groups and sessions when it gets a new program, though it reads as
    having none. Every copy would then be made twice, and a probe would double with each pass.
    Deleting a group clears it, and only one that has been inserted can be deleted.
    """
    inserted = (update.entity for update in updates if update.type == p4rt.Update.INSERT)
    if groups := [entity for entity in inserted if not entity.HasField("table_entry")]:
        for kind in (p4rt.Update.INSERT, p4rt.Update.DELETE):
            yield [p4rt.Update(type=kind, entity=entity) for entity in groups]


def entries_among(entities: Iterable[Any], program: Program = SHIPPED) -> list[Entry]:
    """The table entries that a switch was read for, but for those that no `Entry` can express."""
    messages = _driven_among(entities, program)
    return [entry_of(message, program) for message in messages if _is_whole(message, program)]


def _driven_among(entities: Iterable[Any], program: Program) -> Iterator[Any]:
    driven = {table.preamble.id for table in program.driven_tables}
    return (entity.table_entry for entity in entities if entity.table_entry.table_id in driven)


def _is_whole(message: Any, program: Program) -> bool:
    """Whether it matches on every bit of its key. Only another client writes a shorter prefix."""
    prefixes = {match.field_id: match.lpm.prefix_len for match in message.match}
    fields = program.described[message.table_id].match_fields
    return all(prefixes.get(f.id) == f.bitwidth for f in fields if f.match_type == f.LPM)


def entry_of(message: Any, program: Program = SHIPPED) -> Entry:
    """A table entry that was read from a switch."""
    table = program.described[message.table_id]
    action = program.described[message.action.action.action_id]
    fields = {field.id: field.name for field in table.match_fields}
    parameters = {parameter.id: parameter.name for parameter in action.params}
    return Entry(
        table.preamble.alias,
        {fields[m.field_id]: int.from_bytes(m.exact.value or m.lpm.value) for m in message.match},
        action.preamble.alias,
        {parameters[p.param_id]: int.from_bytes(p.value) for p in message.action.action.params},
    )
