"""Scenario files: some runs that share their settings. docs/experiments.md describes the format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wiresum_topologies.files import read_toml, require_keys
from wiresum_topologies.units import InputError, parse_size, require_between, within

from .memory import require_memory
from .options import SIMULATED, FabricOptions, parse_options
from .simulation import KEYS, Settings, parse_settings

VERSION = 1

_TEXTS = ("topology", "link_rate", "switch", "routing", "flush_timeout", "size")
_NUMBERS = (
    "mtu",
    "slots",
    "trees",
    "seed",
    "ranks_per_host",
    "nics_per_host",
    "calls",
    "jobs",
    "groups",
)
_LISTS = ("workers", "background", "fault")
_SETTINGS = tuple(dict.fromkeys([*_TEXTS, *_NUMBERS, *_LISTS, *KEYS]))
_MOST_RUNS = 64


@dataclass(frozen=True)
class Run:
    name: str
    options: FabricOptions
    size: int  # bytes of float32
    calls: int
    jobs: int
    simulation: Settings | None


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
    size = settings.pop("size", "16MiB")
    simulated = {key: settings.pop(key) for key in KEYS if key in settings}
    return checked_run(name, parse_options(**settings), size, calls, jobs, simulated)


def checked_run(
    name: str, options: FabricOptions, size: str, calls: int, jobs: int, simulated: dict[str, Any]
) -> Run:
    options.require_aggregation("a scenario")
    simulation = parse_settings(options, **simulated) if options.switch == SIMULATED else None
    if simulated and not simulation:
        raise InputError(f"{next(iter(simulated))}: only a simulated run has this")
    with within("calls"):
        require_between(1, calls, 100_000)
    with within("jobs"):
        require_between(1, jobs, 32)
    with within("size"):
        require_between(4 if simulation else 4096, amount := parse_size(size), 1 << 40)
        if not simulation:
            require_memory(8 * amount * jobs * options.ranks)
    return Run(name, options, amount // 4 * 4, calls, jobs, simulation)
