"""Flags that several commands have."""

import functools
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import CallbackParam, Option

from wiresum_topologies.units import InputError, within

from .. import files
from ..model.options import SIMULATED, parse_options

Command = Callable[..., int]


def require_writable(flag: CallbackParam, path: Path | None) -> Path | None:
    with within(flag.opts[0]):
        files.require_writable(path)
    return path


Report = Annotated[
    Path | None,
    Option(metavar="FILE.json", help="Write the results here too.", callback=require_writable),
]


def flags_of(function: Callable[..., object]) -> list[inspect.Parameter]:
    """Its parameters after the fabric's options."""
    return list(inspect.signature(function).parameters.values())[1:]


def takes_fabric_options(
    command: Command, more: Iterable[inspect.Parameter] = (), **fixed: Any
) -> Command:
    """Replaces a command's first parameter with the flags that it is parsed from, but `fixed` ones.

    The command's `**` parameter stands for the flags in `more`.
    """
    flags = {n: p for n, p in inspect.signature(parse_options).parameters.items() if n not in fixed}
    own = [p for p in (*flags_of(command), *more) if p.kind != p.VAR_KEYWORD]

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> int:
        if arguments.get("switch") == SIMULATED:
            raise InputError("--switch: only `wiresum sim` and scenarios can be simulated")
        return command(parse_options(**{n: arguments.pop(n) for n in flags}, **fixed), **arguments)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *flags.values())]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags
