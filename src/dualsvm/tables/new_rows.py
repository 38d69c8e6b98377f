"""Rows for a model that exists: its columns are found by name, and read as they were in training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from dualsvm.rows import Index
from dualsvm.tables.cleaning import Cleaning
from dualsvm.tables.layout import ROW
from dualsvm.tables.notes import Note
from dualsvm.tables.parsing import Parser
from dualsvm.tables.reading import Data, Spelling, Table, is_path, name_of
from dualsvm.tables.sparse import Scaling, is_libsvm, read_libsvm
from dualsvm.tables.surprises import Surprises
from dualsvm.tables.target import Target
from dualsvm.tables.totals import Sums
from dualsvm.tables.values import Cells, Column, Values, as_text, categories
from dualsvm.tables.words import count, quote


@dataclass(frozen=True)
class Batch:
    """Some rows: their numbers in the file, their values, their target if it was asked for, and the cells to keep."""

    rows: Index
    values: Any
    target: Cells | None
    kept: list[pl.Series]


def read_rows(
    data: Data,
    cleaning: Cleaning | Scaling,
    target: Target | None,
    spelling: Spelling | None,
    notes: list[Note],
    keep: Sequence[str] = (),
    whole: bool = False,
) -> Iterator[Batch]:
    """Read the values that `cleaning` takes, in batches or `whole`. Given a `target`, skip the rows that have none."""
    column, surprises = target.column if target else None, Surprises(cleaning, name_of(data))
    if isinstance(cleaning, Scaling):
        batches = _libsvm_rows(data, column, keep)
    elif is_libsvm(data):
        raise ValueError(f"The model is for a table with named columns, but {name_of(data)} is a LIBSVM file.")
    else:
        batches = _table_rows(data, cleaning.columns, column, spelling, notes, keep, whole)
    for batch in batches:
        surprises.add(batch.values)
        yield batch
    surprises.report(notes)


def _libsvm_rows(data: Data, target: Column | None, keep: Sequence[str]) -> Iterator[Batch]:
    if not is_path(data):
        raise ValueError("The model is for a LIBSVM file, not for a data frame.")
    if keep:
        raise ValueError("A LIBSVM file has no named columns to keep.")
    X, y, rows = read_libsvm(data)
    labels = None if target is None else Cells(target, y.cast(pl.Float64).to_numpy())
    if target is not None and target.kind == "category":
        labels = categories(target, as_text(y))
    yield Batch(rows, X, labels, [])


def _table_rows(
    data: Data,
    columns: list[Column],
    target: Column | None,
    spelling: Spelling | None,
    notes: list[Note],
    keep: Sequence[str],
    whole: bool,
) -> Iterator[Batch]:
    wanted = columns if target is None else [*columns, target]
    table = Table(data, [column.name for column in wanted], spelling)
    places = table.locate([column.name for column in wanted])
    kept, sums = table.locate(keep), Sums()
    used = skipped = 0
    for batch in [table.whole()] if whole else table.batches():
        parsed = Parser(table, batch, wanted, places).parse()
        is_data = np.ones(len(batch), bool)
        if is_path(data) and sums.end(parsed):
            is_data[-1] = False
            notes.append(Note("skipped", None, f"row {batch[ROW][-1]}: totals"))
        if target is not None:
            skipped += int(np.sum(is_data & parsed[-1].missing))
            is_data &= ~parsed[-1].missing
        if not is_data.all():
            batch, parsed = batch.filter(is_data), [cells[is_data] for cells in parsed]
        if len(batch):
            used += len(batch)
            yield Batch(
                batch[ROW].to_numpy().astype(np.intp),
                Values({cells.column.name: cells for cells in parsed[: len(columns)]}),
                None if target is None else parsed[-1],
                [batch[str(j)].alias(table.header[j]) for j in kept],
            )
    notes += table.notes
    if target is not None and skipped:
        if not used:
            raise ValueError(f"The target {quote(target.name)} has no values in {table.name}.")
        notes.append(Note("skipped", None, f"{count(skipped, 'row')} with no {quote(target.name)}"))
