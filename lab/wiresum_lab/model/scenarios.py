"""Scenario files: some runs that share their settings. docs/experiments.md describes the format."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wiresum_topologies.files import read_toml
from wiresum_topologies.shapes import topology_file
from wiresum_topologies.units import InputError, require_between, within

from .matrices import PATTERNS
from .options import parse_options
from .runs import Run, checked_run
from .scenario_keys import (
    FABRIC,
    KEYS,
    as_text,
    checked_value,
    require_scenario_keys,
    with_underscores,
)

VERSION = 1

_MOST_RUNS = 10_000

Table = dict[str, Any]


@dataclass(frozen=True)
class Plan:
    """A run as the file gives it. It is JSON, and small even where its fabric is huge."""

    base: str  # the name of its [[run]]; empty if the file has none
    settings: Table
    swept: list[str]  # the keys that have their values from the sweep
    folder: str  # the file's, from which paths are found

    @property
    def name(self) -> str:
        return self.name_by(self.swept) or "run 1"

    def name_by(self, keys: list[str]) -> str:
        values = (
            f"{key}={as_text(self.settings[key]) or 'none'}" for key in keys if key in self.swept
        )
        return ", ".join(filter(None, [self.base, *values]))

    def paths(self) -> dict[str, Path]:
        """The files and folders that it names, by key."""
        texts = {key: text for key, text in self._given().items() if KEYS[key].kind is Path}
        if (traffic := self.settings.get("traffic", PATTERNS[0])) not in PATTERNS:
            texts["traffic"] = traffic
        if file := topology_file(self.settings.get("topology", "")):
            texts["topology"] = file
        return {key: Path(self.folder, text.replace("\\", "/")) for key, text in texts.items()}

    def _given(self) -> Table:
        """An empty path is none, so that a sweep can set the usual beside a file."""
        return {k: v for k, v in self.settings.items() if v or KEYS[k].kind is not Path}

    def checked(self) -> Run:
        given = self._given()
        for key, path in self.paths().items():
            # A topology file's name may have parameters after it.
            after = given[key].removeprefix(topology_file(given[key])) if key == "topology" else ""
            given[key] = path if KEYS[key].kind is Path else f"{path}{after}"
        if "workers" in given:
            given["workers"] = ",".join(given["workers"])
        options = parse_options(**{key: given.pop(key) for key in FABRIC if key in given})
        size, calls, jobs = (given.pop(key, KEYS[key].default) for key in ("size", "calls", "jobs"))
        return checked_run(self.name, options, size, calls, jobs, given)


@dataclass(frozen=True)
class Scenario:
    title: str
    plans: list[Plan]
    sweep: dict[str, list[Any]]  # the values of each swept key

    @property
    def runs(self) -> list[Run]:
        return [plan.checked() for plan in self.plans]


def read_scenario(path: Path, switch: str | None = None) -> Scenario:
    """`switch` overrides the file's. Whatever is wrong with any run is found here."""
    with within(path):
        top = with_underscores(read_toml(path, VERSION))
        require_scenario_keys(top, "version", "title", "run", "sweep")
        if "run" not in top and "sweep" not in top:
            raise InputError("the key 'run' is missing; add a [[run]], or a [sweep]")
        title, bases = str(top.pop("title", path.stem)), _bases(top.pop("run", None))
        with within("sweep"):
            sweep = _sweep(top.pop("sweep")) if "sweep" in top else {}
        shared, override = _checked(top), {"switch": switch} if switch else {}
        bases = [(place, name, own | override) for place, name, own in bases]
        with within("the number of runs"):
            sizes = ([len(sweep[key]) for key in sweep if key not in own] for *_, own in bases)
            require_between(1, sum(map(math.prod, sizes)), _MOST_RUNS)
        plans: list[Plan] = []
        for place, name, own in bases:
            swept = [key for key in sweep if key not in own]
            crossed = [
                Plan(name, shared | own | values, swept, str(path.parent))
                for values in _combinations({key: sweep[key] for key in swept})
            ]
            _check(crossed, place)
            plans += crossed
    return Scenario(title, plans, sweep)


def _checked(table: Table) -> Table:
    return {key: checked_value(key, value) for key, value in table.items()}


def _bases(tables: object) -> list[tuple[str, str, Table]]:
    """Each [[run]]: its place for messages, its name and its own settings."""
    if tables is None:
        return [("", "", {})]
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError("run: write each run under its own [[run]]")
    bases = []
    for number, table in enumerate(tables, 1):
        with within(place := f"run {number}"):
            require_scenario_keys(own := with_underscores(table), "name")
            bases.append((place, str(own.pop("name", place)), _checked(own)))
    return bases


def _sweep(table: object) -> dict[str, list[Any]]:
    if not isinstance(table, dict) or not table:
        raise InputError("write one [sweep], with a list of values for each key under it")
    if "title" in table or "version" in table:
        raise InputError("the title and the version must stand above [sweep]")
    require_scenario_keys(table := with_underscores(table))
    sweep = {}
    for key, given in table.items():
        values = [checked_value(key, v) for v in (given if isinstance(given, list) else [given])]
        if not values:
            raise InputError(f"{key}: the list is empty, so nothing would run")
        if len(set(map(as_text, values))) < len(values):
            raise InputError(f"{key}: a value is there twice")
        sweep[key] = values
    return sweep


def _combinations(sweep: dict[str, list[Any]]) -> Iterator[Table]:
    for values in itertools.product(*sweep.values()):
        yield dict(zip(sweep, values, strict=True))


def _check(plans: list[Plan], place: str) -> None:
    """A large fabric takes a while to check, so each seed is tried with only one combination."""
    seen: set[object] = set()
    for plan in plans:
        news = {plan.name_by([k for k in plan.swept if k != "seed"]), plan.settings.get("seed")}
        if not news <= seen:
            values = plan.name.removeprefix(plan.base).strip(", ") if plan.swept else ""
            with within(", ".join(filter(None, [place, values])) or "run 1"):
                plan.checked()
        seen |= news
