"""Which rows are data: not the titles above the header, nor empty rows, further header rows, totals or footnotes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from dualsvm.rows import Matrix, Vector
from dualsvm.tables.messages import Note
from dualsvm.tables.spellings import NO_NUMBER, key, name_key

ROW = "row"  # The column that holds each row's number in its file. The others are named by their position.
HEAD = 200  # Rows among which the header is looked for.
EDGE = 30  # Rows below the header, and at the end, that must show that they are data.
JUDGED = 40  # Columns by which a row is judged.
TOTALS_APART = 2048  # Rows. After as many without a total, only the last row can be one.
REORDERED = "the header again, in another order"

_NUMBER = re.compile(r"\W*\d[\d\W]*(e[-+]?\d+)?", re.IGNORECASE)
_DIGITS = re.compile(r"[-+]?[.,]?\d([\d.,]*\d)?(e[-+]?\d+)?")
_ONE_NUMBER = re.compile(r"[^\w(\[]{0,2} ?9 ?([^\w)\]]|[kmb])?")  # The form of 12, $12, <12, 12% or 12k.
_REMARK = re.compile(r"[^\W\d]:? |^[`*#(]")  # A sentence, and not an identifier whose row is otherwise empty.
_TOTAL = (
    r"(grand|sub|overall)?[ -]?(total[se]?|totaal|sum[a]?|somme|gesamt|(gesamt|zwischen)?(summe|ergebnis)|razem"
    r"|итого?|всего|[合小総总][計计]|[합소]계)"
)
_MEAN = r"mean|average|avg|mittel(wert)?|durchschnitt|moyenne|promedio|gemiddelde?|среднее|平均值?"
_SUMMARY = re.compile(rf"({_TOTAL}|(overall )?({_MEAN}|median|count))( general| général| result| \(.*\))? ?:?")
_STATISTIC = re.compile(rf"{_SUMMARY.pattern}|(n|sd|sem?|st(an)?d(ard)?\.? ?(dev\w*)?|stdev|m(in|ax)(imum)?) ?:?")

Fit = Literal["fits", "rare", "misfit"]


class Header(NamedTuple):
    """The best guess at a header. Guesses from several sheets or separators compare by `score`."""

    score: tuple[int, float]  # How many wanted names it holds, and how many rows below are as wide as it.
    at: int
    names: list[str]
    is_data: bool = False  # The file has no header: the data starts in this row, and the names are positions.


def find_header(rows: Sequence[Sequence[str]], wanted: Sequence[str], has_header: bool | None = None) -> Header:
    """Among a file's first rows, the one that names most of `wanted`; failing that, the first full one.

    >>> find_header([["Survey"], [], ["age", "smokes"], ["31", "no"]], ["smokes"])[1:]
    (2, ['age', 'smokes'], False)
    >>> find_header([["45", "yes"], ["31", "no"]], ["2"])[1:]
    (0, ['1', '2'], True)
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
    if named and not hits and 0 <= width - len(rows[above]) <= 1 and 2 * filled[above] >= typical:
        at = above  # A header with blank names.
        hits = len(named)
    header = [" ".join(cell.split()) for cell in rows[at]]
    if header[0] == "#" and len(header) == width + 1:  # As NumPy writes it.
        header = header[1:]
    if has_header is None:  # A word that was asked for and found is a name. A number may be any row's value.
        is_named = hits and not all(map(str.isdecimal, names))
        has_header = not _is_data(rows[at if is_named else full[0]], [rows[i] for i in full[1:]], names)
    if not has_header:
        at = full[0]
        header = [str(j + 1) for j in range(width)]
        hits = len(names.intersection(header))
    fit = sum(0 <= len(rows[i]) - len(header) <= 1 and len(rows[i]) == width for i in body) / len(body)
    if width == len(header) == 1:
        fit = 0.45  # Any text is one column, so that counts only where nothing else fits.
    elif not hits and at > min(filled) and not has_header:
        fit = 0.0  # The wrong separator, under which the true header looked like a title.
    return Header((hits, round(fit, 2)), at, header, not has_header)


def _best_named(rows: Sequence[Sequence[str]], candidates: list[int], names: set[str]) -> tuple[int, int]:
    """The candidate that holds most of `names`, or else the first; and how many it holds."""
    at = candidates[0]
    hits = 0
    numbers = _numbers(rows[candidates[0]])
    for rank, i in enumerate(candidates):
        if hits == len(names):
            break
        found = {j: name for j, name in enumerate(map(name_key, rows[i])) if name in names}
        if len(set(found.values())) > hits:
            # A row of data may hold a wanted name as a value. It has numbers that the header lacks, and is not alone.
            later = (name_key(row[j]) == found[j] for row in rows[i + 1 :] for j in found if j < len(row))
            if _numbers(rows[i]) <= numbers or not (rank > 5 or any(later)):
                at = i
                hits = len(set(found.values()))
    return at, hits


def _is_data(row: Sequence[str], others: list[Sequence[str]], names: set[str]) -> bool:
    """Whether a row that should be a header is like the `others`. Years or positions that count up are names."""
    counted = [int(cell) for cell in row if cell.strip().isdecimal()]
    if 2 < len(counted) == _numbers(row) and np.all(np.diff(counted) == 1):
        return False
    others = [other for other in others if other != row]
    asked = [j for j, name in enumerate(map(name_key, row)) if name in names and not name.isdecimal()]
    if not all(any(row[j] in other[j : j + 1] for other in others) for j in asked):
        return False
    fits = Counter(_fits(row, others[:100]))
    return not fits["misfit"] and fits["fits"] > fits["rare"]


def other_rows(cells: pl.DataFrame, header: Sequence[str], first: bool, last: bool) -> Iterator[tuple[int, str]]:
    """The positions in a batch of the rows that are not data, each with what it is instead. Empty rows are gone.

    >>> cells = pl.DataFrame({"0": ["text", "Ann", "Bo", "Total"], "1": ["years", "3", "4", "7"]})
    >>> list(other_rows(cells, ["name", "age"], first=True, last=True))
    [(0, 'part of the header'), (3, 'totals')]
    """
    named = [j for j, name in enumerate(header) if name] or [0]
    suspects = cells.to_series(named[0]).is_in(header).arg_true()
    for i in suspects.filter(cells.to_series(named[-1]).gather(suspects).str.strip_chars().is_in(header)).to_list():
        row = _texts(cells.row(i))
        if row == list(header):
            yield i, "a repeated header"
        elif sorted(row) == sorted(header) and not _numbers(row):
            yield i, REORDERED
    if cells.width < 2:
        return
    for i in cells.to_series(0).str.starts_with("# ").arg_true().to_list():
        if not any(cells.row(i)[1:]):
            yield i, "a comment"
    top = range(min(EDGE, len(cells) - 1) if first else 0)
    bottom = range(len(cells) - 1, max(0, len(cells) - EDGE), -1) if last else ()
    for edge, what in (top, "part of the header"), (bottom, "a footnote"):
        for i in edge:
            if _is_summary(cells, i):
                yield i, "totals"
            elif _is_remark(cells, i) or _fits_nowhere(cells, i, at_top=edge is top):
                yield i, what
            else:
                break


def skipped_rows(rows: Sequence[int], what: str) -> Note:
    """The note that the rows of these numbers were not data."""
    more = f" and {len(rows) - 1:,} more" if len(rows) > 1 else ""
    return Note("skipped", None, f"row {min(rows)}{more}: {what}")


def _fits(row: Sequence[str], others: Sequence[Sequence[str]]) -> Iterator[Fit]:
    """How each cell suits its column: a "misfit" is a word above numbers, and "rare" is new among categories.

    An empty cell tells nothing, and nor does one in a column of names or sentences.
    """
    for j, cell in enumerate(row[:JUDGED]):
        if not (form := _form(cell)):
            continue
        if _ONE_NUMBER.fullmatch(form):
            yield "fits"
            continue
        forms = Counter(filter(None, (_form(other[j]) for other in others if j < len(other))))
        if form in forms:
            yield "fits"
        elif 2 * sum(n for text, n in forms.items() if re.match(r"\W{0,3}9", text)) >= forms.total() > 0:
            yield "misfit"
        elif 4 * len(forms) <= forms.total() > 0:
            yield "rare"


def _form(cell: str) -> str:
    """A cell with 9 for each number in it, so that 80 kg is like 7.5 kg. Empty if it is a mark for no value."""
    text = " ".join(cell.lower().split())
    return "" if NO_NUMBER.fullmatch(text) else _DIGITS.sub("9", text)


def _fits_nowhere(cells: pl.DataFrame, i: int, at_top: bool) -> bool:
    """Whether no cell of row `i` suits its column, as in a row of units, types or survey questions."""
    row = _texts(cells.row(i))
    forms = list(map(_form, row))
    if any(map(_ONE_NUMBER.fullmatch, forms)):  # The usual case, seen without the other rows.
        return False
    if not any(forms):  # A ruled line; or dashes for no unit, above numbers.
        below = _texts(cells.row(len(cells) // 2))
        are_units = at_top and all(cell == "-" and _NUMBER.fullmatch(x) for cell, x in zip(row, below) if cell)
        return are_units or all(cell.startswith("--") for cell in row)
    middle = range(len(cells))[max(0, len(cells) // 2 - 50) :][:100]
    fits = Counter(_fits(row, [_texts(other) for other in cells[[k for k in middle if k != i]].rows()]))
    if len(cells) < 4 and 2 * fits["misfit"] < sum(map(bool, forms)):  # So few rows hardly show what a column holds.
        return False
    # A full row may well be of new categories alone, unless it is the first and they are many.
    is_odd = fits["rare"] > 1 and at_top if all(row) else fits["rare"] > 0
    return not fits["fits"] and bool(fits["misfit"] or is_odd or (at_top and i and not all(row)))


def _is_remark(cells: pl.DataFrame, i: int) -> bool:
    """Whether row `i` is a sentence in the first cell, which a separator inside it may have cut in two."""
    row = _texts(cells.row(i))
    lead = cells.to_series(0)
    pieces = sum(map(bool, row))
    is_alone = pieces == 1 or (":" in row[0] and pieces < len(row) and all(row[:pieces]))
    if len(row) == 2:  # A name whose one value is missing looks the same, but is no longer than the others.
        is_alone = is_alone and len(row[0]) > max(map(len, _texts(lead.head(min(50, len(lead) // 2 + 1)).to_list())))
    return is_alone and bool(_REMARK.search(row[0])) and (lead == lead[i]).sum() == 1


def _texts(row: Sequence[str | None]) -> list[str]:
    return [(cell or "").strip() for cell in row]


def _numbers(row: Sequence[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in row)


def _is_summary(cells: pl.DataFrame, i: int) -> bool:
    """Whether row `i` is named "Total" or "Mean", or is one of several in a row with names such as "SD" and "Max"."""
    if len(cells) < 3 or (column := _statistic_column(cells, i)) is None:
        return False
    if any(_statistic_column(cells, k) is not None for k in (i - 1, i + 1) if 0 <= k < len(cells)):
        return True
    # "Average" may as well be a rating, in a row or two. Then the other values of its column repeat too.
    is_category = column.n_unique() <= 20 and all(_texts(cells.row(i))) and not column.str.contains(r"\d").any()
    return bool(_SUMMARY.fullmatch(word := key(column[i]))) and not (is_category and "tota" not in word)


def _statistic_column(cells: pl.DataFrame, i: int) -> pl.Series | None:
    """The column of the only word in row `i`, if that names a statistic and the column holds it nowhere else."""
    row = _texts(cells.row(i))
    words = [j for j, cell in enumerate(row) if not _NUMBER.fullmatch(cell) and not NO_NUMBER.fullmatch(key(cell))]
    if len(words) != 1 or not _STATISTIC.fullmatch(key(row[words[0]])):
        return None
    column = cells.to_series(words[0])
    return column if (column == column[i]).sum() == 1 else None


class Totals:
    """Finds the rows that add up, or average, those since an earlier total or since the start, batch after batch.

    >>> cells = pl.DataFrame({"0": ["a", "a", "a total", "b", "b", "b total"]})
    >>> Totals().find([np.array([3.0, 4, 7, 1, 5, 6])], cells)
    [2, 5]
    """

    def __init__(self) -> None:
        self.sums: Vector = np.zeros(1)  # Of each column, over the rows of data so far. The last counts those rows.
        self.starts = [self.sums]  # What `sums` was at the start, and after each total.

    def find(self, numbers: Sequence[Vector], cells: pl.DataFrame) -> list[int]:
        """The positions of a batch's totals, given its columns of `numbers`. They stand below their rows, or above."""
        if not (numbers := numbers[:20]):
            return []
        cells = cells[:, :JUDGED] if cells.width > JUDGED else cells
        if (below := self._scan(numbers, cells)) or len(cells) > 2 * TOTALS_APART:
            return below
        return [len(cells) - 1 - i for i in Totals()._scan([x[::-1] for x in numbers], cells.reverse())][::-1]

    def _scan(self, numbers: Sequence[Vector], cells: pl.DataFrame) -> list[int]:
        n = len(cells)
        found: dict[int, Vector] = {}  # The size of each of a total's sums, in typical values of its column.
        at = 0
        size = TOTALS_APART
        while at < n:
            if size > TOTALS_APART:
                self.sums = self.sums + np.append([np.nansum(x[at : n - 1]) for x in numbers], n - 1 - at)
                at = n - 1
            window = _stack(numbers, slice(at, at + size))
            above = self.sums + window.cumsum(axis=0) - window
            total = self._first_total(window, above, numbers, cells.slice(at, size))
            if total is None:
                self.sums = above[-1] + window[-1]
                at += size
                size *= 4
            else:
                i, sizes = total
                found[at + i] = sizes
                self.sums = above[i]
                self.starts.append(self.sums)
                at = at + i + 1
                size = 32
        proven = [i for i, sizes in found.items() if _is_proof(sizes)]
        if max(found, default=0) < max(5, n / 2) or len(proven) == len(found):
            return proven
        # Small sums can be chance. But not if they run through the table, and few other rows look like them.
        others = [i for i in range(min(n, HEAD)) if i not in found and _looks_like_total(cells, i)]
        are_large = np.median([sizes.max() for sizes in found.values()]) >= 4
        return list(found) if are_large or len(others) <= len(found) / 4 else proven

    def _first_total(
        self, window: Matrix, above: Matrix, numbers: Sequence[Vector], cells: pl.DataFrame
    ) -> tuple[int, Vector] | None:
        starts = np.array(np.broadcast_arrays(self.starts[0], *self.starts[-200:]))
        equal, is_mean = _summed_up(window, above - self.starts[-1])
        for i in 0, -1:  # A total of totals follows one of them, or ends the table.
            of_totals, of_means = _summed_up(window[i], above[i] - starts)
            equal[i] |= of_totals.any(axis=0)
            is_mean[i] |= of_means.any()
        is_mean[np.flatnonzero(is_mean)[20:]] = False  # In columns that hardly vary, every row is near the mean.
        for i in np.flatnonzero(equal.any(axis=1) | is_mean).tolist():
            if is_mean[i] and _has_word(cells, i, _MEAN):
                return i, np.full(2, np.inf)
            if not equal[i].any():
                continue
            sizes = np.array([abs(window[i, j]) / _typical(numbers[j]) for j in np.flatnonzero(equal[i]).tolist()])
            follows_rows = i > 2 or len(self.starts) > 1  # The second row may just be a copy of the first.
            if (_is_proof(sizes) and follows_rows) or _looks_like_total(cells, i):
                return i, sizes
        return None


def _summed_up(rows: Matrix, sums: Matrix) -> tuple[Matrix, Matrix]:
    """Which cells equal their `sums`, and which rows their means. It takes half of a row's numbers, and two means."""
    x = rows[..., :-1]
    counts = sums[..., -1:]
    half = (x != 0).sum(-1) / 2
    is_sum = (np.abs(sums[..., :-1] - x) <= 1e-3 * np.abs(x)) & (x != 0)  # The cells may be rounded.
    is_mean = (np.abs(sums[..., :-1] - counts * x) <= 2e-3 * counts * np.abs(x)) & (x != 0) & (counts > 1)
    return is_sum & (is_sum.sum(-1) >= half)[..., None], is_mean.sum(-1) >= np.maximum(half, 2)


def _is_proof(sizes: Vector) -> bool:
    """Whether sums of these sizes show a total by themselves."""
    large = sizes[sizes > 2.5]
    return len(large) > 1 and large.sum() >= 10


def _looks_like_total(cells: pl.DataFrame, i: int) -> bool:
    """Whether row `i` has a word for a total, or lacks a cell that the row above has."""
    if _has_word(cells, i, rf"{_TOTAL}|\w*[計计]"):
        return True
    return i > 1 and any(cell is None and above is not None for cell, above in zip(cells.row(i), cells.row(i - 1)))


def _has_word(cells: pl.DataFrame, i: int, word: str) -> bool:
    return any(re.search(rf"\b({word})\b", cell.lower()) for cell in cells.row(i) if isinstance(cell, str))


def _stack(numbers: Sequence[Vector], rows: slice) -> Matrix:
    """Some rows, with 0 for a missing number, and a last column of ones."""
    X = np.array([*(x[rows] for x in numbers), np.ones_like(numbers[0][rows])]).T
    X[np.isnan(X)] = 0
    return X


def _typical(x: Vector) -> float:
    """The median size of a column's first values that are not 0."""
    sizes = sorted(size for size in np.abs(x[:HEAD]).tolist() if size > 0)
    return sizes[len(sizes) // 2] if sizes else np.inf
