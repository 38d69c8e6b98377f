"""Rows for a model that exists: its columns are found by name, and read as they were in training."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from dualsvm.rows import Index
from dualsvm.tables.cleaning import Cleaning, Scaled, Scaling
from dualsvm.tables.columns import Cells, Column, Values, as_text, categories
from dualsvm.tables.columns.parsing import Parser, Sums
from dualsvm.tables.dataset import Target
from dualsvm.tables.messages import Note, count, listing, quote
from dualsvm.tables.options import Spelling
from dualsvm.tables.read import Data, Table, is_libsvm, is_path, name_of, read_libsvm
from dualsvm.tables.read.layout import ROW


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


class Surprises:
    """Counts them batch by batch, in bounded memory, so that each column is reported once."""

    def __init__(self, cleaning: Cleaning | Scaling, source: str) -> None:
        self.cleaning, self.source = cleaning, source
        self.holes, self.unusable, self.unused = Counter[str](), Counter[Any](), 0
        self.examples: dict[Any, list[str]] = {}

    def add(self, values: Any) -> None:
        """Look through a batch. Refuse it if a column is mostly unreadable: it must be some other column."""
        if isinstance(self.cleaning, Scaling):
            self.unused += self.cleaning.unused(values).size
            return
        for step in self.cleaning.steps:
            cells = values.columns[step.column.name]
            if isinstance(step, Scaled):
                texts = Counter(dict(cells.strays))
                self.holes[step.column.name] += int(cells.missing.sum()) - texts.total()
                if texts.total() > max(2, len(cells.x) / 2):
                    raise ValueError(
                        f"{self.source}, column {quote(step.column.name)}: most cells are not a {step.column.kind}, "
                        f"such as {quote(cells.strays[0][0])}."
                    )
                self._check_percent(step, cells)
            else:
                unknown = cells.x[cells.positions_in(step.levels, unseen=-1, missing=0) < 0]
                texts = Counter({cells.levels[i]: n for i, n in Counter(unknown.tolist()).items()})
            if texts:
                self.unusable[step.column] += texts.total()
                self.examples.setdefault(step.column, [text for text, _ in texts.most_common(3)])

    def _check_percent(self, step: Scaled, cells: Cells) -> None:
        """13% is read as 0.13, so a file that has only gained or lost the sign would be out by a factor of 100."""
        if cells.column.unit == step.column.unit or cells.missing.all():
            return
        size, trained = np.nanmean(np.abs(cells.x)), np.hypot(step.mean, step.scale)
        if step.column.unit == "%" and size > 10 * trained:
            fault = "had a % sign in training. Write 13 percent as 13% or 0.13"
        elif cells.column.unit == "%" and trained > max(1.5, 10 * size):
            fault = "had no % sign in training, and were too large for shares. Write 13 percent as 13"
        else:
            return
        raise ValueError(f"{self.source}, column {quote(step.column.name)}: its values {fault}.")

    def report(self, notes: list[Note]) -> None:
        """Add the missing values to `notes`, and warn of the rest."""
        for name, n in (+self.holes).items():
            notes.append(Note("filled", name, f"{count(n, 'missing value')} with the training median"))
        for column, n in self.unusable.items():
            fault = f"not read as a {column.kind}, and filled with the training median"
            fault = "in no category that the model knows" if column.kind == "category" else fault
            where = f"{self.source}, column {quote(column.name)}"
            warnings.warn(f"{where}: {count(n, 'value')} {fault} ({listing(self.examples[column])}).", stacklevel=3)
        if self.unused:
            ignored = f"ignored {count(self.unused, 'value')} of features that were always zero in training"
            warnings.warn(f"{self.source}: {ignored}.", stacklevel=3)
