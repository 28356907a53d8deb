"""`wiresum shell`"""

from typing import Annotated

from typer import Argument, Option

from ..emulator import registry, sandbox
from ..emulator.remote_shell import run_in


def command(
    host: Annotated[str, Argument(metavar="HOST", help="Or a switch.", show_default=False)],
    program: Annotated[
        list[str] | None,
        Argument(metavar="[-- COMMAND...]", help="By default, your shell.", show_default=False),
    ] = None,
    fabric: Annotated[str | None, Option(metavar="NAME", help="If several are running.")] = None,
) -> int:
    if program:
        sandbox.require_runnable(program[0])
    return run_in(registry.find(fabric), host, program or [])
