"""From cells to values. Nothing is learnt here but how the file writes its numbers and dates."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from dualsvm.rows import Vector
from dualsvm.tables.columns import Cells, Column, as_text, categories, words
from dualsvm.tables.columns.dates import CLOCK, days, from_numbers, read_dates, read_times
from dualsvm.tables.columns.numbers import (
    decimal_of,
    finite,
    plain_numbers,
    read_inexact,
    read_numbers,
    read_ranges,
    unambiguous,
)
from dualsvm.tables.messages import quote
from dualsvm.tables.read import Table
from dualsvm.tables.spellings import NO_NUMBER, key


class Parser:
    """Reads `columns`, which are at `places` in the header, from one batch of a table."""

    def __init__(self, table: Table, batch: pl.DataFrame, columns: Sequence[Column], places: Sequence[int]) -> None:
        self.table = table
        self.habits = table.habits
        self.columns = columns
        self.names = list(map(str, places))
        self.cells = list(map(batch.get_column, self.names))
        self.texts = [c for c, column in zip(self.cells, columns) if column.kind == "number" and c.dtype == pl.String]

    def parse(self) -> list[Cells]:
        """The values of each column."""
        # Most columns hold plain numbers, and at most a mark for the missing ones. They are read all at once.
        plain: dict[str, Vector] = {}
        if self.texts and (mark := self._table_decimal):
            texts = pl.DataFrame(self.texts)
            numbers = plain_numbers(texts, mark)
            gaps = zip(numbers.null_count().row(0), texts.null_count().row(0))
            for j, (name, x, (unread, empty)) in enumerate(zip(texts.columns, finite(numbers.to_numpy()).T, gaps)):
                if unread == empty or _only_marks(self.texts[j].filter(numbers.to_series(j).is_null())):
                    plain[name] = x
            if mark == "comma":
                self.habits |= {column.name: mark for column, name in zip(self.columns, self.names) if name in plain}
        columns = zip(self.columns, self.cells, map(plain.get, self.names))
        parsed = (without_codes(self._column(column, cells, x)) for column, cells, x in columns)
        return [replace(cells, x=from_numbers(cells.x)) if cells.column.kind == "date" else cells for cells in parsed]

    def _column(self, column: Column, cells: pl.Series, x: Any) -> Cells:
        """`x` holds the numbers if they have been read already, and is otherwise None."""
        if column.kind == "category":
            return categories(column, as_text(cells))
        if column.kind == "text":
            return words(column, as_text(cells))
        # The unit "%" tells how this file writes the column, so that `new_rows` can compare it with training.
        column = replace(column, unit="") if column.unit == "%" else column
        dtype = cells.dtype
        if x is None and (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
            x = finite((cells if dtype == pl.Float64 else cells.cast(pl.Float64)).to_numpy())
        if x is not None:
            habit = self.habits.get(column.name, "")
            return Cells(column if habit == column.habit else replace(column, habit=habit), x)
        if dtype in (pl.Date, pl.Datetime):
            return Cells(column, days(cells))
        if dtype in (pl.Duration, pl.Time):
            return Cells(column, cells.cast(pl.Duration("ms")).to_physical().to_numpy() / 86_400_000)
        cells = as_text(cells)
        inexact = Counter[str]()
        if column.kind == "date":
            x = read_dates(cells, lambda cell, seen: self._date_order(column, cell, seen))
        elif column.unit == CLOCK:
            x = finite(read_times(cells))
        else:
            decimal = partial(self._decimal, column, cells)
            x = read_numbers(cells, column.unit, decimal)
            for read in (read_inexact, read_ranges) if column.rules >= 2 else ():
                if _unparsed(cells, x):
                    rest = np.flatnonzero(np.isnan(x) & cells.is_not_null().to_numpy())
                    x[rest] = read(cells.gather(rest), column.unit, decimal)
                    inexact.update(cells.gather(rest[~np.isnan(x[rest])]))
            for cell, n in _unparsed(cells, x) if column.literals else ():
                if key(cell) in column.literals and key(cell) not in column.missing_codes:
                    x[(cells == cell).fill_null(False).to_numpy()] = 0
                    inexact[cell] = n
            if 2 * cells.str.contains("%", literal=True).sum() > np.isfinite(x).sum():
                column = replace(column, unit="%")
        column = replace(column, habit=self.habits.get(column.name, ""))
        unparsed = tuple((cell, n) for cell, n in _unparsed(cells, x) if key(cell) not in column.missing_codes)
        return Cells(column, x, unparsed=unparsed, inexact=tuple(inexact.most_common()))

    @cached_property
    def _table_decimal(self) -> str | None:
        """The decimal mark of the table as a whole. Semicolons go with decimal commas, so they leave it open."""
        sample = chain.from_iterable(cells.head(50).to_list() for cells in self.texts[:: len(self.texts) // 20 + 1])
        seen = self.table.spelling.decimal or decimal_of(sample)
        trained = {column.habit for column in self.columns}
        return seen or (None if self.table.separator == ";" or "comma" in trained else "point")

    def _decimal(self, column: Column, cells: pl.Series, cell: str) -> str:
        """The decimal mark of a column in which `cell` reads either way."""
        found = self.table.spelling.decimal or decimal_of(unambiguous(cells)) or self.habits.get(column.name)
        found = found or self._other_decimals or self._likely_decimal(column, cells, cell)
        if not found:
            raise ValueError(
                f"{self.table.name}, column {quote(column.name)}: the mark in {quote(cell)} could be a decimal mark "
                "or separate thousands. Give --decimal point or --decimal comma."
            )
        self.habits[column.name] = found
        return found

    @cached_property
    def _other_decimals(self) -> str | None:
        """The mark that most of the table's columns show, if any shows one."""
        marks = Counter(filter(None, map(decimal_of, map(unambiguous, self.texts[:100]))))
        return marks.most_common(1)[0][0] if marks else None

    def _likely_decimal(self, column: Column, cells: pl.Series, cell: str) -> str | None:
        """When no cell tells: what the training file and the separator suggest."""
        separator = self.table.separator
        if column.habit and ("," in cell or separator not in (",", None)):  # Only if this file could share it.
            return column.habit
        if separator == "," or ("," not in cell and separator != ";"):
            return "point"
        if separator == ";" and cells.str.contains(",").sum() >= 0.9 * cells.count():
            return "comma"  # That is what the semicolons are for.
        return None

    def _date_order(self, column: Column, cell: str, seen: str | None) -> str:
        found = self.table.spelling.dates or seen or self.habits.get(column.name) or self._other_dates or column.habit
        if not found:
            raise ValueError(
                f"{self.table.name}, column {quote(column.name)}: dates such as {quote(cell)} fit both day-first and "
                "month-first. Give --dates day-first or --dates month-first."
            )
        self.habits[column.name] = found
        return found

    @cached_property
    def _other_dates(self) -> str | None:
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


def without_codes(cells: Cells) -> Cells:
    """Numbers with NaN for each of their column's codes for a missing value."""
    if not cells.column.missing_codes or cells.column.kind != "number":
        return cells
    codes = pl.Series(cells.column.missing_codes).cast(pl.Float64, strict=False).to_numpy()
    return replace(cells, x=np.where(np.isin(cells.x, codes), np.nan, cells.x))


def _only_marks(cells: pl.Series) -> bool:
    texts = cells.to_list() if len(cells) < 100 else cells.unique().to_list()
    return all(NO_NUMBER.fullmatch(key(cell or "")) for cell in texts)


def _unparsed(cells: pl.Series, x: Vector) -> tuple[tuple[str, int], ...]:
    unread = np.flatnonzero(np.isnan(x))
    found = Counter(cells.gather(unread).to_list() if len(unread) > cells.null_count() else ())
    return tuple((cell, n) for cell, n in found.most_common() if cell and not NO_NUMBER.fullmatch(key(cell)))
