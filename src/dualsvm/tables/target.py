"""The column to predict: which task it sets, and its values as an estimator takes them."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from dualsvm.rows import Matrix
from dualsvm.tables import limits
from dualsvm.tables.values import Cells, Column
from dualsvm.tables.words import count, key, quote

Task = Literal["classification", "regression", "outliers"]
MOST_NUMBERED_CLASSES = 20  # More whole numbers than this are a quantity, unless the column's name says otherwise.


@dataclass(frozen=True)
class Target:
    """The target's column, with its labels as the user spelled them, or the mean and scale of its numbers."""

    column: Column
    labels: tuple[Any, ...] = ()
    mean: float = 0.0
    scale: float = 1.0
    majority: int = 0  # The position of the commonest label in training.

    def values(self, cells: Cells, unseen: list[str]) -> Matrix:
        """Numbers in the user's units, or positions among `labels` and then `unseen`, which grows to hold new ones."""
        if not self.labels:
            return cells.x
        known = [*map(str, self.labels), *unseen]
        keys = set(map(key, known))
        new = [level for level in cells.levels if key(level) not in keys]
        unseen += new
        advice = "Is it the column that the model was trained on?"
        limits.check(
            len(unseen), limits.CLASSES, "The target has more than {} labels that the model never saw.", advice
        )
        return cells.positions_in(known + new, -1, -1)

    def scaled(self, y: Matrix) -> Matrix:
        """`values` as the estimator takes them: numbers become z-scores."""
        return y if self.labels else (y - self.mean) / self.scale


def task_of(cells: Cells) -> Task:
    """Classes for text and for a few numbers that repeat; otherwise a quantity.

    >>> [task_of(Cells(Column("y", "number"), y)) for y in (np.arange(9.0) % 3, np.arange(9.0))]
    ['classification', 'regression']
    """
    if cells.column.kind == "category":
        return "classification"
    x = cells.x[~cells.missing]
    distinct = np.unique(x)
    most = limits.CLASSES if re.search(r"class|label|category", key(cells.column.name)) else MOST_NUMBERED_CLASSES
    few = len(distinct) <= min(most, len(x) / 3) and not np.any(distinct % 1)
    return "classification" if few or len(distinct) <= 2 else "regression"


def check_classes(name: str, classes: int, rows: int) -> None:
    """Refuse a target whose labels no classifier can learn."""
    if classes > limits.CLASSES or classes > max(10, rows / 2):
        raise ValueError(
            f"The target {quote(name)} has {count(classes, 'different label')} in {count(rows, 'row')}; the limit is "
            f"{limits.CLASSES}, with two rows or more to a label. If it is a quantity, give --task regression; "
            "if it is an identifier, pick another target; otherwise group the rare labels."
        )


def typed_labels(levels: tuple[str, ...], dtype: pl.DataType) -> tuple[Any, ...]:
    """Labels in the type that the user's frame has them in.

    >>> typed_labels(("0", "1"), pl.Int8()), typed_labels(("false", "true"), pl.Boolean())
    ((0, 1), (False, True))
    """
    if dtype == pl.Boolean:
        return tuple(level == "true" for level in levels)
    return tuple(map(int if dtype.is_integer() else float if dtype.is_float() else str, levels))
