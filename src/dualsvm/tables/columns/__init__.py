"""The second stage: what each column means, and its cells as numbers, days or category codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from dualsvm.rows import Index, Matrix
from dualsvm.tables.spellings import MISSING, key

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


def categories(column: Column, cells: pl.Series) -> Cells:
    """Code the cells by category, whatever their case and spaces.

    >>> found = categories(Column("sex", "category"), pl.Series(["Male", "female", " MALE", "Male", "?"]))
    >>> found.levels, found.x.tolist()
    (('female', 'Male'), [1, 0, 1, 1, -1])
    """
    spellings = [spelling for spelling in cells.unique().to_list() if spelling is not None]
    positions, keys = positions_among(cells, spellings), list(map(key, spellings))
    by_count = sorted(zip((-np.bincount(positions)).tolist(), spellings, keys), reverse=True)
    commonest = {k: spelling.strip() for _, spelling, k in by_count if not MISSING.fullmatch(k)}
    code = {k: i for i, k in enumerate(sorted(commonest, key=_in_order))}
    codes = np.array([*(code.get(k, -1) for k in keys), -1], np.int32)[positions]
    return Cells(column, codes, tuple(commonest[k] for k in code))


def positions_among(cells: pl.Series, distinct: Sequence[str] | pl.Series) -> Matrix:
    """The position of each cell in `distinct`, which has them all. An empty cell comes after the last."""
    positions = cells.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32)
    return (positions.fill_null(len(distinct)) if cells.null_count() else positions).to_numpy()


def as_text(cells: pl.Series) -> pl.Series:
    """Cells of any type as strings."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary, pl.Duration):
        return pl.Series([None if cell is None else str(cell) for cell in cells.to_list()], dtype=pl.String)
    return cells if cells.dtype == pl.String else cells.cast(pl.String)


def _in_order(text: str) -> tuple[float, str]:
    """Numbers by value, then words."""
    is_number = text.isascii() and text.removeprefix("-").replace(".", "", 1).isdigit()
    return float(text) if is_number else np.inf, text
