"""One table: P4Runtime's entries, checked and turned into the values and masks of the runtime."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from grpc import StatusCode
from p4.v1 import p4runtime_pb2 as p4rt

from .layout import Json, Layout

Call = tuple[int, tuple[int, ...]]


class RequestError(Exception):
    """A request that P4Runtime says to refuse, with the code for it."""

    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class Match(NamedTuple):
    values: tuple[int, ...]
    masks: tuple[int, ...]
    priority: int


def update_in(store: dict[Any, Any], kind: int, key: object, value: object) -> None:
    """P4Runtime's insert, modify or delete."""
    if kind == p4rt.Update.INSERT and key in store:
        raise RequestError(StatusCode.ALREADY_EXISTS, "the entry exists")
    if kind != p4rt.Update.INSERT and key not in store:
        raise RequestError(StatusCode.NOT_FOUND, "there is no such entry")
    if kind == p4rt.Update.DELETE:
        del store[key]
    else:
        store[key] = value


def _number(encoded: bytes, width: int, name: str) -> int:
    value = int.from_bytes(encoded)
    if not encoded or value >> width:
        raise RequestError(StatusCode.OUT_OF_RANGE, f"{name} does not fit in {width} bits")
    return value


def _prefix_mask(length: int, width: int) -> int:
    return (1 << width) - (1 << width - length)


class Table:
    def __init__(self, spec: Json, layout: Layout) -> None:
        self.id: int = spec["id"]
        self._spec = spec
        self._widths = [layout.field(field["target"]).width for field in spec["key"]]
        self._initial = self._json_call(spec["default_entry"])
        self.fallback = self._initial
        self._constant = [self._json_entry(entry) for entry in spec.get("entries", [])]
        self._written: dict[Match, tuple[Call, Any]] = {}

    def entries(self) -> list[tuple[tuple[int, ...], tuple[int, ...], int, Call]]:
        written = ((match, call) for match, (call, _) in self._written.items())
        return [(*match, call) for match, call in [*self._constant, *written]]

    def messages(self) -> Iterator[Any]:
        return (message for _, message in self._written.values())

    def write(self, kind: int, entry: Any, info: Any, actions: dict[int, Any]) -> None:
        if entry.is_default_action:
            if kind != p4rt.Update.MODIFY or info.const_default_action_id:
                raise RequestError(StatusCode.INVALID_ARGUMENT, "this default cannot be changed")
            given = entry.HasField("action")
            self.fallback = self._call(entry.action.action, actions) if given else self._initial
            return
        if kind == p4rt.Update.INSERT and len(self._written) >= info.size:
            raise RequestError(StatusCode.RESOURCE_EXHAUSTED, f"{self._spec['name']} is full")
        call = None if kind == p4rt.Update.DELETE else self._call(entry.action.action, actions)
        update_in(self._written, kind, self._match(entry, info), (call, entry))

    def _match(self, entry: Any, info: Any) -> Match:
        given = {match.field_id: match for match in entry.match}
        values, masks, priority = [], [], entry.priority
        for field, spec in zip(info.match_fields, self._spec["key"], strict=True):
            width, match = field.bitwidth, given.pop(field.id, None)
            kind = match and match.WhichOneof("field_match_type")
            if kind is None and spec["match_type"] != "exact":
                value = mask = 0
            elif kind is None or kind.replace("optional", "ternary") != spec["match_type"]:
                wanted = f"{field.name} needs a match of kind {spec['match_type']}"
                raise RequestError(StatusCode.INVALID_ARGUMENT, wanted)
            else:
                part = getattr(match, kind)
                value, mask = _number(part.value, width, field.name), (1 << width) - 1
                if kind == "ternary":
                    mask = _number(part.mask, width, field.name)
                elif kind == "lpm":
                    if not 0 < part.prefix_len <= width:
                        raise RequestError(StatusCode.INVALID_ARGUMENT, "a bad prefix length")
                    mask = _prefix_mask(part.prefix_len, width)
                    priority = priority or part.prefix_len
            # A key that is a slice of a field is matched where it lies in that field.
            in_field = int(spec["mask"], 16) if spec["mask"] else 1
            shift = (in_field & -in_field).bit_length() - 1
            values.append(value << shift)
            masks.append(mask << shift)
        if given:
            raise RequestError(StatusCode.INVALID_ARGUMENT, f"unknown match fields {list(given)}")
        return Match(tuple(values), tuple(masks), priority)

    def _call(self, action: Any, actions: dict[int, Any]) -> Call:
        info = actions.get(action.action_id)
        if info is None or info.preamble.name not in self._spec["actions"]:
            raise RequestError(StatusCode.INVALID_ARGUMENT, "the table has no such action")
        given = {param.param_id: param.value for param in action.params}
        if set(given) != {param.id for param in info.params}:
            raise RequestError(StatusCode.INVALID_ARGUMENT, "the action has other parameters")
        arguments = (_number(given[param.id], param.bitwidth, param.name) for param in info.params)
        position = self._spec["actions"].index(info.preamble.name)
        return self._spec["action_ids"][position], tuple(arguments)

    @staticmethod
    def _json_call(spec: Json) -> Call:
        return spec["action_id"], tuple(int(value, 16) for value in spec["action_data"])

    def _json_entry(self, spec: Json) -> tuple[Match, Call]:
        masks = []
        priority = -spec["priority"]  # in the JSON, the lowest wins
        for part, width in zip(spec["match_key"], self._widths, strict=True):
            length = part.get("prefix_length", width)
            masks.append(int(part["mask"], 16) if "mask" in part else _prefix_mask(length, width))
            if "prefix_length" in part and self._spec["match_type"] == "lpm":
                priority = length
        values = tuple(int(part["key"], 16) for part in spec["match_key"])
        return Match(values, tuple(masks), priority), self._json_call(spec["action_entry"])
