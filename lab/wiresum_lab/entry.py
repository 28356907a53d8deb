"""The entry point, which must work even where the `lab` extra is missing."""

import importlib.util
import sys

_LAB_MODULES = ["typer", "rich", "networkx", "mininet", "p4", "grpc", "sklearn", "matplotlib"]


def main() -> None:
    if sys.argv[1:2] == ["bench"] and "--no-fabric" in sys.argv:
        from .bench import no_fabric
        from .exits import run_to_exit

        run_to_exit(no_fabric.main)
    if missing := [name for name in _LAB_MODULES if importlib.util.find_spec(name) is None]:
        sys.exit(
            f"wiresum: the command needs the lab extra ({', '.join(missing)} not found). "
            "Install wiresum again with [lab] after its wheel or folder, as in a clone:\n"
            '    pip install ".[lab]"'
        )
    from .cli.app import run_command_line

    run_command_line()
