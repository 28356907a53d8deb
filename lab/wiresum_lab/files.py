"""Writes files so that a full disk is named, and spoils nothing that was there."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from wiresum_topologies.units import InputError


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Python names the file that it cannot open, but not one that it cannot write."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def write_file(path: Path, contents: str | bytes) -> None:
    """In place, and not by a rename, since the path may be a link, a device or a mounted file."""
    data = contents.encode() if isinstance(contents, str) else contents
    existed = os.path.lexists(path)
    with naming(path), os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        regular = path.is_file()
        if regular and len(data) > (size := path.stat().st_size):
            try:
                os.posix_fallocate(file.fileno(), size, len(data) - size)
            except OSError:
                file.truncate(size)
                if not existed:
                    path.unlink()
                raise
        file.write(data)
        if regular:
            file.truncate()


def require_writable(path: Path | None) -> None:
    """Before a run, so that no measurement is lost to a typing mistake."""
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise InputError(f"{path} is a folder, or is in a folder that does not exist")
    if path and not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"{path} cannot be written")
