"""Who sends how much to whom in a benchmark's alltoallv: a row for each sender, in elements."""

import csv
import io
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path

import numpy as np
import numpy.typing as npt

from wiresum_topologies.text import is_file, read_text
from wiresum_topologies.units import InputError, within

Counts = npt.NDArray[np.int64]

PATTERNS = ("zipf", "uniform")
_ZIPF_EXPONENT = 0.8
_MOST_ELEMENTS = 1 << 40


def counts_of(traffic: str, ranks: int, piece: int, seed: int) -> Counts:
    """`traffic` is a pattern or a file, and `piece` the mean count."""
    if traffic == "uniform":
        return np.full((ranks, ranks), piece)
    if traffic == "zipf":
        places = 1 + np.random.default_rng(seed).permutation(ranks)
        ends = np.cumsum(places**-_ZIPF_EXPONENT)
        row = np.diff(np.rint(ends / ends[-1] * ranks * piece).astype(np.int64), prepend=0)
        return np.tile(row, (ranks, 1))
    counts = read_counts(Path(traffic), ranks)
    return np.asarray(np.rint(counts * (piece / mean_piece(counts))), np.int64)


def mean_piece(counts: Counts) -> int:
    """With this, `counts_of` leaves a file's counts as they are."""
    return max(1, round(counts.mean()))


def lower_bound(
    counts: Counts, width: int, rank_hosts: Sequence[str], rates: dict[str, int]
) -> float | None:
    """The seconds that the busiest host's NICs need, at `rates` bits a second for each host."""
    if not all(rates.values()):
        return None
    hosts, seconds = np.array(list(rank_hosts)), 0.0
    for host, rate in rates.items():
        own = hosts == host
        busiest = max(counts[own][:, ~own].sum(), counts[~own][:, own].sum())
        seconds = max(seconds, 8 * width * int(busiest) / rate)
    return seconds or None


def read_counts(path: Path, ranks: int) -> Counts:
    if not is_file(path):
        raise InputError(f"{str(path)!r} is not {', '.join(PATTERNS)}, or a file that exists")
    is_npy = path.suffix.lower() == ".npy"
    with within(path):
        rows = _npy_rows(path, ranks) if is_npy else _csv_rows(read_text(path))
        if len(rows) != ranks:
            raise InputError(f"it has {len(rows)} rows, but there are {ranks} ranks")
        counts = np.array([_row(place, cells, ranks) for place, cells in rows.items()], np.int64)
        if not counts.any():
            raise InputError("all its counts are zero")
    return counts


def _npy_rows(path: Path, ranks: int) -> dict[str, list[str]]:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"it is no .npy file of numbers: {error}") from error
    if array.shape != (ranks, ranks):
        raise InputError(f"it has the shape {array.shape}, but there are {ranks} ranks")
    return {f"row {rank}": list(map(repr, row)) for rank, row in enumerate(array.tolist())}


def _csv_rows(text: str) -> dict[str, list[str]]:
    """Without empty lines, comments, and empty cells at the ends of lines."""
    lines = ["" if line.lstrip().startswith("#") else line for line in text.splitlines()]
    delimiter = next((mark for mark in ";\t," if any(mark in line for line in lines)), " ")
    table = io.StringIO("\n".join(line.strip(" ") for line in lines))
    reader = csv.reader(table, delimiter=delimiter, skipinitialspace=True)
    rows = {}
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                rows[f"line {reader.line_num}"] = cells
                _row(f"line {reader.line_num}", cells, len(cells))
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}") from error
    return rows


def _row(place: str, cells: Sequence[str], ranks: int) -> list[int]:
    with within(place):
        if len(cells) != ranks:
            raise InputError(f"it has {len(cells)} counts, but there are {ranks} ranks")
        return [_count(cell.strip()) for cell in cells]


def _count(cell: str) -> int:
    # 1.000 is a thousand to some spreadsheets, and one to others.
    ambiguous = len(cell.partition(".")[2]) == 3 and "e" not in cell.lower()
    try:
        number = Decimal(cell)
        if 0 <= number <= _MOST_ELEMENTS and number == int(number) and not ambiguous:
            return int(number)
    except InvalidOperation:
        pass
    raise InputError(
        f"{cell[:40]!r} is not a count; write whole numbers from 0 to 2^40, "
        "with no headings and no separators of thousands"
    )
