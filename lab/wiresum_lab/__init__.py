"""The `wiresum` command. Its flags are public; these modules are internal to wiresum."""

import sys

# A command that starts a fabric runs again inside new namespaces, with the fabric's folder in this.
HOME_VARIABLE = "_WIRESUM_HOME"


class LabError(Exception):
    """A command cannot go on. The message says why, and what to do."""


def python_module(name: str, *arguments: object) -> list[str]:
    """The command that runs one of the lab's modules. -P keeps the user's files off its path."""
    return [sys.executable, "-P", "-m", f"{__name__}.{name}", *map(str, arguments)]
