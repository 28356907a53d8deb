"""Compiles on first use what no package can bring along: a P4 program, and the link to ns-3.

A crash or a full disk can leave a file cut short, and loading that kills the process. So each file
has its checksum beside it, and one that does not match is made again.
"""

import fcntl
import hashlib
import os
import re
import shlex
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

# The line that says so, among all that follows from it.
_DISK_FULL = re.compile(r".*(No space left on device|Disk quota exceeded).*")


class CompileError(Exception):
    """The system's compiler is missing or failed, or its output cannot be kept."""


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "c++")


def cache_folder(kind: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "wiresum", kind)


def shared_library(
    kind: str, source: Callable[[], str], flags: Sequence[str], inputs: Iterable[str | Path]
) -> Path:
    """Kept in the user's cache, under a digest of the command and of `inputs`.

    Those are all the texts and files that the source and its headers follow from.
    """
    flags = ["-fPIC", "-shared", "-w", *flags]
    texts = (each.read_text("utf-8") if isinstance(each, Path) else each for each in inputs)
    # Headers count by what they hold, so two installations can share a library.
    command = (word for word in [*compiler(), *flags] if not word.startswith("-I"))
    digest = hashlib.sha256("\0".join([*command, *texts]).encode()).hexdigest()[:32]
    target = cache_folder(kind) / f"{digest}.so"
    return target if _is_whole(target) else compile_once(target, flags, source())


def _is_whole(target: Path) -> bool:
    try:
        return target.with_suffix(".sha256").read_bytes() == _checksum(target)
    except OSError:
        return False


def compile_once(target: Path, arguments: Sequence[str], source: str | None = None) -> Path:
    """Makes `target`, unless it is whole. `source` is kept beside it, and is compiled too."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # All the switches of a fabric ask at once. One compiles, and the others wait for it.
        with target.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_whole(target):
                _compile(target, list(arguments), source)
    except OSError as error:
        place = error.filename or target.parent
        raise CompileError(f"cannot compile: {place}: {error.strerror}") from error
    return target


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def _compile(target: Path, arguments: list[str], source: str | None) -> None:
    if source is not None:
        target.with_suffix(".cpp").write_text(source)
        arguments.insert(0, str(target.with_suffix(".cpp")))  # libraries must follow it
    partial = target.with_suffix(".partial")
    try:
        done = subprocess.run(
            [*compiler(), *arguments, "-o", str(partial)],
            env={**os.environ, "LC_ALL": "C"},
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            full = _DISK_FULL.search(done.stderr)
            raise CompileError(
                f"cannot compile {target}: {full[0] if full else done.stderr[:2000]}"
            )
        target.with_suffix(".sha256").write_bytes(_checksum(partial))
        partial.rename(target)
    finally:
        partial.unlink(missing_ok=True)
