"""What the lab shows to people: remarks and tables."""

import contextlib
import logging
import os
import sys
import termios
import tty
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

# rich is loaded where it is used, since `bench --no-fabric` must do without it.
if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table


def say(message: str) -> None:
    """On stderr, since stdout belongs to the workers and to results."""
    with contextlib.suppress(OSError):  # there is nowhere left to say that it cannot be said
        print(f"wiresum: {message}", file=sys.stderr, flush=True)


def repeat_no_remarks() -> None:
    """For a process whose parent has read the same topology, and has said what it leaves out."""
    logging.getLogger("wiresum_topologies").setLevel(logging.ERROR)


def in_foreground() -> bool:
    """Whether standard input is a terminal whose keys are meant for this process."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


@contextlib.contextmanager
def single_keys(echo: bool) -> Iterator[None]:
    """Meanwhile the terminal passes on each key at once."""
    settings = termios.tcgetattr(0)
    changed = termios.tcgetattr(0)
    changed[tty.LFLAG] &= ~(termios.ICANON | (0 if echo else termios.ECHO))
    changed[tty.CC][termios.VMIN] = 1
    termios.tcsetattr(0, termios.TCSANOW, changed)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # the terminal has hung up
            termios.tcsetattr(0, termios.TCSANOW, settings)


def clock_time(moment: float) -> str:
    return datetime.fromtimestamp(moment).time().isoformat("milliseconds")


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> "Table":
    """Numbers go to the right. Everything else is shown as text, never as markup."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(headings):
        numeric = all(isinstance(row[index], int | float) for row in rows)
        result.add_column(Text(heading), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        result.add_row(*(Text(_cell(value)) for value in row))
    return result


def _cell(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(str, value))
    if isinstance(value, float):
        return f"{value:,.1f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def console() -> "Console":
    """In a pipe, lines are as long as they need to be."""
    from rich.console import Console

    return Console(highlight=False, markup=False, width=None if sys.stdout.isatty() else 10_000)
