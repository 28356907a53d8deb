"""Loads the Python files in which users register their own algorithms."""

import os
import runpy
import threading
import traceback
from pathlib import Path

from .._errors import BadValueError, Error

VARIABLE = "WIRESUM_ALGORITHMS"

_loaded: set[Path] = set()
_loading = threading.RLock()


def load_named() -> None:
    for name in filter(None, os.environ.get(VARIABLE, "").split(os.pathsep)):
        try:
            load(Path(name))
        except BadValueError as error:
            raise BadValueError(f"{VARIABLE}: {error}") from error.__cause__


def load(file: Path) -> None:
    """Runs it, once in a process."""
    with _loading:
        if (path := file.resolve()) in _loaded:
            return
        if not path.is_file():
            raise BadValueError(f"there is no file {file}")
        _loaded.add(path)  # first, since the file itself may make a communicator
        try:
            runpy.run_path(str(path))
        except Exception as error:
            _loaded.remove(path)
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
            cause = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            raise BadValueError(f"{file}{''.join(lines[-1:])}: {cause}") from error
