"""Other P4 programs than the shipped one: where their files are, and what they must keep."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from wiresum_topologies.units import InputError

from .program import SHIPPED, Program

# After the JSON's stem. The first is ours, and the others are those of p4c's tutorials and tests.
_P4INFO_ENDINGS = ".p4info.txtpb", ".p4.p4info.txtpb", ".p4info.txt", ".p4.p4info.txt", ".p4info"

_MOST_BYTES = 64 << 20
_MOST_NAMED = 12


def p4info_beside(json_file: Path) -> Path:
    """Where we write it."""
    return json_file.with_name(json_file.stem + _P4INFO_ENDINGS[0])


def load_program(json_file: Path) -> Program:
    """Refuses one that the controller could not drive."""
    json_file = json_file.absolute()
    _require_file(json_file)
    beside = (json_file.with_name(json_file.stem + ending) for ending in _P4INFO_ENDINGS)
    if (p4info_file := next(filter(Path.exists, beside), None)) is None:
        raise InputError(
            f"{json_file.name} needs its P4Info beside it; give p4c "
            f"`--p4runtime-files {p4info_beside(json_file).name}`"
        )
    _require_file(p4info_file)
    program = Program(json_file, p4info_file)
    try:
        tables = {t["name"] for pipeline in program.spec["pipelines"] for t in pipeline["tables"]}
    except (ValueError, RecursionError, LookupError, TypeError):
        raise InputError(f"{json_file.name} is not the JSON that p4c-bm2-ss writes") from None
    try:
        lacks = list(_lacks(program))
    except (UnicodeError, text_format.ParseError):
        raise InputError(f"{p4info_file.name} is not P4Info in protobuf's text format") from None
    if lacks:
        more = f"; and {len(lacks) - _MOST_NAMED} more" * (len(lacks) > _MOST_NAMED)
        raise InputError(
            f"the controller cannot drive {json_file.name}, which lacks "
            f"{'; '.join(lacks[:_MOST_NAMED])}{more}. docs/own-idea.md says what it must keep"
        )
    if absent := {table.preamble.name for table in program.p4info.tables} - tables:
        raise InputError(
            f"{p4info_file.name} has a table {min(absent)}, and {json_file.name} has none; "
            "compile both again"
        )
    return program


def _require_file(path: Path) -> None:
    try:
        with path.open("rb"):
            if path.stat().st_size > _MOST_BYTES:
                raise InputError(f"{path.name} is larger than {_MOST_BYTES >> 20} MiB")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _lacks(program: Program) -> Iterator[str]:
    theirs = _interface(program.p4info)
    for name, signature in _interface(SHIPPED.p4info).items():
        if name not in theirs:
            yield name
        elif theirs[name] != signature:
            yield f"{name} with {', '.join(signature)} (it has {', '.join(theirs[name]) or 'none'})"


def _interface(p4info: Any) -> dict[str, list[str]]:
    """All that the controller knows of a program. Ids and the order of parameters may change."""
    actions = {action.preamble.id: action for action in p4info.actions}
    found: dict[str, list[str]] = {}
    for table in p4info.tables:
        name = f"the table {table.preamble.alias}"
        found[name] = sorted(
            f"{key.name}: {key.MatchType.Name(key.match_type).lower()} bit<{key.bitwidth}>"
            for key in table.match_fields
        )
        for action in (actions[ref.id] for ref in table.action_refs if ref.id in actions):
            if action.params:
                found[f"the action {action.preamble.alias} in {name}"] = sorted(
                    f"bit<{each.bitwidth}> {each.name}" for each in action.params
                )
    return found | {f"the counter {counter.preamble.name}": [] for counter in p4info.counters}
