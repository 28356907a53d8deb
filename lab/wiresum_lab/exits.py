"""How a command ends: with a status, and with a message instead of a traceback."""

import errno
import io
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

import wiresum
from wiresum_controller.questions import ControllerError
from wiresum_softswitch.compiler.cache import CompileError
from wiresum_topologies.units import InputError

from . import LabError
from .terminal import say

_EXPLAINED = InputError, LabError, CompileError, ControllerError, wiresum.Error
_DISK_FULL = errno.ENOSPC, errno.EDQUOT


def _describe(error: OSError) -> str:
    """Every file that the lab writes is named in its errors, but for standard output."""
    if error.errno == errno.EMFILE:
        return f"{error.strerror}; raise `ulimit -Hn`, or make the fabric smaller"
    return f"{error.filename or 'cannot write the output'}: {error.strerror}"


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
    except _EXPLAINED as error:
        say(str(error))
        status = 2 if isinstance(error, InputError) else 1
    except OSError as error:
        if error.filename is None and error.errno not in (*_DISK_FULL, errno.EMFILE):
            raise
        say(_describe(error))
        status = 1
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        pass
    except OSError as error:
        if status == 0:
            say(_describe(error))
            status = 1
    # Not through the interpreter's shutdown, which threads that relay output could hold up.
    os._exit(status)
