"""The keys of a scenario, and what each takes.

They are read from the functions that parse the flags, so a new flag is a key too.
"""

import inspect
import typing
from pathlib import Path
from typing import Any, NamedTuple

from wiresum_topologies.units import InputError, require_known_key, within

from .calls import parse_call
from .options import parse_options
from .simulation import parse_settings


class Key(NamedTuple):
    kind: type  # int, float, bool, str, Path, or list for a list of strings
    default: object  # None if it follows from other keys


def _keys_of(function: Any, skip: int = 0) -> dict[str, Key]:
    hints, keys = typing.get_type_hints(function), {}
    for name, parameter in list(inspect.signature(function).parameters.items())[skip:]:
        kind, members = hints[name], typing.get_args(hints[name])
        kind = members[0] if type(None) in members else kind
        keys[name] = Key(typing.get_origin(kind) or kind, parameter.default)
    return keys


FABRIC = _keys_of(parse_options)
SIMULATION = _keys_of(parse_settings, skip=1)
KEYS = {
    **_keys_of(parse_call, skip=1),
    "size": Key(str, None),
    "calls": Key(int, 3),
    "jobs": Key(int, 1),
    **FABRIC,
    "workers": Key(list, None),  # the flag has commas instead
    **SIMULATION,
}


# What other tools call some keys. By their spelling they are nearer to the wrong key, or to none.
_OTHER_WORDS = {
    "link_rate": ("bandwidth", "bw", "speed"),
    "calls": ("iterations", "iters", "repeats", "repetitions", "rounds"),
    "jobs": ("tenants",),
    "workers": ("hosts", "nodes", "ranks"),
    "fault": ("loss", "failure", "failures"),
    "size": ("bytes", "message_size"),
    "program": ("p4", "p4_src"),
    "delay": ("latency",),
    "buffer": ("queue",),
}


def require_scenario_keys(table: dict[str, Any], *further: str) -> None:
    for key in table:
        meant = (ours for ours, words in _OTHER_WORDS.items() if key.lower() in words)
        require_known_key([*further, *KEYS], key, next(meant, None))


def with_underscores(table: dict[str, Any]) -> dict[str, Any]:
    """A key may be spelled as its flag is."""
    plain = {key.replace("-", "_"): value for key, value in table.items()}
    if len(plain) < len(table):
        raise InputError("a key is there twice, once with - and once with _")
    return plain


def checked_value(key: str, value: Any) -> Any:
    """As its flag would give it, but that a path stays text."""
    kind = KEYS[key].kind
    with within(key):
        if kind is list:
            items = [value] * bool(value) if isinstance(value, str) else value
            if not isinstance(items, list) or not all(type(item) is str for item in items):
                raise InputError("must be a list of strings")
            return items
        if isinstance(value, list):
            raise InputError("must be one value; to try several, put the key under [sweep]")
        if kind in (str, Path) and not isinstance(value, dict):
            return str(value).strip()
        is_number = type(value) is int or isinstance(value, float)
        if (kind is int and is_number and value % 1 == 0) or (kind is float and is_number):
            return kind(value)
        if kind is bool and isinstance(value, bool):
            return value
        wanted = {int: "a whole number", float: "a number", bool: "true or false"}
        advice = "; leave out the quotes" * (isinstance(value, str) and value.isdecimal())
        raise InputError(f"must be {wanted.get(kind, 'a string')}, not {value!r}{advice}")


def as_text(value: object) -> str:
    return ", ".join(value) if isinstance(value, list) else str(value)
