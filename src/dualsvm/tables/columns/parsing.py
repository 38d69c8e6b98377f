"""From cells to values. Nothing is learnt here but how the file writes its numbers and dates."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np
import polars as pl

from dualsvm.rows import Vector
from dualsvm.tables.columns import Cells, Column, as_text, categories
from dualsvm.tables.columns.dates import CLOCK, days, read_dates, read_times
from dualsvm.tables.columns.numbers import decimal_of, finite, plain_numbers, read_numbers, telling
from dualsvm.tables.messages import quote
from dualsvm.tables.read import Table
from dualsvm.tables.spellings import NO_NUMBER, key


class Parser:
    """Reads `columns`, which are at `places` in the header, from one batch of a table."""

    def __init__(self, table: Table, batch: pl.DataFrame, columns: Sequence[Column], places: Sequence[int]) -> None:
        self.table, self.habits, self.columns = table, table.habits, columns
        self.cells = [batch.get_column(str(j)) for j in places]
        self.texts = [c for c, column in zip(self.cells, columns) if column.kind == "number" and c.dtype == pl.String]

    def parse(self) -> list[Cells]:
        """The values of each column."""
        # Most columns hold plain numbers, and at most a mark for the missing ones.
        plain, mark = {}, self._table_decimal
        numbers = plain_numbers(pl.DataFrame(self.texts), mark).get_columns() if mark else []
        for x, cells in zip(numbers, self.texts):
            if x.null_count() == cells.null_count() or _only_marks(cells.filter(x.is_null())):
                plain[x.name] = x
        if mark == "comma":
            self.habits |= {column.name: mark for column, c in zip(self.columns, self.cells) if c.name in plain}
        return [self._column(column, plain.get(c.name, c)) for column, c in zip(self.columns, self.cells)]

    def _column(self, column: Column, cells: pl.Series) -> Cells:
        if column.kind == "category":
            return categories(column, as_text(cells))
        # The unit "%" tells how this file writes the column, so that `surprises` can compare it with training.
        column = replace(column, unit="") if column.unit == "%" else column
        dtype = cells.dtype
        if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
            x = (cells if dtype == pl.Float64 else cells.cast(pl.Float64)).to_numpy()
            return Cells(Column(column.name, column.kind, column.unit, self.habits.get(column.name, "")), finite(x))
        if dtype in (pl.Date, pl.Datetime):
            return Cells(column, days(cells))
        if dtype in (pl.Duration, pl.Time):
            return Cells(column, cells.cast(pl.Duration("ms")).to_physical().to_numpy() / 86_400_000)
        cells = as_text(cells)
        if column.kind == "date":
            x = read_dates(cells, lambda cell, seen: self._date_order(column, cell, seen))
        elif column.unit == CLOCK:
            x = finite(read_times(cells))
        else:
            x = read_numbers(cells, column.unit, lambda cell: self._decimal(column, cells, cell))
            if 2 * cells.str.contains("%", literal=True).sum() > np.isfinite(x).sum():
                column = replace(column, unit="%")
        return Cells(replace(column, habit=self.habits.get(column.name, "")), x, strays=_strays(cells, x))

    @cached_property
    def _table_decimal(self) -> str | None:
        """The decimal mark of the table as a whole. Semicolons go with decimal commas, so they leave it open."""
        sample = chain.from_iterable(cells.head(50).to_list() for cells in self.texts[:: len(self.texts) // 20 + 1])
        seen = self.table.spelling.decimal or decimal_of(sample)
        trained = {column.habit for column in self.columns}
        return seen or (None if self.table.separator == ";" or "comma" in trained else "point")

    def _decimal(self, column: Column, cells: pl.Series, cell: str) -> str:
        """The decimal mark of a column in which `cell` reads either way."""
        found = self.table.spelling.decimal or decimal_of(telling(cells)) or self.habits.get(column.name)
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
        marks = Counter(filter(None, map(decimal_of, map(telling, self.texts[:100]))))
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


def _only_marks(cells: pl.Series) -> bool:
    texts = cells.to_list() if len(cells) < 100 else cells.unique().to_list()
    return all(NO_NUMBER.fullmatch(key(cell or "")) for cell in texts)


def _strays(cells: pl.Series, x: Vector) -> tuple[tuple[str, int], ...]:
    unread = np.flatnonzero(np.isnan(x))
    found = Counter(cells.gather(unread).to_list() if len(unread) > cells.null_count() else ())
    return tuple((cell, n) for cell, n in found.most_common() if cell and not NO_NUMBER.fullmatch(key(cell)))


class Sums:
    """The running sums of a table's numbers, to know a row of totals by its arithmetic, whatever it is called."""

    def __init__(self) -> None:
        self.sums, self.terms = Counter[str](), Counter[str]()

    def end(self, batch: Sequence[Cells]) -> bool:
        """Whether the last row of `batch` holds the sums of all the rows above it."""
        matches = []
        for cells in [c for c in batch if c.column.kind == "number"][:20]:
            x, name = np.nan_to_num(cells.x), cells.column.name
            self.sums[name] += x.sum()
            self.terms[name] += int(np.count_nonzero(x))
            # Centred columns sum to nothing, and one lone value is its own sum: neither is evidence.
            if x[-1] and self.terms[name] > 5:
                matches.append(abs(self.sums[name] - 2 * x[-1]) <= 1e-4 * abs(x[-1]))
        return bool(sum(matches) >= max(2, len(matches) / 2))
