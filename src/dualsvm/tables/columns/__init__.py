"""The second stage: what each column means, and its cells as numbers, days or category codes."""

from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import polars as pl
import scipy.sparse as sp

from dualsvm.rows import Index, Matrix
from dualsvm.tables.spellings import MISSING, key, number_key, tidy

Kind = Literal["number", "date", "category", "text"]
RULES = 2  # Under rules 1, <0.5 and 1.1M are unreadable, and 2.10 is the category 2.1.
_WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}]|[\w--[\p{Han}\p{Hiragana}\p{Katakana}]]+|[\p{Sc}\p{So}!?%]"
LONG_NUMBER = 5  # Digits. Such a number hardly recurs, so it counts as the word for all that are as long.


@dataclass(frozen=True)
class Column:
    """What one of the user's columns means, and how the training file wrote it."""

    name: str
    kind: Kind
    unit: str = ""
    habit: str = ""  # Its decimal mark or date order.
    missing_codes: tuple[str, ...] = ()  # Further marks for no value, such as -9999.
    literals: tuple[str, ...] = ()  # Usual marks for no value that are values here: the category NA, or ND for 0.
    rules: int = RULES  # A saved model reads cells by the rules that it was trained under.

    def is_missing(self, cell: str) -> bool:
        """Whether a cell of this column stands for no value."""
        text = key(cell)
        return text in self.missing_codes or (text not in self.literals and bool(MISSING.fullmatch(text)))


@dataclass(frozen=True)
class Cells:
    """The values of one column.

    Numbers and dates are floats, with NaN where missing. Categories are positions in `levels`, with -1 where missing.
    Texts are a sparse matrix that counts each of the words in `levels`.
    """

    column: Column
    x: Any
    levels: tuple[str, ...] = ()  # Each category in its commonest spelling.
    unparsed: tuple[tuple[str, int], ...] = ()  # The texts that were neither a value nor a mark for none, counted.
    inexact: tuple[tuple[str, int], ...] = ()  # Those read as the number that they name, such as <0.5.

    def __getitem__(self, rows: Any) -> "Cells":
        return Cells(self.column, self.x[rows], self.levels, self.unparsed, self.inexact)

    @property
    def missing(self) -> Matrix:
        if self.column.kind == "text":
            return np.diff(self.x.indptr) == 0
        return self.x < 0 if self.column.kind == "category" else np.isnan(self.x)

    def places_in(self, levels: Sequence[str]) -> list[int | None]:
        """The position of each of `self.levels` among other `levels`: as it is spelt, or else in any case."""
        if levels == self.levels:
            return list(range(len(levels)))
        spelt = {tidy(level): i for i, level in enumerate(levels)}
        by_key, by_number = (_if_alone(levels, form) for form in (key, number_key))

        def place(level: str) -> int | None:
            found = spelt.get(tidy(level), by_key.get(key(level)))
            if found is not None or (found := by_number.get(number_key(level))) is None:
                return found
            # A spreadsheet makes 11 of 011, but never 011 of 11.
            return found if len(level) < len(levels[found]) or self.column.rules < 2 else None

        return list(map(place, self.levels))

    def positions_in(self, levels: Sequence[str], unseen: int, missing: int) -> Index:
        """The position of each row's category among other `levels`."""
        return np.array([*(unseen if at is None else at for at in self.places_in(levels)), missing])[self.x]

    def merged(self, apart: Container[str] = ()) -> "Cells":
        """Make one category of the spellings that differ only in case, unless their key is in `apart`."""
        forms = [tidy(level) if key(level) in apart else key(level) for level in self.levels]
        if len(set(forms)) == len(forms):
            return self
        return _coded(self.column, np.where(self.x < 0, len(forms), self.x), self.levels, forms)


@dataclass(frozen=True)
class Values:
    """Columns of values, by name. `values[rows]` is a subset of the rows.

    >>> ages = Cells(Column("age", "number"), np.array([31.0, 45.0, 52.0]))
    >>> Values({"age": ages})[[0, 2]].columns["age"].x
    array([31., 52.])
    """

    columns: dict[str, Cells]

    @property
    def shape(self) -> tuple[int, int]:
        return next(iter(self.columns.values())).x.shape[0], len(self.columns)

    def __getitem__(self, rows: Any) -> "Values":
        return Values({name: cells[rows] for name, cells in self.columns.items()})


def categories(column: Column, cells: pl.Series) -> Cells:
    """Code the cells by category. Spellings that differ in case stay apart until they are `merged`.

    >>> found = categories(Column("sex", "category"), pl.Series(["Male", "female", " MALE", "Male", "?"])).merged()
    >>> found.levels, found.x.tolist()
    (('female', 'Male'), [1, 0, 1, 1, -1])
    """
    spellings = [spelling for spelling in cells.unique().to_list() if spelling is not None]
    forms = [None if column.is_missing(spelling) else tidy(spelling) for spelling in spellings]
    return _coded(column, positions_among(cells, spellings), spellings, forms)


def _coded(column: Column, positions: Index, spellings: Sequence[str], forms: Sequence[str | None]) -> Cells:
    """One level for each form, in its commonest spelling. A position past the last spelling is a missing value."""
    counts = np.bincount(positions, minlength=len(spellings)).tolist()
    by_count = sorted(range(len(spellings)), key=lambda i: (-counts[i], spellings[i]), reverse=True)
    commonest = {form: spellings[i].strip() for i in by_count if (form := forms[i]) is not None}
    code: dict[str | None, int] = {form: i for i, form in enumerate(sorted(commonest, key=_in_order))}
    codes = np.array([*(code.get(form, -1) for form in forms), -1], np.int32)[positions]
    return Cells(column, codes, tuple(commonest[form] for form in code if form is not None))


def words(column: Column, cells: pl.Series) -> Cells:
    """Count the words in each cell. Chinese and Japanese characters, currencies and emoji are a word each.

    >>> found = words(Column("note", "text"), pl.Series(["Win, win $12345!", None]))
    >>> found.levels, found.x.toarray().tolist()
    (('!', '$', '00000', 'win'), [[1.0, 1.0, 1.0, 2.0], [0.0, 0.0, 0.0, 0.0]])
    """
    lists = cells.fill_null("").str.normalize("NFKC").str.to_lowercase().str.extract_all(_WORD)
    found = lists.explode().drop_nulls()
    found = found.str.replace_all("[0-9]", "0").zip_with(found.str.contains(f"^[0-9]{{{LONG_NUMBER},}}$"), found)
    levels = found.unique().sort()
    ends = np.append(0, lists.list.len().to_numpy().astype(np.int64).cumsum())
    counts = sp.csr_array((np.ones(len(found)), positions_among(found, levels).copy(), ends), (len(cells), len(levels)))
    counts.sum_duplicates()
    return Cells(column, counts, tuple(levels))


@lru_cache(8)  # Each column of a table asks for the same rows.
def sample(n: int, size: int = 5000) -> Index:
    """Some of `n` rows, in order, and always the same. Not evenly spaced: a table may repeat with any period."""
    rows = np.arange(n) if n <= size else np.sort(np.random.default_rng(0).choice(n, size, replace=False))
    rows.flags.writeable = False
    return rows


def positions_among(cells: pl.Series, distinct: Sequence[str] | pl.Series) -> Matrix:
    """The position of each cell in `distinct`, which has them all. An empty cell comes after the last."""
    if len(cells) < 2000:  # Quicker than making a type.
        position = {text: i for i, text in enumerate([*distinct, None])}
        return np.fromiter(map(position.__getitem__, cells.to_list()), np.int32, len(cells))
    positions = cells.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32)
    return (positions.fill_null(len(distinct)) if cells.null_count() else positions).to_numpy()


def as_text(cells: pl.Series) -> pl.Series:
    """Cells of any type as strings."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary, pl.Duration):
        return pl.Series([None if cell is None else str(cell) for cell in cells.to_list()], dtype=pl.String)
    return cells if cells.dtype == pl.String else cells.cast(pl.String)


def _in_order(text: str) -> tuple[float, str, str]:
    """Numbers by value, then words."""
    is_number = text.isascii() and text.removeprefix("-").replace(".", "", 1).isdigit()
    return float(text) if is_number else np.inf, text.casefold(), text


def _if_alone(levels: Sequence[str], form: Callable[[str], str]) -> dict[str, int]:
    """The position of each level by its `form`, where no other level shares that."""
    forms = Counter(map(form, levels))
    return {form(level): i for i, level in enumerate(levels) if forms[form(level)] == 1}
