"""What all pictures share: their style, their units, and how they are saved."""

import io
import textwrap
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from wiresum_topologies.units import InputError

from ...files import write_file
from ...model.options import SIMULATED

RED, GREEN, BLUE, ORANGE, GREY = "#c0392b", "#2e7d32", "#1f5fa8", "#e08a1e", "#8c8c8c"

RATES = {"Gbit/s": 1e9, "Mbit/s": 1e6, "kbit/s": 1e3}
TIMES = {"s": 1.0, "ms": 1e-3, "µs": 1e-6}

mpl.rcParams.update(
    {
        "text.parse_math": False,  # a dollar sign in a user's title is only a dollar sign
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    }
)


def new_figure(width: float, height: float) -> Figure:
    return Figure((width, height), dpi=130, layout="constrained")


def unit_for(largest: float, units: Mapping[str, float]) -> tuple[str, float]:
    return next((unit for unit in units.items() if largest >= unit[1]), list(units.items())[-1])


def wrapped(text: str, width: int, lines: int = 3) -> str:
    return textwrap.fill(text, width, max_lines=lines, placeholder=" ...", break_on_hyphens=False)


def was_simulated(run: Mapping[str, Any]) -> bool:
    return bool((run["fabric"] or run["settings"]).get("switch") == SIMULATED)


def titled(title: str, simulated: Iterable[bool]) -> str:
    """`simulated` tells of each run in the picture."""
    kinds = set(simulated)
    remark = " (partly simulated)" if len(kinds) > 1 else " (simulated)" * any(kinds)
    return wrapped(title, 70) + remark


def save(figure: Figure, *paths: Path) -> None:
    for path in paths:
        image = io.BytesIO()
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
                figure.savefig(image, format=path.suffix[1:] or None)
            write_file(path, image.getvalue())
        except (OSError, ValueError) as error:
            raise InputError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None
