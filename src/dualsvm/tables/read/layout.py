"""Which rows are data: not the titles above the header, nor empty rows, units, totals or footnotes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from dualsvm.tables.spellings import NO_NUMBER, key, name_key

ROW = "row"  # The column that holds each row's number in its file. The others are named by their position.
HEAD = 200  # Rows among which the header is looked for.
FOOT = 10  # Rows among which totals and footnotes are looked for.

_NUMBER = re.compile(r"\W*\d[\d\W]*(e[-+]?\d+)?", re.IGNORECASE)
_REMARK = re.compile(r"[^\W\d]:? |^[`*#(]")  # A sentence, and not an identifier whose row is otherwise empty.
_TOTAL = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|sum|mean|average|avg|median|count|totale|totaal|gesamt|(gesamt)?summe|somme"
    r"|suma|razem|итого|всего|合計|合计|总计|합계)( general| général| result| \(.*\))? ?:?"
)


class Header(NamedTuple):
    """The best guess at a header. Guesses from several sheets or separators compare by `score`."""

    score: tuple[int, float]  # How many wanted names it holds, and how many rows below are as wide as it.
    at: int
    names: list[str]


def find_header(rows: Sequence[Sequence[str]], wanted: Sequence[str]) -> Header:
    """Among a file's first rows, the one that names most of `wanted`; failing that, the first full one.

    >>> find_header([["Survey"], [], ["age", "smokes"], ["31", "no"]], ["smokes"])
    Header(score=(1, 1.0), at=2, names=['age', 'smokes'])
    """
    filled = {i: n for i, row in enumerate(rows) if (n := sum(map(bool, map(str.strip, row))))}
    if not filled:
        return Header((-1, 0.0), 0, [])
    body = list(filled)[len(filled) // 2 :]  # The lower half, which is surely data.
    width = Counter(len(rows[i]) for i in body).most_common(1)[0][0]
    typical = sorted(filled[i] for i in body)[len(body) // 2]
    full = [i for i, n in filled.items() if len(rows[i]) >= width - 1 and n >= max(0.75 * typical, min(typical - 1, 2))]
    full = [i for i in full if filled[i] > 1 or len(rows[i]) == typical == 1] or list(filled)
    names = set(map(name_key, wanted))
    at, hits = _best_named(rows, full[: max(3, 20_000 // width)], names)
    above = max((i for i in filled if i < at), default=at)
    named = names.intersection(map(name_key, rows[above]))
    if named and not hits and len(rows[above]) == width and 2 * filled[above] >= typical:  # A header with blank names.
        at, hits = above, len(named)
    header = [" ".join(cell.split()) for cell in rows[at]]
    if header[0] == "#" and len(header) == width + 1:  # As NumPy writes it.
        header = header[1:]
    fit = sum(0 <= len(rows[i]) - len(header) <= 1 and len(rows[i]) == width for i in body) / len(body)
    if width == len(header) == 1:
        fit = 0.45  # Any text is one column, so that counts only where nothing else fits.
    elif not hits and at > min(filled) and is_data(header):
        fit = 0.0  # The wrong separator, under which the true header looked like a title.
    return Header((hits, round(fit, 2)), at, header)


def _best_named(rows: Sequence[Sequence[str]], candidates: list[int], names: set[str]) -> tuple[int, int]:
    """The candidate that holds most of `names`, or else the first; and how many it holds."""
    at, hits, numbers = candidates[0], 0, _numbers(rows[candidates[0]])
    for rank, i in enumerate(candidates):
        if hits == len(names):
            break
        found = {j: name for j, name in enumerate(map(name_key, rows[i])) if name in names}
        if len(set(found.values())) > hits:
            # A row of data may hold a wanted name as a value. It has numbers that the header lacks, and is not alone.
            later = (name_key(row[j]) == found[j] for row in rows[i + 1 :] for j in found if j < len(row))
            if _numbers(rows[i]) <= numbers or not (rank > 5 or any(later)):
                at, hits = i, len(set(found.values()))
    return at, hits


def is_data(header: Sequence[str]) -> bool:
    """Whether what should be a header is mostly numbers, and not ones that count up as years or positions do.

    >>> is_data(["5.1", "3.5", "setosa"]), is_data(["0", "1", "2"])
    (True, False)
    """
    counted = [int(name) for name in header if name.isdecimal()]
    counts_up = len(counted) == _numbers(header) and all(b == a + 1 for a, b in pairwise(counted))
    return 2 * _numbers(header) > len(header) and not counts_up


def other_rows(cells: pl.DataFrame, header: Sequence[str], first: bool, last: bool) -> Iterator[tuple[int, str]]:
    """The positions in a batch of the rows that are not data, each with what it is instead. Empty rows are gone.

    >>> cells = pl.DataFrame({"0": ["Ann", "Bo", "Total"], "1": ["3", "4", "7"]})
    >>> list(other_rows(cells, ["name", "age"], first=True, last=True))
    [(2, 'totals')]
    """
    named = next(j for j, name in enumerate(header) if name)
    for i in (cells.to_series(named) == header[named]).arg_true().to_list():
        if _texts(cells.row(i)) == list(header):
            yield i, "a repeated header"
    if cells.width < 2:
        return
    lead = cells.to_series(0)
    for i in lead.str.contains("^ *(?i-u:(sub|grand)[ -]?total|# )").arg_true().to_list():
        if "#" not in lead[i]:
            yield i, "totals"
        elif not any(cells.row(i)[1:]):
            yield i, "a comment"
    if first and len(cells) > 3:
        if _is_units(_texts(cells.row(0)), cells.slice(1, 50)):
            yield 0, "units"
        elif _is_total(cells, 0):
            yield 0, "totals"
    if not last:
        return
    for i in reversed(range(max(1, len(cells) - FOOT), len(cells))):
        row = _texts(cells.row(i))
        if _is_total(cells, i):
            yield i, "totals"
        elif len(row) > 2 and not any(row[1:]) and _REMARK.search(row[0]) and (lead == lead[i]).sum() == 1:
            yield i, "a footnote"
        else:
            break


def _texts(row: Sequence[str | None]) -> list[str]:
    return [(cell or "").strip() for cell in row]


def _numbers(row: Sequence[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in row)


def _is_units(row: list[str], below: pl.DataFrame) -> bool:
    """Whether `row` holds nothing but dashes, or words that stand above numbers and nothing that recurs below."""
    if any(map(_NUMBER.fullmatch, row)):
        return False
    words = [
        (cell, column) for cell, *column in zip(row, *map(_texts, below.rows())) if not NO_NUMBER.fullmatch(key(cell))
    ]
    if not words:
        return any(cell.startswith("-") for cell in row)
    above_numbers = any(2 * _numbers(column) > len(column) for _, column in words)
    return above_numbers and not any(cell in column for cell, column in words)


def _is_total(cells: pl.DataFrame, i: int) -> bool:
    """Whether the only word in row `i` is one such as "Total", which its column holds nowhere else."""
    row = _texts(cells.row(i))
    words = [j for j, cell in enumerate(row) if not _NUMBER.fullmatch(cell) and not NO_NUMBER.fullmatch(key(cell))]
    if len(words) != 1 or not _TOTAL.fullmatch(key(row[words[0]])):
        return False
    column = cells.to_series(words[0])
    # "Average" may as well be a rating, in a row or two. Then the other values of its column repeat too.
    is_category = column.n_unique() <= 20 and all(row) and not column.str.contains(r"\d").any()
    return (column == column[i]).sum() == 1 and not (is_category and "tota" not in key(row[words[0]]))
