"""Who sends how much to whom in an alltoallv: a row for each sender, in elements."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt

from wiresum_topologies.text import is_file, read_text
from wiresum_topologies.units import InputError, within

from .matrix_csv import csv_counts, parse_count

Counts = npt.NDArray[np.int64]

PATTERNS = ("zipf", "uniform")
_ZIPF_EXPONENT = 0.8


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
    with within(path):
        is_npy = path.suffix.lower() == ".npy"
        rows = _npy_counts(path, ranks) if is_npy else csv_counts(read_text(path), ranks)
        if not (counts := np.array(rows, np.int64)).any():
            raise InputError("all its counts are zero")
    return counts


def _npy_counts(path: Path, ranks: int) -> list[list[int]]:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"it is no .npy file of numbers: {error}") from error
    if array.shape != (ranks, ranks):
        raise InputError(f"it has the shape {array.shape}, but there are {ranks} ranks")
    rows = []
    for rank, row in enumerate(array.tolist()):
        with within(f"row {rank}"):
            rows.append([parse_count(repr(number)) for number in row])
    return rows
