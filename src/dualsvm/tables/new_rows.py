"""Rows for a model that exists: its columns are found by name, and read as they were in training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ..data import Index
from .dataset import read_libsvm
from .layout import ROW
from .notes import Note
from .reading import Data, Spelling, Table, name_of
from .sparse import is_libsvm
from .values import Cells, Column, Parser, Values, as_text, categories
from .words import count, locate, quote


@dataclass(frozen=True)
class Batch:
    """Some rows: their numbers in the file, their values, their target if it was asked for, and the cells to keep."""

    rows: Index
    values: Any
    target: Cells | None
    kept: list[pl.Series]


def read_rows(
    data: Data,
    columns: Sequence[Column] | None,
    target: Column | None,
    spelling: Spelling | None,
    notes: list[Note],
    keep: Sequence[str] = (),
    whole: bool = False,
) -> Iterator[Batch]:
    """Read `columns` of a table, or with None a LIBSVM file. Given a `target`, skip the rows that have none."""
    if (columns is None) != is_libsvm(data):
        kinds = ("a LIBSVM file", "a table") if columns is None else ("a table", "a LIBSVM file")
        raise ValueError(
            f"The model is for {kinds[0]}, but {name_of(data)} {'is not one' if columns is None else 'is ' + kinds[1]}."
        )
    if columns is None:
        if keep:
            raise ValueError("A LIBSVM file has no named columns to keep.")
        X, y, rows = read_libsvm(data)
        labels = None if target is None else Cells(target, y.to_numpy() * 1.0)
        if target is not None and target.kind == "category":
            labels = categories(target, as_text(y))
        yield Batch(rows, X, labels, [])
        return
    wanted = [*columns, *filter(None, [target])]
    table = Table(data, [column.name for column in wanted], spelling)
    places = locate([column.name for column in wanted], table.header, table.name)
    kept, parser, read, skipped = locate(keep, table.header, table.name), Parser(table), 0, 0
    for batch in [table.whole()] if whole else table.batches():
        parsed = parser.parse(batch, wanted, places)
        rows = batch[ROW].to_numpy().astype(np.intp)
        values = Values({cells.column.name: cells for cells in parsed[: len(columns)]})
        if target is None:
            yield Batch(rows, values, None, [batch[str(j)].alias(table.header[j]) for j in kept])
            continue
        has = ~parsed[-1].missing
        read, skipped = read + len(has), skipped + int((~has).sum())
        if has.any():
            yield Batch(rows[has], values[has], Values({"": parsed[-1]})[has].columns[""], [])
    notes += table.notes
    if target is not None and skipped:
        if skipped == read:
            raise ValueError(f"The target {quote(target.name)} has no values in {table.name}.")
        notes.append(Note("skipped", None, f"{count(skipped, 'row')} with no {quote(target.name)}"))
