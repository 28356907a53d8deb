"""Flags that several commands have."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import CallbackParam, Option

from wiresum_topologies.units import InputError, parse_size, require_between, within

from ..model.options import SIMULATED, parse_options

Command = Callable[..., int]


def require_writable(flag: CallbackParam, path: Path | None) -> Path | None:
    """Before the run, so that no measurement is lost to a typing mistake."""
    with within(flag.opts[0]):
        if path and (path.is_dir() or not path.parent.is_dir()):
            raise InputError(f"{path} is a folder, or is in a folder that does not exist")
        if path and not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"{path} cannot be written")
    return path


Report = Annotated[
    Path | None,
    Option(metavar="FILE.json", help="Write the results here too.", callback=require_writable),
]
StepFactor = Annotated[
    int, Option("-f", "--stepfactor", metavar="N", help="From one size to the next.")
]


def takes_fabric_options(
    command: Command, more: Callable[[Any], object] = lambda options: None, **fixed: Any
) -> Command:
    """Replaces a command's first parameter with the flags that it is parsed from, but `fixed` ones.

    The command's `**` parameter stands for the flags of `more`.
    """
    flags = {n: p for n, p in inspect.signature(parse_options).parameters.items() if n not in fixed}
    lists = (list(inspect.signature(each).parameters.values())[1:] for each in (command, more))
    own = [p for each in lists for p in each if p.kind != p.VAR_KEYWORD]

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> int:
        if arguments.get("switch") == SIMULATED:
            raise InputError("--switch: only `wiresum sim` and scenarios can be simulated")
        return command(parse_options(**{n: arguments.pop(n) for n in flags}, **fixed), **arguments)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *flags.values())]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def parse_sizes(
    minbytes: str | None, maxbytes: str | None, factor: int, defaults: tuple[str, str]
) -> list[int]:
    """From -b to -e. The default of each gives way to the other, if that is given."""
    with within("-b"):
        least = parse_size(minbytes or defaults[0])
    with within("-e"):
        most = parse_size(maxbytes or defaults[1])
    with within("-f"):
        require_between(2, factor, 1 << 30)
    least, most = least if minbytes else min(least, most), most if maxbytes else max(least, most)
    if not 0 < least <= most:
        raise InputError(f"-b must be above 0 and at most -e, but they are {least:,} and {most:,}")
    sizes = [least]
    while sizes[-1] * factor <= most:
        sizes.append(sizes[-1] * factor)
    return sizes
