"""A table's key: P4Runtime's field matches to the runtime's values and masks, and back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from wiresum_p4runtime.messages import bytestring, p4rt

from ..compiler.layout import Json, Layout
from ..tables import Match, has_priorities, prefix_mask
from .updates import invalid, number


class _Field(NamedTuple):
    id: int
    name: str
    kind: str  # as FieldMatch names it
    width: int
    shift: int  # a key that is a slice of a field is matched where it lies in that field


def _field(info: Any, spec: Json, layout: Layout) -> _Field:
    kind = info.MatchType.Name(info.match_type).lower()
    if kind.replace("optional", "ternary") != spec["match_type"]:
        raise ValueError(f"they differ on how {info.name} is matched")
    is_slice = spec["mask"] and info.bitwidth < layout.field(spec["target"]).width
    bits = int(spec["mask"], 16) if is_slice else 1
    return _Field(info.id, info.name, kind, info.bitwidth, (bits & -bits).bit_length() - 1)


def _value_and_mask(field: _Field, match: Any) -> tuple[int, int]:
    """`match` is None for a field that is left out, which means that any value matches."""
    if match is None and field.kind != "exact":
        return 0, 0
    if match is None or match.WhichOneof("field_match_type") != field.kind:
        raise invalid(f"{field.name} needs a match of kind {field.kind}")
    part = getattr(match, field.kind)
    value, mask = number(part.value, field.width, field.name), (1 << field.width) - 1
    if field.kind == "ternary":
        mask = number(part.mask, field.width, f"the mask of {field.name}")
    elif field.kind == "lpm":
        if not 0 <= part.prefix_len <= field.width:
            raise invalid(f"a prefix of {field.name} has 1 to {field.width} bits")
        mask = prefix_mask(part.prefix_len, field.width)
    if not mask:
        raise invalid(f"to match any {field.name}, leave the field out")
    if value & ~mask:
        raise invalid(f"{field.name} has bits set beyond its mask or prefix")
    return value, mask


class Key:
    def __init__(self, spec: Json, info: Any, layout: Layout) -> None:
        pairs = zip(info.match_fields, spec["key"], strict=True)
        self._fields = [_field(*pair, layout) for pair in pairs]
        self._has_priorities = has_priorities(spec)

    def match(self, entry: Any) -> Match:
        """What identifies a TableEntry in its table."""
        if self._has_priorities and entry.priority <= 0:
            raise invalid("the table's entries need a priority above 0")
        if not self._has_priorities and entry.priority:
            raise invalid("only a table with a ternary or optional match has priorities")
        match = self.unranked(entry.match)
        return match._replace(priority=entry.priority or match.priority)

    def unranked(self, matches: Sequence[Any]) -> Match:
        """The match of an entry with these fields, but for any priority that it is given."""
        given = {match.field_id: match for match in matches}
        if len(given) < len(matches):
            raise invalid("a field is matched twice")
        values, masks, prefix = [], [], 0
        for field in self._fields:
            value, mask = _value_and_mask(field, given.pop(field.id, None))
            values.append(value << field.shift)
            masks.append(mask << field.shift)
            prefix = mask.bit_count() if field.kind == "lpm" else prefix
        if given:
            raise invalid(f"the table has no match field {min(given)}")
        return Match(tuple(values), tuple(masks), prefix)

    def entry(self, match: Match) -> Any:
        """A TableEntry with this match, in canonical form."""
        entry = p4rt.TableEntry(priority=match.priority if self._has_priorities else 0)
        for field, value, mask in zip(self._fields, match.values, match.masks, strict=True):
            if own_mask := mask >> field.shift & (1 << field.width) - 1:
                part = getattr(entry.match.add(field_id=field.id), field.kind)
                part.value = bytestring(value >> field.shift & own_mask)
                if field.kind == "ternary":
                    part.mask = bytestring(own_mask)
                elif field.kind == "lpm":
                    part.prefix_len = own_mask.bit_count()
        return entry
