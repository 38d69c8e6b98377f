"""Rows for a model that exists: its columns are found by name, and read as they were in training."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
import polars as pl

from dualsvm.rows import Index, Vector
from dualsvm.tables.cleaning import Cleaning, Encoded, Scaled, Scaling, Words
from dualsvm.tables.columns import Cells, Column, Values, as_text, categories
from dualsvm.tables.columns.numbers import are_new_codes
from dualsvm.tables.columns.parsing import Parser
from dualsvm.tables.dataset import Target
from dualsvm.tables.messages import Note, count, listing, quote
from dualsvm.tables.options import ReadOptions
from dualsvm.tables.read import Data, Table, is_libsvm, is_path, name_of, read_libsvm
from dualsvm.tables.read.layout import ROW, Totals, skipped_rows
from dualsvm.tables.spellings import vector_of

WHOLLY = 20  # Rows. A column that is of no use in as many is a mistake, unless it was of no use in training either:
PLAUSIBLE = 0.5  # in this share of the rows.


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
    spelling: ReadOptions | None,
    notes: list[Note],
    keep: Sequence[str] = (),
    whole: bool = False,
    strict: bool = False,
) -> Iterator[Batch]:
    """Read the values that `cleaning` takes, in batches or `whole`. Given a `target`, skip the rows that have none.

    If `strict`, a short row is an error, and so is a column of no use. Where there is a score, it shows such faults.
    """
    column = target.column if target else None
    if isinstance(cleaning, Scaling):
        yield _libsvm_rows(data, cleaning, column, keep)
        return
    if is_libsvm(data):
        raise ValueError(f"The model is for a table with named columns, but {name_of(data)} is a LIBSVM file.")
    wanted = cleaning.columns if column is None else [*cleaning.columns, column]
    table = Table(data, [column.name for column in wanted], spelling, strict)
    unusable = UnusableCells(cleaning, table.name)
    for batch, following in pairwise(chain(_table_rows(table, wanted, target, keep, whole, is_path(data)), [None])):
        assert batch is not None
        batch = replace(batch, values=_without_new_codes(batch.values, cleaning))
        unusable.add(batch)
        if strict and following is None:  # Before the last batch, so that a short file gets no answers at all.
            unusable.refuse_useless_columns()
        yield batch
    notes += table.notes
    unusable.report(notes, is_scored=target is not None)


def _without_new_codes(values: Values, cleaning: Cleaning) -> Values:
    """A code such as -9999 is no value, though training had none."""
    columns = dict(values.columns)
    for step in cleaning.steps:
        cells = columns[step.column.name]
        if isinstance(step, Scaled) and (is_code := are_new_codes(cells.x, step.low, step.high)).any():
            columns[step.column.name] = replace(cells, x=np.where(is_code, np.nan, cells.x))
    return Values(columns)


def _libsvm_rows(data: Data, scaling: Scaling, target: Column | None, keep: Sequence[str]) -> Batch:
    if not is_path(data):
        raise ValueError("The model is for a LIBSVM file, not for a data frame.")
    if keep:
        raise ValueError("A LIBSVM file has no named columns to keep.")
    X, y, rows = read_libsvm(data)
    labels = None if target is None else Cells(target, y.cast(pl.Float64).to_numpy())
    if target is not None and target.kind == "category":
        labels = categories(target, as_text(y))
    if unused := scaling.unused(X).size:
        ignored = f"ignored {count(unused, 'value')} of features that were always zero in training"
        warnings.warn(f"{name_of(data)}: {ignored}.", stacklevel=3)
    return Batch(rows, X, labels, [])


def _table_rows(
    table: Table, wanted: list[Column], target: Target | None, keep: Sequence[str], whole: bool, is_file: bool
) -> Iterator[Batch]:
    places = table.locate([column.name for column in wanted])
    kept = table.locate(keep)
    totals = Totals() if is_file and not table.spelling.all_rows else None  # Each row of a frame gets its answer.
    used = skipped = 0
    for batch in [table.whole()] if whole else table.batches():
        parsed = Parser(table, batch, wanted, places).parse()
        is_data = np.ones(len(batch), bool)
        if totals and (found := totals.find(_numbers(parsed, batch, places), batch)):
            is_data[found] = False
            table.notes.append(skipped_rows(batch[ROW].gather(found).to_list(), "totals"))
        if target is not None:
            skipped += int(np.sum(is_data & parsed[-1].missing))
            is_data &= ~parsed[-1].missing
        if not is_data.all():
            batch = batch.filter(is_data)
            parsed = [cells[is_data] for cells in parsed]
        if len(batch):
            used += len(batch)
            truth = None if target is None else parsed.pop()
            copies = [table.as_shown(batch[str(j)]).alias(table.header[j]) for j in kept]
            values = Values({cells.column.name: cells for cells in parsed})
            yield Batch(batch[ROW].to_numpy().astype(np.intp), values, truth, copies)
    if target is not None and skipped:
        name = quote(target.column.name)
        if not used:
            raise ValueError(f"The target {name} has no values in {table.name}.")
        table.notes.append(Note("skipped", None, f"{count(skipped, 'row')} with no {name}"))


def _numbers(parsed: list[Cells], batch: pl.DataFrame, places: list[int]) -> list[Vector]:
    """The numbers by which a total is known. If the model reads too few, those in the file's other columns help."""
    numbers = [cells.x for cells in parsed if cells.column.kind == "number"]
    if len(numbers) < 2:
        others = batch.drop(ROW, *map(str, places)).select(pl.col(pl.String))
        numbers += [x.cast(pl.Float64, strict=False).to_numpy() for x in others.get_columns()[:10]]
    return numbers


class UnusableCells:
    """Counts the cells that a model cannot use, batch by batch in bounded memory, to report each column once."""

    def __init__(self, cleaning: Cleaning, source: str) -> None:
        self.steps = {step.column.name: step for step in cleaning.steps}
        self.source = source
        self.rows = 0
        self.blank = Counter[str]()
        self.unknown = Counter[str]()  # Unreadable, or in no category of the model's.
        self.outside = Counter[str]()  # Of the training range.
        self.unknown_texts: dict[str, list[str]] = {}
        self.outside_rows: dict[str, list[int]] = defaultdict(list)

    def add(self, batch: Batch) -> None:
        """Look through a batch. Refuse it if a column is mostly unreadable: it must be some other column."""
        self.rows += len(batch.rows)
        for name, step in self.steps.items():
            cells = batch.values.columns[name]
            unknown = Counter(dict(cells.unparsed))
            self.blank[name] += max(0, int(cells.missing.sum()) - unknown.total())
            if isinstance(step, Scaled):
                if unknown.total() > max(2, len(cells.x) / 2):
                    fault = f"most cells are not a {step.column.kind}, such as {quote(cells.unparsed[0][0])}"
                    raise ValueError(f"{self._where(name)}: {fault}.")
                self._check_percent(step, cells)
                outside = batch.rows[step.is_outside(cells)]
                self.outside[name] += len(outside)
                self.outside_rows[name] = [*self.outside_rows[name], *outside[:5].tolist()][:5]
            elif isinstance(step, Encoded):
                unseen = cells.x[cells.positions_in(step.levels, unseen=-1, missing=0) < 0]
                unknown = Counter({cells.levels[i]: n for i, n in Counter(unseen.tolist()).items()})
            if unknown:
                self.unknown[name] += unknown.total()
                self.unknown_texts.setdefault(name, [text for text, _ in unknown.most_common(3)])

    def refuse_useless_columns(self) -> None:
        """Refuse a column that is blank or unknown in every row, where training makes that implausible."""
        for name, step in self.steps.items():
            if self.blank[name] + self.unknown[name] >= self.rows >= WHOLLY and step.unusable < PLAUSIBLE:
                fault = f"all {self.rows:,} cells are blank, or marked as missing"
                if self.unknown[name]:
                    fault = f"the model knows none of its values ({listing(self.unknown_texts[name])})"
                    fault += f"; training had {listing(step.levels)}" if isinstance(step, Encoded) else ""
                raise ValueError(f"{self._where(name)}: {fault}. To predict without it, give --force.")

    def report(self, notes: list[Note], is_scored: bool) -> None:
        """Add the missing values to `notes`, and warn of the rest."""
        for name, n in {vector_of(name): n for name, n in self.blank.items() if n}.items():
            if n == self.rows:
                self._warn(name, "every cell is blank, so the answers do without it")
            elif not isinstance(self.steps.get(name), Encoded | Words):
                notes.append(Note("filled", name, f"{count(n, 'missing value')} with the training median"))
        for name, n in self.unknown.items():
            kind = self.steps[name].column.kind
            fault = f"not read as a {kind}, and filled with the training median"
            fault = "in no category that the model knows" if kind == "category" else fault
            self._warn(name, f"{count(n, 'value')} {fault} ({listing(self.unknown_texts[name])})")
        for name, n in (+self.outside).items():
            step = self.steps[name]
            rows = ", ".join(map(str, self.outside_rows[name])) + ", ..." * (n > 5)
            assert isinstance(step, Scaled)
            where = f"{count(n, 'value')} outside the training range, {step.shown(step.low)} to {step.shown(step.high)}"
            if is_scored:  # The score shows whether it matters.
                notes.append(Note("read", name, where))
            else:
                self._warn(name, f"{where} ({'rows' if n > 1 else 'row'} {rows}). Trust those answers less")

    def _check_percent(self, step: Scaled, cells: Cells) -> None:
        """13% is read as 0.13, so a file that has only gained or lost the sign would be out by a factor of 100."""
        if cells.column.unit == step.column.unit or cells.missing.all():
            return
        size = np.nanmean(np.abs(cells.x))
        trained = np.hypot(step.mean, step.scale)
        if step.column.unit == "%" and size > 10 * trained:
            fault = "had a % sign in training. Write 13 percent as 13% or 0.13"
        elif cells.column.unit == "%" and trained > max(1.5, 10 * size):
            fault = "had no % sign in training, and were too large for shares. Write 13 percent as 13"
        else:
            return
        raise ValueError(f"{self._where(step.column.name)}: its values {fault}.")

    def _where(self, name: str) -> str:
        return f"{self.source}, column {quote(name)}"

    def _warn(self, name: str, fault: str) -> None:
        warnings.warn(f"{self._where(name)}: {fault}.", stacklevel=4)
