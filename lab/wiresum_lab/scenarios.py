"""Scenario files: some runs that share their settings. docs/experiments.md describes the format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wiresum_topologies.files import read_toml, require_keys
from wiresum_topologies.units import InputError, parse_size, require_between, within

from .options import FabricOptions, parse_options, require_memory

VERSION = 1

_TEXTS = ("topology", "link_rate", "switch", "routing", "flush_timeout", "size")
_NUMBERS = ("mtu", "slots", "trees", "seed", "ranks_per_host", "nics_per_host", "calls", "jobs")
_LISTS = ("workers", "background", "fault")
_SETTINGS = (*_TEXTS, *_NUMBERS, *_LISTS)
_MOST_RUNS = 64


@dataclass(frozen=True)
class Run:
    name: str
    options: FabricOptions
    size: int  # bytes of float32
    calls: int
    jobs: int


@dataclass(frozen=True)
class Scenario:
    title: str
    runs: list[Run]


def read_scenario(path: Path, switch: str | None = None) -> Scenario:
    """`switch` overrides the file's."""
    with within(path):
        shared = _plain_keys(read_toml(path, VERSION))
        require_keys(shared, ["run"], ["version", "title", *_SETTINGS])
        title, tables = str(shared.pop("title", path.stem)), shared.pop("run")
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise InputError("run: write each run under its own [[run]]")
        with within("the number of runs"):
            require_between(1, len(tables), _MOST_RUNS)
        runs = []
        for number, table in enumerate(tables, 1):
            with within(f"run {number}"):
                own = _plain_keys(table)
                require_keys(own, [], ["name", *_SETTINGS])
                settings = {"name": f"run {number}", **shared, **own}
                runs.append(_run(settings | ({"switch": switch} if switch else {}), path.parent))
    return Scenario(title, runs)


def _plain_keys(table: dict[str, Any]) -> dict[str, Any]:
    """A key may be spelled as its flag is."""
    plain = {key.replace("-", "_"): value for key, value in table.items()}
    if len(plain) < len(table):
        raise InputError("a key is there twice, once with - and once with _")
    return plain


def _run(settings: dict[str, Any], folder: Path) -> Run:
    for key, value in settings.items():
        if key in _LISTS and isinstance(value, str):
            settings[key] = [value]
        elif key in _LISTS and not (isinstance(value, list) and all(type(v) is str for v in value)):
            raise InputError(f"{key}: must be a list of strings")
        elif key in _NUMBERS and type(value) is not int:
            raise InputError(f"{key}: must be a whole number, not {value!r}")
        elif key not in _LISTS and key not in _NUMBERS:
            settings[key] = str(value)
    if "workers" in settings:
        settings["workers"] = ",".join(settings["workers"])
    if (beside := folder / settings.get("topology", "").replace("\\", "/")).suffix == ".toml":
        settings["topology"] = str(beside)

    name, calls, jobs = settings.pop("name"), settings.pop("calls", 3), settings.pop("jobs", 1)
    with within("calls"):
        require_between(1, calls, 100_000)
    with within("jobs"):
        require_between(1, jobs, 32)
    with within("size"):
        size = parse_size(settings.pop("size", "16MiB"))
        require_between(4096, size, 1 << 40)
    options = parse_options(**settings)
    with within("size"):
        require_memory(8 * size * jobs * options.ranks)
    return Run(name, options, size // 4 * 4, calls, jobs)
