"""What the searches for subjects, series and copies share: their answer, and a column read as groups of rows."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from dualsvm.rows import Index, Matrix, Vector
from dualsvm.tables.columns import Cells, Column, Values, as_text
from dualsvm.tables.columns.dates import days, read_dates
from dualsvm.tables.columns.meaning import guess_columns
from dualsvm.tables.dataset import Dataset
from dualsvm.tables.messages import quote

SAMPLE = 20_000  # Rows among which subjects are looked for. Of a million, that leaves hundreds of pairs.
WITNESSES = 40  # Columns that are asked whether a code is a subject.
CONSTANT = 0.98  # The share of a column's variance that lies between groups, if it is constant within each.
MANY = 20  # Values. Fewer are an ordinary category, unless a name or a constant number says otherwise.


@dataclass(frozen=True, eq=False)
class Dependence:
    """Rows with one number in `groups` stay on one side of a split. Given a `time`, the latest are tested."""

    kind: Literal["random", "group", "copies", "time"] = "random"
    column: str | None = None
    reason: str = ""
    groups: Index | None = None
    time: Vector | None = None
    subject: str | None = None  # The column of the groups. It is no feature.
    has_copies: bool = False
    doubt: str = ""  # What hints at a dependence that the split ignores.

    def __getitem__(self, rows: Index) -> "Dependence":
        groups, time = (None if x is None else x[rows] for x in (self.groups, self.time))
        return replace(self, groups=groups, time=time)


def features_of(dataset: Dataset) -> dict[str, Cells]:
    return dataset.values.columns if isinstance(dataset.values, Values) else {}


def read_column(name: str, dataset: Dataset, rows: Any = slice(None)) -> Cells:
    """A feature's values. A column that was left out is read without complaint, since only its order matters."""
    if name in features_of(dataset):
        return features_of(dataset)[name][rows]
    raw = dataset.aside[name][rows]
    (column,) = guess_columns(raw.to_frame(), [name])
    if column.kind == "date":
        typed = raw.dtype != pl.String
        return Cells(column, days(raw) if typed else read_dates(raw, lambda cell, seen: seen or "day-first"))
    text = as_text(raw).str.strip_chars().str.to_lowercase()
    x = text.cast(pl.Float64, strict=False).to_numpy()
    if column.kind == "number" and np.mean(np.abs(x) < 2**53) > 0.9:
        return Cells(column, x)
    if text.n_unique() == len(text):  # The last part of P07_3 or anna_take3.wav may number the rows of a subject.
        text = text.str.replace(r"^(.+)[-_./][a-z]*[0-9]{1,3}([.][a-z][a-z0-9]{1,3})?$", "$1")
    codes = text.replace("", None).rank("dense").fill_null(0).to_numpy().astype(np.intp) - 1
    return Cells(Column(name, "category"), codes, tuple(text.drop_nulls().head(50)))


def groups_of(cells: Cells) -> Index:
    """The groups, numbered as they first appear. A row with no value is a group of its own."""
    if cells.column.kind == "text":
        raise ValueError(f"The column {quote(cells.column.name)} is free text, and cannot say which rows go together.")
    codes = np.unique(cells.x, return_inverse=True)[1]
    return renumbered(np.where(cells.missing, -1 - np.arange(len(codes)), codes))


def renumbered(codes: Matrix) -> Index:
    _, first, group = np.unique(codes, return_index=True, return_inverse=True)
    return first.argsort().argsort()[group]


def is_alias(cells: Cells, groups: Index) -> bool:
    """Whether a column of categories names the groups, but for a few namesakes."""
    size = groups.max() + 1
    if min(size, len(cells.levels)) < 0.9 * max(size, len(cells.levels)):
        return False
    of_group = np.empty(size, cells.x.dtype)
    of_group[groups] = cells.x
    return bool(np.mean(of_group[groups] == cells.x) >= CONSTANT)


def count_changes(x: Vector) -> int:
    return int(np.count_nonzero(np.diff(x)))
