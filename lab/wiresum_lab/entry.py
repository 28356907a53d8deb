"""The entry point, which must work even where the `lab` extra is missing."""

import importlib.util
import sys

_LAB_MODULES = ["typer", "rich", "networkx", "mininet", "p4", "grpc", "sklearn", "matplotlib"]

# These run until they are stopped. Each parses its own flags, and loads nothing that it can spare.
_SERVICES = {
    "reducer": "wiresum_reducer.command",
    "switch": "wiresum_softswitch.command",
    "controller": "wiresum_lab.emulator.listed_controller",
}

# These look at a job wherever it runs, and so need no more than the library.
_OF_JOBS = "status", "trace"


def main() -> None:
    command = next((word for word in sys.argv[1:] if not word.startswith("-")), "")
    if command in _OF_JOBS:
        importlib.import_module(f".cli.{command}", __package__).main()
    if command == "bench" and "--no-fabric" in sys.argv:
        from .bench import no_fabric
        from .exits import run_to_exit

        run_to_exit(no_fabric.main)
    needed = [] if command == "reducer" else _LAB_MODULES
    if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
        sys.exit(
            f"wiresum: the command needs the lab extra ({', '.join(missing)} not found). "
            "Install wiresum again with [lab] after its wheel or folder, as in a clone:\n"
            '    pip install ".[lab]"'
        )
    if command in _SERVICES:
        importlib.import_module(_SERVICES[command]).main()
    from .cli.app import run_command_line

    run_command_line()
