"""From cells to values: numbers, days and category codes. Nothing is learnt here but how the file is spelt."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np
import polars as pl

from ..data import Index, Matrix, Vector
from .dates import days, read_dates
from .numbers import decimal_of, finite, plain_numbers, read_numbers, telling
from .reading import Table
from .words import MISSING, NO_NUMBER, key, quote

Kind = Literal["number", "date", "category"]


@dataclass(frozen=True)
class Column:
    """What one of the user's columns means. `habit` is its decimal mark or date order in the training file."""

    name: str
    kind: Kind
    unit: str = ""
    habit: str = ""


@dataclass(frozen=True)
class Cells:
    """The values of one column: floats with NaN where missing, or positions in `levels` with -1 where missing."""

    column: Column
    x: Matrix
    levels: tuple[str, ...] = ()  # Each category in its commonest spelling.
    strays: tuple[tuple[str, int], ...] = ()  # The texts that were neither a value nor a mark for none, counted.

    def __getitem__(self, rows: Any) -> "Cells":
        return Cells(self.column, self.x[rows], self.levels, self.strays)

    @property
    def missing(self) -> Matrix:
        return self.x < 0 if self.column.kind == "category" else np.isnan(self.x)

    def positions_in(self, levels: Sequence[str], unseen: int, missing: int) -> Index:
        """The position of each row's category among other `levels`."""
        known = {key(level): i for i, level in enumerate(levels)}
        return np.array([*(known.get(key(level), unseen) for level in self.levels), missing])[self.x]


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
        return len(next(iter(self.columns.values())).x), len(self.columns)

    def __getitem__(self, rows: Any) -> "Values":
        return Values({name: cells[rows] for name, cells in self.columns.items()})


class Parser:
    """Reads the batches of one table, and remembers from one to the next how it writes numbers and dates."""

    def __init__(self, table: Table) -> None:
        self.table, self.habits = table, dict[str, str]()

    def parse(self, batch: pl.DataFrame, columns: Sequence[Column], places: Sequence[int]) -> list[Cells]:
        """The values of `columns`, which are at `places` in the table's header."""
        return _Batch(self, batch, columns, places).parse()


class _Batch:
    def __init__(self, parser: Parser, batch: pl.DataFrame, columns: Sequence[Column], places: Sequence[int]) -> None:
        self.table, self.habits, self.columns = parser.table, parser.habits, columns
        self.cells = [batch.get_column(str(j)) for j in places]
        self.texts = [c for c, column in zip(self.cells, columns) if column.kind == "number" and c.dtype == pl.String]

    def parse(self) -> list[Cells]:
        # Most columns hold plain numbers, and at most a mark for the missing ones.
        plain, mark = {}, self.table_decimal
        for x, cells in zip(plain_numbers(pl.DataFrame(self.texts), mark) if mark else (), self.texts):
            if x.null_count() == cells.null_count() or _only_marks(cells.filter(x.is_null())):
                plain[x.name] = x
        if mark == "comma":
            self.habits |= {column.name: mark for column, c in zip(self.columns, self.cells) if c.name in plain}
        return [self.column(column, plain.get(c.name, c)) for column, c in zip(self.columns, self.cells)]

    def column(self, column: Column, cells: pl.Series) -> Cells:
        if column.kind == "category":
            return categories(column, as_text(cells))
        if (dtype := cells.dtype).is_numeric() or dtype in (pl.Boolean, pl.Null):
            x = (cells if dtype == pl.Float64 else cells.cast(pl.Float64)).to_numpy()
            return Cells(Column(column.name, column.kind, column.unit, self.habits.get(column.name, "")), finite(x))
        if dtype in (pl.Date, pl.Datetime):
            return Cells(column, days(cells))
        if cells.dtype in (pl.Duration, pl.Time):
            return Cells(column, cells.cast(pl.Duration("ms")).to_physical().to_numpy() / 86_400_000)
        cells = as_text(cells)
        if column.kind == "date":
            x = read_dates(cells, lambda cell, seen: self.date_order(column, cell, seen))
        else:
            x = read_numbers(cells, column.unit, lambda cell: self.decimal(column, cells, cell))
        return Cells(replace(column, habit=self.habits.get(column.name, "")), x, strays=_strays(cells, x))

    @cached_property
    def table_decimal(self) -> str | None:
        """The decimal mark of the table as a whole. Semicolons go with decimal commas, so they leave it open."""
        sample = chain.from_iterable(cells.head(50).to_list() for cells in self.texts[:: len(self.texts) // 20 + 1])
        seen = self.table.spelling.decimal or decimal_of(sample)
        trained = {column.habit for column in self.columns}
        return seen or (None if self.table.separator == ";" or "comma" in trained else "point")

    def decimal(self, column: Column, cells: pl.Series, cell: str) -> str:
        found = self.table.spelling.decimal or decimal_of(telling(cells)) or self.habits.get(column.name)
        if not found:
            others = Counter(filter(None, map(decimal_of, map(telling, self.texts[:100])))).most_common(1)
            usual = self.table.separator == "," or ("," not in cell and self.table.separator != ";")
            # The training file's habit counts only where this file could share it.
            habit = "" if "," not in cell and self.table.separator in (",", None) else column.habit
            found = others[0][0] if others else habit or ("point" if usual else None)
        if not found and self.table.separator == ";" and cells.str.contains(",").sum() >= 0.9 * cells.count():
            found = "comma"  # That is what the semicolons are for.
        if not found:
            raise ValueError(
                f"{self.table.name}, column {quote(column.name)}: the mark in {quote(cell)} could be a decimal mark "
                "or separate thousands. Give --decimal point or --decimal comma."
            )
        self.habits[column.name] = found
        return found

    def date_order(self, column: Column, cell: str, seen: str | None) -> str:
        found = self.table.spelling.dates or seen or self.habits.get(column.name) or self.other_dates or column.habit
        if not found:
            raise ValueError(
                f"{self.table.name}, column {quote(column.name)}: dates such as {quote(cell)} fit both day-first and "
                "month-first. Give --dates day-first or --dates month-first."
            )
        self.habits[column.name] = found
        return found

    @cached_property
    def other_dates(self) -> str | None:
        """The order that the table's columns of dates agree on, if any shows one."""
        orders: set[str | None] = set()

        def record(cell: str, seen: str | None) -> str:
            orders.add(seen)
            return ""

        for column, cells in zip(self.columns, self.cells):
            if column.kind == "date" and cells.dtype == pl.String:
                read_dates(cells, record)
        orders.discard(None)
        return orders.pop() if len(orders) == 1 else None


def categories(column: Column, cells: pl.Series) -> Cells:
    """Code the cells by category, whatever their case and spaces.

    >>> found = categories(Column("sex", "category"), pl.Series(["Male", "female", " MALE", "Male", "?"]))
    >>> found.levels, found.x.tolist()
    (('female', 'Male'), [1, 0, 1, 1, -1])
    """
    distinct = cells.unique().drop_nulls()
    positions = cells.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(len(distinct)).to_numpy()
    spellings, keys = distinct.to_list(), [key(spelling) for spelling in distinct]
    by_count = sorted(zip((-np.bincount(positions)).tolist(), spellings, keys), reverse=True)
    commonest = {k: spelling.strip() for _, spelling, k in by_count if not MISSING.fullmatch(k)}
    code = {k: i for i, k in enumerate(sorted(commonest, key=_in_order))}
    codes = np.array([*(code.get(k, -1) for k in keys), -1], np.int32)[positions]
    return Cells(column, codes, tuple(commonest[k] for k in code))


def as_text(cells: pl.Series) -> pl.Series:
    """Cells of any type as strings."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary, pl.Duration):
        return pl.Series([None if cell is None else str(cell) for cell in cells.to_list()], dtype=pl.String)
    return cells if cells.dtype == pl.String else cells.cast(pl.String)


def _in_order(text: str) -> tuple[float, str]:
    """Numbers by value, then words."""
    return float(text) if text.isascii() and text.removeprefix("-").replace(".", "", 1).isdigit() else np.inf, text


def _only_marks(cells: pl.Series) -> bool:
    return all(
        NO_NUMBER.fullmatch(key(cell or "")) for cell in (cells.to_list() if len(cells) < 100 else cells.unique())
    )


def _strays(cells: pl.Series, x: Vector) -> tuple[tuple[str, int], ...]:
    unread = np.flatnonzero(np.isnan(x))
    found = Counter(cells.gather(unread).to_list() if len(unread) > cells.null_count() else ())
    return tuple((cell, n) for cell, n in found.most_common() if cell and not NO_NUMBER.fullmatch(key(cell)))
