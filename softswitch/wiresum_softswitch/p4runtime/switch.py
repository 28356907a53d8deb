"""A running program, and the P4Runtime entities that have been written to it."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from grpc import StatusCode

from wiresum_p4runtime.errors import RequestError
from wiresum_p4runtime.messages import p4rt

from .._runtime import Pipeline
from ..compiler.layout import Json, Layout, UnsupportedError
from ..compiler.translate import tables_of
from ..tables import Table
from .replication import Replication
from .tables import ControlledTable
from .updates import invalid, select

Errors = list[RequestError | None]  # for each part of a batch, what was wrong with it


def _attempt_each(parts: Iterable[Any], attempt: Callable[[Any], None]) -> Errors:
    errors: Errors = []
    for part in parts:
        try:
            attempt(part)
            errors.append(None)
        except RequestError as error:
            errors.append(error)
    return errors


def _cannot(verb: str, kind: str | None) -> RequestError:
    if kind is None:
        return invalid("the entity is empty")
    return RequestError(StatusCode.UNIMPLEMENTED, f"the embedded switch cannot {verb} a {kind}")


def _actions(program: Json, p4info: Any) -> dict[int, Any]:
    """The P4Info's actions by id. Native code would read past arguments that are too few."""
    stated = {info.preamble.name: [p.bitwidth for p in info.params] for info in p4info.actions}
    for spec in (spec for spec in program["actions"] if spec["name"] in stated):
        if stated[spec["name"]] != [parameter["bitwidth"] for parameter in spec["runtime_data"]]:
            raise ValueError(f"they differ on the parameters of {spec['name']}")
    return {info.preamble.id: info for info in p4info.actions}


class Switch:
    def __init__(self, program: Json, p4info: Any, library: Path) -> None:
        if p4info.controller_packet_metadata:
            raise UnsupportedError("@controller_header")
        self.pipeline = Pipeline(str(library))
        layout = Layout(program)
        specs = {spec["name"]: spec for part in program["pipelines"] for spec in part["tables"]}
        actions = _actions(program, p4info)
        self._controlled = {
            info.preamble.id: ControlledTable(specs[info.preamble.name], layout, info, actions)
            for info in p4info.tables
        }
        controlled = {table.id: table for table in self._controlled.values()}
        self._tables = [controlled.get(s["id"]) or Table(s, layout) for s in tables_of(program)]
        counters = {spec["name"]: spec["id"] for spec in program["counter_arrays"]}
        named = (info.preamble for info in p4info.counters)
        self._counters = {each.id: (each.id, counters[each.name]) for each in named}
        self._replication = Replication()
        self._commit()

    def write(self, updates: Iterable[Any]) -> Errors:
        """Applies those that it can."""
        errors = _attempt_each(updates, self._write_one)
        self._commit()
        return errors

    def read(self, entities: Iterable[Any]) -> tuple[list[Any], Errors]:
        """What the valid ones among these filters select."""
        found: list[Any] = []
        errors = _attempt_each(entities, lambda entity: found.extend(self._read_one(entity)))
        return found, errors

    def _read_one(self, entity: Any) -> list[Any]:
        found: Iterable[Any]
        match kind := entity.WhichOneof("entity"):
            case "table_entry":
                found = self._read_tables(entity.table_entry)
            case "counter_entry":
                found = self._read_counters(entity.counter_entry)
            case "packet_replication_engine_entry":
                found = self._replication.read(entity.packet_replication_engine_entry)
            case _:
                raise _cannot("read", kind)
        return [p4rt.Entity(**{kind: each}) for each in found]

    def _read_tables(self, wanted: Any) -> Iterator[Any]:
        if wanted.match and not wanted.table_id:
            raise invalid("a match needs a table id")
        for table in select(self._controlled, wanted.table_id, "table"):
            yield from table.read(wanted)

    def _read_counters(self, wanted: Any) -> Iterator[Any]:
        for counter_id, in_program in select(self._counters, wanted.counter_id, "counter"):
            cells = list(enumerate(self.pipeline.read_counter(in_program)))
            if wanted.HasField("index"):
                if wanted.index.index < 0:
                    raise invalid("an index cannot be negative")
                if wanted.index.index >= len(cells):
                    raise RequestError(StatusCode.OUT_OF_RANGE, f"there are {len(cells)} cells")
                cells = [cells[wanted.index.index]]
            for index, (packets, size) in cells:
                data = {"packet_count": packets, "byte_count": size}
                yield p4rt.CounterEntry(counter_id=counter_id, index={"index": index}, data=data)

    def _write_one(self, update: Any) -> None:
        if update.type not in (update.INSERT, update.MODIFY, update.DELETE):
            raise invalid("an update is an INSERT, a MODIFY or a DELETE")
        entity = update.entity
        match kind := entity.WhichOneof("entity"):
            case "table_entry":
                if not entity.table_entry.table_id:
                    raise invalid("the entry has no table id")
                (table,) = select(self._controlled, entity.table_entry.table_id, "table")
                table.write(update.type, entity.table_entry)
            case "packet_replication_engine_entry":
                self._replication.write(update.type, entity.packet_replication_engine_entry)
            case _:
                raise _cannot("write", kind)

    def _commit(self) -> None:
        for table in self._tables:
            table.commit(self.pipeline)
        self.pipeline.set_replication(*self._replication.groups_and_sessions())
