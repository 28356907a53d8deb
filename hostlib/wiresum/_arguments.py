"""Checks of a call's arguments. What they refuse has not been sent."""

import numbers
import operator
from collections.abc import Iterable
from typing import Any

from ._buffers import OPS, View
from ._errors import BadTypeError, BadValueError

_LONGEST_TIMEOUT = 1e7  # seconds; the engine's clock must hold it


def one_of(choices: tuple[str, ...], value: object, name: str, where: str = "") -> str:
    if not isinstance(value, str) or value not in choices:
        raise BadValueError(
            f"{name}={value!r} is not available{where}; use one of {', '.join(choices)}"
        )
    return value


def operation(op: object) -> str:
    return "product" if isinstance(op, str) and op == "prod" else one_of(OPS, op, "op")


def integer(value: Any, name: str, valid: range) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise BadTypeError(f"{name}={value!r} must be an integer") from None
    if number not in valid:
        raise BadValueError(f"{name}={number} must be from {valid.start} to {valid.stop - 1}")
    return number


def seconds(timeout: object) -> float:
    if not isinstance(timeout, numbers.Real) or not 0 < float(timeout) <= _LONGEST_TIMEOUT:
        raise BadValueError(f"timeout={timeout!r} must be seconds, above 0 and at most 10^7")
    return float(timeout)


def same_dtype(out: View, x: View) -> None:
    if out.element is not x.element:
        raise BadTypeError(f"out has dtype {out.element.name}, and x has {x.element.name}")


def rows(whole: View, name: str, count: int, length: int) -> None:
    if whole.length != count * length:
        raise BadValueError(
            f"{name} has {whole.length:,} elements, but must have {count * length:,}: "
            f"{length:,} for each of {count} ranks"
        )


def counts(values: object, name: str, ranks: int, room: View) -> tuple[int, ...]:
    if not isinstance(values, Iterable) or len(listed := list(values)) != ranks:
        raise BadValueError(f"{name} must list one count for each of the {ranks} ranks")
    valid = range(room.length + 1)
    checked = tuple(integer(count, f"{name}[{rank}]", valid) for rank, count in enumerate(listed))
    if sum(checked) > room.length:
        raise BadValueError(
            f"{name} add up to {sum(checked):,}, but the buffer has {room.length:,} elements"
        )
    return checked
