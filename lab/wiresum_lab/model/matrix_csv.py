"""A square matrix of counts in CSV, as pandas, NumPy and spreadsheets write one.

It may have a title, a line of headings and a column of labels. pandas' are numbers like the counts,
so the number of ranks decides what they are, and a file that allows two readings is refused.
"""

import csv
import io
import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

from wiresum_topologies.units import InputError, within

Rows = dict[int, list[str]]  # by the number of the line

_MOST_ELEMENTS = 1 << 40
_NOTHING = ("", "-")  # what people write for no traffic
# On the diagonal these mean the same. Anywhere else they may mean that a count is unknown.
_NOT_APPLICABLE = ("nan", "na", "n/a", "#n/a", "x", "\N{EN DASH}", "\N{EM DASH}")
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet's #DIV/0! is a cell
# An IPv4 address is a label, but 1.234.567.890 is a number with separators of thousands.
_ADDRESS = re.compile(r"(?!\d+(\.\d{3}){3}$)\d{1,3}(\.\d{1,3}){3}")
_FRACTION = re.compile(r"\d+([.,])\d+")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


def csv_counts(text: str, ranks: int) -> list[list[int]]:
    rows = _table(text)
    headings = rows.pop(min(rows)) if rows and _has_headings(rows, ranks) else []
    if labelled := _has_labels(rows, ranks):
        _require_same_order(rows, headings)
        rows = {line: cells[1:] for line, cells in rows.items()}
    marks = _decimal_marks(rows)
    if len(rows) != ranks:
        below = " below its headings" * bool(headings)
        advice = _why_too_many(rows, ranks, labelled) if len(rows) > ranks else ""
        raise InputError(f"it has {len(rows)} rows{below}, but there are {ranks} ranks{advice}")
    counts = []
    for rank, (line, cells) in enumerate(rows.items()):
        with within(f"line {line}"):
            counts.append(_row(cells, rank, ranks, marks))
    _require_one_reading(rows, counts, bool(headings), labelled)
    return counts


def _why_too_many(rows: Rows, ranks: int, labelled: bool) -> str:
    widths = {len(_trimmed(cells)) + labelled for cells in rows.values()}
    if widths == {3} and len(rows) > ranks + 2:
        return (
            "; if each line is a sender, a receiver and a count, make it a square with a row for "
            "each sender, as pandas' pivot does"
        )
    return (
        "; it may have one line of headings, which are names or count up from 0 or 1, "
        "and no line of totals"
    )


def parse_count(cell: str) -> int:
    try:
        number = Decimal(cell.replace(",", "."))
        if 0 <= number <= _MOST_ELEMENTS and number == int(number):
            return int(number)
    except InvalidOperation:
        pass
    raise InputError(
        f"{cell[:40]!r} is not a count; write whole numbers from 0 to 2^40, "
        "with no separators of thousands"
    )


def _table(text: str) -> Rows:
    """Without comments, empty lines, titles, and empty columns on the left."""
    lines = ["" if _COMMENT.match(line) else line.strip(" ") for line in text.split("\n")]
    filled = [line for line in lines if line.strip()]
    usual = (mark for mark in ";\t,|" if 2 * sum(mark in line for line in filled) >= len(filled))
    delimiter = next(usual, " ")
    # Excel's way to name the delimiter.
    if named := re.match(r'"?sep=([^\w"])', lines[0], re.IGNORECASE):
        delimiter, lines[0] = named[1], ""
    reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True)
    rows: Rows = {}
    try:
        for cells in ([cell.strip() for cell in row] for row in reader):
            words = [cell for cell in cells if cell]
            if words and (rows or len(words) > 1 or not _is_word(words[0])):
                rows[reader.line_num] = cells
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}") from error
    margin = min((cells.index(next(filter(None, cells))) for cells in rows.values()), default=0)
    return {line: cells[margin:] for line, cells in rows.items()}


def _is_word(cell: str) -> bool:
    if _ADDRESS.fullmatch(cell):
        return True
    try:
        Decimal(re.sub(r"[.,\s]", "", cell))
    except InvalidOperation:
        return cell not in _NOTHING
    return False


def _is_numbering(cells: Sequence[str]) -> bool:
    return any(list(cells) == [str(n + first) for n in range(len(cells))] for first in (0, 1))


def _trimmed(cells: Sequence[str], keep: int = 0) -> list[str]:
    """Without empty cells at the end, beyond the first `keep`."""
    last = max((place for place, cell in enumerate(cells, 1) if cell), default=0)
    return list(cells[: max(last, keep)])


def _has_headings(rows: Rows, ranks: int) -> bool:
    first, *others = map(_trimmed, rows.values())
    corner, rest = first[0], first[1:]
    if rest and all(map(_is_word, rest)):
        return True
    if corner and not _is_word(corner):
        return _is_numbering(first) and len(rows) > ranks
    # An empty corner may also be the diagonal's first cell, and a word may be rank 0's label.
    fits = len(rows) > ranks or (not corner and len(rest) == ranks)
    return _is_numbering(rest) and (fits or (len(rest) > 1 and rest == [row[0] for row in others]))


def _has_labels(rows: Rows, ranks: int) -> bool:
    column = [cells[0] for cells in rows.values()]
    is_wider = any(len(_trimmed(cells)) > ranks for cells in rows.values())
    return all(map(_is_word, column)) or (is_wider and _is_numbering(sorted(column, key=_by_size)))


def _by_size(number: str) -> tuple[int, str]:
    return len(number), number


def _require_same_order(rows: Rows, headings: Sequence[str]) -> None:
    """A table that has been sorted by a column no longer has its rows in the ranks' order."""
    labels = [cells[0] for cells in rows.values()]
    order = _trimmed(headings)[-len(labels) :]
    if not any(map(_is_word, labels)):
        order = order if sorted(order) == sorted(labels) else sorted(labels, key=_by_size)
    if sorted(order) == sorted(labels):
        for line, label, due in zip(rows, labels, order, strict=True):
            if label != due:
                raise InputError(
                    f"line {line}: its label is {label!r}, but the column in that place is "
                    f"{due!r}; put rows and columns in the ranks' order"
                )


def _decimal_marks(rows: Rows) -> set[str]:
    """Those that some cell, such as 0.000, shows to be no separator of thousands."""
    fractions = (_FRACTION.fullmatch(cell) for cells in rows.values() for cell in cells)
    return {each[1] for each in fractions if each and not _THOUSANDS.fullmatch(each[0])}


def _row(cells: Sequence[str], rank: int, ranks: int, decimal_marks: set[str]) -> list[int]:
    if len(cells := _trimmed(cells, keep=ranks)) != ranks:
        words = [f"; {cell[:40]!r} is no count" for cell in cells if _is_word(cell)][:1]
        raise InputError(f"it has {len(cells)} counts, but there are {ranks} ranks{''.join(words)}")
    counts = []
    for peer, cell in enumerate(cells):
        if (grouped := _THOUSANDS.fullmatch(cell)) and grouped[1] not in decimal_marks:
            raise InputError(
                f"{cell!r} is not a count: its {grouped[1]!r} could separate thousands or "
                "decimals; write whole numbers without either"
            )
        if not cell and peer != rank:
            raise InputError(f"the count for rank {peer} is empty; write 0 if there is none")
        is_none = cell in _NOTHING or (peer == rank and cell.lower() in _NOT_APPLICABLE)
        counts.append(0 if is_none else parse_count(cell))
    return counts


def _require_one_reading(rows: Rows, counts: list[list[int]], headed: bool, labelled: bool) -> None:
    """Numbered headings over a matrix that lacks a row make a square too, and so do labels.

    Unless they are pandas' own headings, the sign is a diagonal of zeros that lies one place off.
    """
    ranks, (line, first) = len(counts), next(iter(rows.items()))
    zeros_below, zeros_beside = (
        ranks > 1 and not any(counts[n + down][n + 1 - down] for n in range(ranks - 1))
        for down in (1, 0)
    )
    as_pandas = ranks > 2 and first[0] == "0"
    if not headed and _is_numbering(first[:ranks]) and (as_pandas or zeros_below):
        raise InputError(
            f"line {line} could be headings or rank 0's counts. If it is headings, one of the "
            f"{ranks} rows is missing; if not, write its first number as {first[0]}.0"
        )
    if not labelled and _is_numbering([cells[0] for cells in rows.values()]) and zeros_beside:
        raise InputError(
            f"the first column could be an index or the counts for rank 0. If it is an index, one "
            f"of the {ranks} columns is missing; if not, write its first number as {first[0]}.0"
        )
