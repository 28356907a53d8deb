"""A running program, and the P4Runtime entities that have been written to it."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from grpc import StatusCode
from p4.v1 import p4runtime_pb2 as p4rt

from ._runtime import Pipeline
from .layout import Json, Layout, UnsupportedError
from .tables import RequestError, Table, update_in
from .translate import tables_of

# The kinds of replication entry, and the field that holds each one's id.
_REPLICATION = {"multicast_group_entry": "multicast_group_id", "clone_session_entry": "session_id"}


def _by_id(items: Iterable[Any]) -> dict[int, Any]:
    return {item.preamble.id: item for item in items}


def _select(items: dict[int, Any], wanted: int) -> list[Any]:
    """What a read asks for: zero means everything."""
    if wanted and wanted not in items:
        raise RequestError(StatusCode.NOT_FOUND, f"nothing has the id {wanted}")
    return [items[wanted]] if wanted else list(items.values())


class Switch:
    def __init__(self, program: Json, p4info: Any, library: Path) -> None:
        if p4info.controller_packet_metadata:
            raise UnsupportedError("@controller_header")
        self.pipeline = Pipeline(str(library))
        layout = Layout(program)
        self._tables = {spec["name"]: Table(spec, layout) for spec in tables_of(program)}
        self._counter_ids = {spec["name"]: spec["id"] for spec in program["counter_arrays"]}
        self._table_info = _by_id(p4info.tables)
        self._action_info = _by_id(p4info.actions)
        self._counter_info = _by_id(p4info.counters)
        self._replication: dict[str, dict[int, Any]] = {kind: {} for kind in _REPLICATION}
        self._commit()

    def write(self, updates: Iterable[Any]) -> list[RequestError | None]:
        """Applies what it can, and tells for each update what was wrong with it."""
        errors: list[RequestError | None] = []
        for update in updates:
            try:
                self._write_one(update.type, update.entity)
                errors.append(None)
            except RequestError as error:
                errors.append(error)
        self._commit()
        return errors

    def read(self, entity: Any) -> Iterator[Any]:
        match entity.WhichOneof("entity"):
            case "table_entry":
                wanted = entity.table_entry
                for info in _select(self._table_info, wanted.table_id):
                    for entry in self._tables[info.preamble.name].messages():
                        if not wanted.match or wanted.match == entry.match:
                            yield p4rt.Entity(table_entry=entry)
            case "counter_entry":
                yield from self._read_counters(entity.counter_entry)
            case "packet_replication_engine_entry":
                kind, wanted_id = self._replication_id(entity)
                for entry in _select(self._replication[kind], wanted_id):
                    yield p4rt.Entity(packet_replication_engine_entry={kind: entry})
            case other:
                raise RequestError(StatusCode.UNIMPLEMENTED, f"cannot read a {other}")

    def _read_counters(self, wanted: Any) -> Iterator[Any]:
        for info in _select(self._counter_info, wanted.counter_id):
            counts = self.pipeline.read_counter(self._counter_ids[info.preamble.name])
            for index, (packets, size) in enumerate(counts):
                if not wanted.HasField("index") or wanted.index.index == index:
                    data = {"packet_count": packets, "byte_count": size}
                    cell = {"counter_id": info.preamble.id, "index": {"index": index}, "data": data}
                    yield p4rt.Entity(counter_entry=cell)

    def _write_one(self, kind: int, entity: Any) -> None:
        match entity.WhichOneof("entity"):
            case "table_entry":
                info = self._table_info.get(entity.table_entry.table_id)
                if info is None or info.preamble.name not in self._tables:
                    raise RequestError(StatusCode.NOT_FOUND, "there is no such table")
                table = self._tables[info.preamble.name]
                table.write(kind, entity.table_entry, info, self._action_info)
            case "packet_replication_engine_entry":
                which, entry_id = self._replication_id(entity)
                if entry_id == 0:
                    raise RequestError(StatusCode.INVALID_ARGUMENT, "0 is not a valid id")
                entry = getattr(entity.packet_replication_engine_entry, which)
                update_in(self._replication[which], kind, entry_id, entry)
            case other:
                raise RequestError(StatusCode.UNIMPLEMENTED, f"cannot write a {other}")

    @staticmethod
    def _replication_id(entity: Any) -> tuple[str, int]:
        engine = entity.packet_replication_engine_entry
        kind = engine.WhichOneof("type")
        if kind is None:
            raise RequestError(StatusCode.INVALID_ARGUMENT, "neither a group nor a session")
        return kind, getattr(getattr(engine, kind), _REPLICATION[kind])

    def _commit(self) -> None:
        for table in self._tables.values():
            self.pipeline.set_table(table.id, table.entries(), table.fallback)
        groups, sessions = (
            {
                entry_id: [(replica.egress_port, replica.instance) for replica in entry.replicas]
                for entry_id, entry in entries.items()
            }
            for entries in self._replication.values()
        )
        self.pipeline.set_replication(groups, sessions)
