"""The commands. Each is the function `command` of a module here, and returns the exit status."""

import os
import sys
from importlib import import_module, metadata
from typing import Annotated

import typer

from .. import HOME_VARIABLE
from ..exits import run_to_exit
from ..terminal import repeat_no_remarks

COMMANDS = {
    "demo": "Train a network on handwritten digits, with its gradients summed in the switches.",
    "run": "Start a fabric, run COMMAND once for each rank, and take everything down.",
    "up": "Start a fabric, and give the Mininet prompt.",
    "bench": "Time collectives over a sweep of sizes, and check every result.",
    "tune": 'Time every algorithm on a fabric, and train the choice that "auto" makes.',
    "experiment": "Run a scenario or a sweep of jobs, traffic and faults. Write CSV and plots.",
    "sim": "Run a collective on the same fabric in simulated time, with up to 1,024 hosts.",
    "soak": "Check many collectives under a seeded storm of every kind of fault.",
    "tree": "List and draw the tree that one block took.",
    "ctl": "Ask the controller of a running fabric, or strike and heal faults.",
    "shell": "Enter a host of a running fabric, or run COMMAND there.",
    "top": "Show a running fabric's links, slots, jobs and events, live.",
    "status": "Show what each rank of your running jobs on this machine is doing.",
    "trace": "Join the files of WIRESUM_TRACE into one timeline, for Perfetto.",
    "reducer": "Sum on this machine, for any jobs that name it.",
    "switch": "Run the embedded switch on this machine's interfaces.",
    "controller": "Drive the switches of an inventory, wherever they run.",
    "doctor": "Say what this machine has and lacks, and how to get it.",
}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"wiresum {metadata.version('wiresum')}")
        raise typer.Exit


def _before_any_command(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def _exit_with(status: int | None, version: bool) -> None:
    raise typer.Exit(status or 0)


def _run() -> None:
    app = typer.Typer(
        help="Sums tensors inside the network: an emulated one, or your own.",
        callback=_before_any_command,
        result_callback=_exit_with,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    # Only the command that is used gets imported. The others are there to be listed.
    used = next((word for word in sys.argv[1:] if not word.startswith("-")), None)
    for name, summary in COMMANDS.items():
        command = import_module(f".{name}", __package__).command if name == used else lambda: None
        # The flags after `run`'s first argument belong to the user's program.
        settings = {"allow_interspersed_args": name != "run"}
        app.command(name, help=summary, context_settings=settings)(command)
    app(prog_name="wiresum")


def run_command_line() -> None:
    if HOME_VARIABLE in os.environ:
        repeat_no_remarks()
    run_to_exit(_run)
