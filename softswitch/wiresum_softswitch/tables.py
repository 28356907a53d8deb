"""A table as the runtime takes it, with the entries that the program itself gives it."""

from collections.abc import Iterator
from typing import NamedTuple

from ._runtime import Pipeline
from .compiler.layout import Json, Layout

Call = tuple[int, tuple[int, ...]]  # an action's id in the JSON, and its arguments


class Match(NamedTuple):
    values: tuple[int, ...]
    masks: tuple[int, ...]
    priority: int  # the highest wins; in a table of prefixes, it is the prefix's length


class Row(NamedTuple):
    call: Call
    controller_metadata: int = 0  # these two mean something only to the client that wrote them
    metadata: bytes = b""


def prefix_mask(length: int, width: int) -> int:
    return (1 << width) - (1 << width - length)


def has_priorities(spec: Json) -> bool:
    return any(field["match_type"] == "ternary" for field in spec["key"])


def _programmed_matches(spec: Json, layout: Layout) -> Iterator[tuple[Match, Json]]:
    """The entries that the program itself gives a table, each with its action."""
    # In the JSON the lowest priority wins. P4Runtime counts from 1 for the entry that comes last.
    entries = sorted(spec.get("entries", []), key=lambda entry: entry["priority"])
    for rank, entry in enumerate(entries):
        masks, prefix = [], 0
        for part, field in zip(entry["match_key"], spec["key"], strict=True):
            width = layout.field(field["target"]).width
            length = part.get("prefix_length", width)
            masks.append(int(part["mask"], 16) if "mask" in part else prefix_mask(length, width))
            prefix = part.get("prefix_length", prefix)
        keys = (int(part["key"], 16) for part in entry["match_key"])
        values = tuple(key & mask for key, mask in zip(keys, masks, strict=True))
        priority = len(entries) - rank if has_priorities(spec) else prefix
        yield Match(values, tuple(masks), priority), entry["action_entry"]


def _programmed_row(spec: Json) -> Row:
    return Row((spec["action_id"], tuple(int(value, 16) for value in spec["action_data"])))


class Table:
    """What the runtime is given. It starts with the program's own entries and default."""

    def __init__(self, spec: Json, layout: Layout) -> None:
        self.id: int = spec["id"]
        self._default = _programmed_row(spec["default_entry"])
        self._rows: dict[Match, Row] = {}
        for match, action in _programmed_matches(spec, layout):
            self._rows.setdefault(match, _programmed_row(action))

    def commit(self, pipeline: Pipeline) -> None:
        entries = [(*match, row.call) for match, row in self._rows.items()]
        pipeline.set_table(self.id, entries, self._default.call)
