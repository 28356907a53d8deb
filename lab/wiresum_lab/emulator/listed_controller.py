"""`wiresum controller`: a controller that is listed as a fabric, so that `wiresum ctl` finds it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from wiresum_controller import command

from ..exits import run_to_exit
from . import registry


@contextlib.contextmanager
def _new_folder() -> Iterator[Path]:
    with registry.new_home() as home:
        home.real_mark.touch()
        yield home.path


def main() -> None:
    run_to_exit(lambda: command.main(_new_folder))
