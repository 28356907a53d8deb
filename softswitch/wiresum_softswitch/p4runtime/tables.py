"""A table's entries, and how P4Runtime writes and reads them."""

from collections.abc import Iterator, Mapping
from typing import Any

from grpc import StatusCode

from wiresum_p4runtime.errors import RequestError
from wiresum_p4runtime.messages import bytestring, p4rt

from ..compiler.layout import Json, Layout
from ..tables import Call, Row, Table
from .keys import Key
from .updates import invalid, number, require_applicable


class ControlledTable(Table):
    """A table that the P4Info describes. Those that p4c makes up itself are not in it."""

    def __init__(self, spec: Json, layout: Layout, info: Any, actions: Mapping[int, Any]) -> None:
        super().__init__(spec, layout)
        self._info = info
        self._name = info.preamble.name
        self._key = Key(spec, info, layout)
        self._initial = self._default
        ids = dict(zip(spec["actions"], spec["action_ids"], strict=True))
        # An action has one id in the P4Info, and another in the JSON.
        self._references = {reference.id: reference for reference in info.action_refs}
        self._json_ids = {each: ids[actions[each].preamble.name] for each in self._references}
        self._infos = {in_json: actions[each] for each, in_json in self._json_ids.items()}
        if any(row.call[0] not in self._infos for row in (self._default, *self._rows.values())):
            raise ValueError(f"the P4Info lacks an action of {self._name}")

    def write(self, kind: int, entry: Any) -> None:
        if kind != p4rt.Update.DELETE:
            self._require_plain(entry)
        if entry.is_default_action:
            self._write_default(kind, entry)
            return
        if not self._info.match_fields:
            raise invalid(f"{self._name} has no key, and so only a default entry")
        if self._info.is_const_table:
            raise RequestError(StatusCode.PERMISSION_DENIED, f"{self._name} is constant")
        match = self._key.match(entry)
        keeps_action = kind != p4rt.Update.INSERT and not entry.HasField("action")
        call = None if kind == p4rt.Update.DELETE or keeps_action else self._call(entry)
        require_applicable(kind, match, self._rows)
        if kind == p4rt.Update.DELETE:
            del self._rows[match]
        elif kind == p4rt.Update.INSERT and len(self._rows) >= self._info.size:
            raise RequestError(StatusCode.RESOURCE_EXHAUSTED, f"{self._name} is full")
        else:
            call = call or self._rows[match].call
            self._rows[match] = Row(call, entry.controller_metadata, entry.metadata)

    def read(self, wanted: Any) -> Iterator[Any]:
        """The entries that agree with each field that `wanted` sets."""
        if wanted.HasField("time_since_last_hit"):
            raise invalid(f"{self._name} has no idle timeout")
        if wanted.is_default_action:
            self._require_no_key(wanted)
            rows = [(p4rt.TableEntry(is_default_action=True), self._default)]
        else:
            key = self._key.unranked(wanted.match)[:2] if wanted.match else None
            rows = [(self._key.entry(m), r) for m, r in self._rows.items() if key in (None, m[:2])]
        for entry, row in rows:
            self._describe(row, entry)
            if (
                wanted.priority in (0, entry.priority)
                and wanted.action.action.action_id in (0, entry.action.action.action_id)
                and wanted.controller_metadata in (0, entry.controller_metadata)
                and wanted.metadata in (b"", entry.metadata)
            ):
                yield entry

    def _write_default(self, kind: int, entry: Any) -> None:
        if kind != p4rt.Update.MODIFY:
            raise invalid("a default entry can only be modified")
        self._require_no_key(entry)
        if self._info.const_default_action_id:
            raise RequestError(StatusCode.PERMISSION_DENIED, f"{self._name}'s default is constant")
        if entry.HasField("action"):
            self._default = Row(self._call(entry), entry.controller_metadata, entry.metadata)
        else:
            self._default = self._initial

    @staticmethod
    def _require_no_key(entry: Any) -> None:
        if entry.match or entry.priority:
            raise invalid("a default entry has no match and no priority")

    def _require_plain(self, entry: Any) -> None:
        extras = ("counter_data", "meter_config", "meter_counter_data", "time_since_last_hit")
        if entry.idle_timeout_ns or any(map(entry.HasField, extras)):
            raise invalid(f"{self._name} has no direct counter, direct meter or idle timeout")

    def _call(self, entry: Any) -> Call:
        given = entry.action.action
        if (reference := self._references.get(given.action_id)) is None:
            raise invalid(f"the entry needs one of the actions of {self._name}")
        action = self._json_ids[given.action_id]
        name, params = self._infos[action].preamble.name, self._infos[action].params
        barred = reference.TABLE_ONLY if entry.is_default_action else reference.DEFAULT_ONLY
        if reference.scope == barred:
            message = f"{name} is {reference.Scope.Name(barred)} in {self._name}"
            raise RequestError(StatusCode.PERMISSION_DENIED, message)
        if sorted(p.param_id for p in given.params) != sorted(p.id for p in params):
            raise invalid(f"{name} needs each of its parameters once, and no other")
        values = {param.param_id: param.value for param in given.params}
        return action, tuple(number(values[p.id], p.bitwidth, p.name) for p in params)

    def _describe(self, row: Row, entry: Any) -> None:
        """Completes an entry that has only its key."""
        entry.table_id = self._info.preamble.id
        entry.controller_metadata, entry.metadata = row.controller_metadata, row.metadata
        action_id, arguments = row.call
        info = self._infos[action_id]
        entry.action.action.action_id = info.preamble.id
        for param, value in zip(info.params, arguments, strict=True):
            entry.action.action.params.add(param_id=param.id, value=bytestring(value))
