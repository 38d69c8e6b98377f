"""A tally of the cells in new rows that a model cannot use."""

import warnings
from collections import Counter
from typing import Any

import numpy as np

from dualsvm.tables.cleaning import Cleaning, Scaled
from dualsvm.tables.notes import Note
from dualsvm.tables.sparse import Scaling
from dualsvm.tables.values import Cells
from dualsvm.tables.words import count, listing, quote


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
