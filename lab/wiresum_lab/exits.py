"""How a command ends: with a status, and with a message instead of a traceback."""

import contextlib
import io
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

import wiresum
from wiresum_controller.questions import ControllerError
from wiresum_topologies.emulation import EmulationError
from wiresum_topologies.units import InputError

from . import LabError
from .fabric import say


def run_to_exit(command: Callable[[], object]) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every locale has every letter
    status = 0
    try:
        command()
    except SystemExit as leaving:
        status = int(leaving.code or 0)
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except (InputError, LabError, ControllerError, EmulationError, wiresum.Error) as error:
        say(str(error))
        status = 2 if isinstance(error, InputError) else 1
    except OSError as error:
        if error.filename is None:
            raise
        say(f"{error.filename}: {error.strerror}")
        status = 1
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.flush()
    # Not through the interpreter's shutdown, which threads that relay output could hold up.
    os._exit(status)
