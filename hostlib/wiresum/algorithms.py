"""Host algorithms of your own. docs/own-idea.md has an example, and what one may use."""

import re
from collections.abc import Callable
from typing import TypeVar

from . import _arguments
from ._engine import Compiled
from ._errors import BadValueError
from ._planning import algorithms, checker
from ._planning.algorithms.shape import Shape
from ._planning.checker import Costs, ScheduleError
from ._planning.planner import algorithm_names
from ._planning.schedule import Chunk, Schedule

__all__ = ["Chunk", "Costs", "ScheduleError", "Shape", "check", "register"]

_Writer = TypeVar("_Writer", bound=Callable[[Shape, Chunk], None])

# The rows of an alltoallv differ in length, so it has no chunks that all ranks share.
_COLLECTIVES = tuple(name for name in algorithms.ALGORITHMS if name != "alltoallv")
_ROOTED = "reduce", "broadcast", "gather", "scatter"

_TAKEN = (*algorithm_names(), "all")  # as nothing is registered before this module is loaded

_CHECKED_RANKS = 2, 3, 4, 5, 8
_CHECKED_COUNT = 61  # elements, which none of those divides


def register(collective: str, name: str) -> Callable[[_Writer], _Writer]:
    """Decorates a function that writes one rank's steps for one chunk, and checks it.

    The function may raise NotImplementedError for a number of ranks that it does not serve.
    """
    _arguments.one_of(_COLLECTIVES, collective, "collective")
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_-]{0,23}", name):
        raise BadValueError(
            f"name={name!r} must be a word of up to 24 small letters, digits, _ or -"
        )
    if name in _TAKEN:
        raise BadValueError(f"name={name!r} is taken by wiresum itself")

    def add(write: _Writer) -> _Writer:
        known = algorithms.REGISTERED[collective]
        known[name] = algorithms.in_chunks(write)
        try:
            for ranks in _CHECKED_RANKS:
                _check_if_served(collective, name, ranks)
        except BaseException:
            del known[name]
            raise
        return write

    return add


def check(collective: str, name: str, ranks: int, count: int = 1024, root: int = 0) -> Costs:
    """Runs a registered algorithm without a network, with rows of `count` elements."""
    _arguments.one_of(_COLLECTIVES, collective, "collective")
    _arguments.one_of(tuple(algorithms.REGISTERED[collective]), name, "name", f" for {collective}")
    layout = checker.layout_of(_arguments.integer(ranks, "ranks", range(2, 2049)))
    count = _arguments.integer(count, "count", range(1, (1 << 27) // ranks**2 + 1))
    root = _arguments.integer(root, "root", range(ranks))
    try:
        checker.check(collective, name, layout, count, root, _as_the_engine_takes, as_called=True)
        return checker.check(collective, name, layout, count, root)
    except ScheduleError as flaw:
        where = f"{ranks} ranks" + f" with root {root}" * (collective in _ROOTED)
        raise ScheduleError(f'the {collective} "{name}" fails on {where}: {flaw}') from None


def _check_if_served(collective: str, name: str, ranks: int) -> None:
    try:
        for root in sorted({0, ranks - 1}) if collective in _ROOTED else [0]:
            check(collective, name, ranks, _CHECKED_COUNT, root)
    except NotImplementedError:
        pass


def _as_the_engine_takes(schedules: list[Schedule]) -> list[Schedule]:
    for rank, schedule in enumerate(schedules):
        try:
            Compiled(schedule)
        except ValueError as error:
            raise ScheduleError(f"on rank {rank}, {error}") from None
    return schedules
