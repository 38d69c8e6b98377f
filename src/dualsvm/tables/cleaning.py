"""From values to features: fill, encode and z-score, all as learnt from the training rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.rows import Index, Matrix, Vector, narrow, select_columns
from dualsvm.tables import limits
from dualsvm.tables.columns import Cells, Column, Values
from dualsvm.tables.messages import Note, count, listing


@dataclass(frozen=True, eq=False)
class Scaling:
    """Divide each feature by its largest size among the training rows. Unlike z-scores, this keeps the zeros.

    >>> scaling = Scaling.fit(sp.csr_array([[0.0, 4.0], [0.0, -8.0]]))
    >>> scaling.features, scaling.transform(sp.csr_array([[1.0, 2.0, 3.0]])).toarray().tolist()
    (['1'], [[0.25]])
    """

    used: Index  # The columns that are not zero throughout the training rows, ascending.
    scale: Vector

    @classmethod
    def fit(cls, values: sp.csr_array) -> "Scaling":
        X, used = narrow(values)
        scale = np.zeros(len(used))
        np.maximum.at(scale, X.indices, np.abs(X.data))
        if not scale.any():
            raise ValueError("There is nothing to learn from: every feature is zero in the training rows.")
        return cls(used[scale > 0].astype(np.intp), scale[scale > 0])

    @property
    def features(self) -> list[str]:
        """Each feature's index in the file."""
        return [str(j) for j in self.used]

    sources = features

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.used)

    def transform(self, values: sp.csr_array) -> sp.csr_array:
        """The features of `values`, which may be wider or narrower than the training rows."""
        X = self._select(values)[0]
        X.data /= self.scale[X.indices]
        return X

    def describe(self, values: sp.csr_array) -> Iterator[Note]:
        """What becomes of the file that this was fitted on."""
        yield Note("read", None, "a LIBSVM file: each feature is divided by its largest size, and zeros stay zeros")
        if unused := len(np.unique(self.unused(values))):
            yield Note("ignored", None, f"{count(unused, 'feature')}: zero in all the training rows")

    def unused(self, values: sp.csr_array) -> Index:
        """The column of each value that `transform` drops."""
        return values.indices[~self._select(values)[1] & (values.data != 0)]

    def _select(self, values: sp.csr_array) -> tuple[sp.csr_array, np.ndarray]:
        shape = values.shape[0], max(values.shape[1], int(self.used[-1]) + 1)
        return select_columns(sp.csr_array((values.data, values.indices, values.indptr), shape), self.used)


MOST_LEVELS = 100  # The commonest categories of a column get a feature each.


@dataclass(frozen=True)
class Scaled:
    """A column of numbers or dates: a missing value becomes `fill`, and then `x` becomes `(x - mean) / scale`."""

    column: Column
    fill: float
    mean: float
    scale: float

    @property
    def features(self) -> list[str]:
        return [self.column.name]

    def write(self, cells: Cells, out: Matrix) -> None:
        x = out[:, 0]
        np.subtract(cells.x, self.mean, out=x)
        x[np.isnan(x)] = self.fill - self.mean
        x /= self.scale

    def describe(self, cells: Cells) -> Iterator[Note]:
        if holes := int(cells.missing.sum()):
            values, strays = count(holes, "missing value"), dict(cells.strays)
            if strays:
                values += f" ({sum(strays.values()):,} unreadable: {listing(strays, most=3)})"
            median = "date" if self.column.kind == "date" else f"{self.fill:g}"
            yield Note("filled", self.column.name, f"{values} with the median {median}")


@dataclass(frozen=True)
class Encoded:
    """A column of categories: one 0/1 feature for each of `levels`, and one for "missing" if training saw that."""

    column: Column
    levels: tuple[str, ...]
    missing: bool

    @property
    def categories(self) -> tuple[str, ...]:
        return (*self.levels, "(missing)") if self.missing else self.levels

    @property
    def features(self) -> list[str]:
        return [f"{self.column.name} = {category}" for category in self.categories]

    def write(self, cells: Cells, out: Matrix) -> None:
        at = cells.positions_in(self.levels, unseen=-1, missing=len(self.levels) if self.missing else -1)
        rows = np.flatnonzero(at >= 0)
        out[rows, at[rows]] = 1

    def describe(self, cells: Cells) -> Iterator[Note]:
        name = self.column.name
        if holes := int(cells.missing.sum()):
            with_what = "a category of their own" if self.missing else "no category"
            yield Note("filled", name, f"{count(holes, 'missing value')} with {with_what}")
        if len(self.levels) == MOST_LEVELS < len(cells.levels):
            yield Note("ignored", name, f"all but the {MOST_LEVELS} commonest of {len(cells.levels):,} categories")


@dataclass(frozen=True)
class Cleaning:
    """One step for each column that varies among the training rows.

    >>> sizes = Cells(Column("size", "number"), np.array([1.0, np.nan, 3.0, 9.0]))
    >>> values = Values({"size": sizes})
    >>> cleaning = fit_cleaning(values[[0, 2]])
    >>> cleaning.features, cleaning.transform(values).ravel().tolist()
    (['size'], [-1.0, 0.0, 1.0, 7.0])
    """

    steps: tuple[Scaled | Encoded, ...]

    @property
    def columns(self) -> list[Column]:
        """The user's columns that are used."""
        return [step.column for step in self.steps]

    @property
    def features(self) -> list[str]:
        """The name of each feature."""
        return [feature for step in self.steps for feature in step.features]

    @property
    def sources(self) -> list[str]:
        """The user's column that each feature came from."""
        return [step.column.name for step in self.steps for _ in step.features]

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.sources)

    def transform(self, values: Values) -> Matrix:
        """The features of `values`, a row for each row."""
        shape = values.shape[0], self.width
        limits.check(shape[0] * shape[1], limits.TRAINING_CELLS, "Encoded, the table has more than {} cells.")
        X, start = np.zeros(shape, order="F"), 0  # Written a column at a time.
        for step in self.steps:
            stop = start + len(step.features)
            step.write(values.columns[step.column.name], X[:, start:stop])
            start = stop
        return X

    def describe(self, values: Values) -> Iterator[Note]:
        """What becomes of each column of the table that this was fitted on."""
        steps = {step.column.name: step for step in self.steps}
        for name, cells in values.columns.items():
            if name in steps:
                yield from steps[name].describe(cells)
            else:
                yield Note("left out", name, "empty" if cells.missing.all() else "constant in the training rows")


def fit_cleaning(values: Any) -> Cleaning | Scaling:
    """Learn the cleaning from some rows: `fit_cleaning(values[fold])`. `values` are `Values`, or a sparse matrix.

    >>> fit_cleaning(Values({"x": Cells(Column("x", "number"), np.array([1.0, 3.0]))})).steps[0].mean
    2.0
    """
    if not isinstance(values, Values):
        return Scaling.fit(values)
    steps = [_encoded(c) if c.column.kind == "category" else _scaled(c) for c in values.columns.values()]
    if not any(steps):
        raise ValueError(
            f"There is nothing to learn from: {listing(values.columns)} never varies in the training rows."
        )
    return Cleaning(tuple(filter(None, steps)))


def _scaled(cells: Cells) -> Scaled | None:
    x = np.sort(cells.x)  # Vectorised, and so quicker than the selection in np.median. NaN sorts last.
    n = int(x.searchsorted(np.nan))
    if not n or x[0] == x[n - 1]:
        return None
    x[n:] = fill = (x[(n - 1) // 2] + x[n // 2]) / 2
    mean = x.sum() / len(x)
    x -= mean
    return Scaled(cells.column, float(fill), float(mean), math.sqrt(np.square(x, out=x).sum() / len(x)) or 1.0)


def _encoded(cells: Cells) -> Encoded | None:
    missing, *counts = np.bincount(cells.x + 1, minlength=1 + len(cells.levels)).tolist()
    kept = sorted(i for i in np.argsort(np.negative(counts), kind="stable")[:MOST_LEVELS] if counts[i])
    if len(kept) + bool(missing) < 2:
        return None
    return Encoded(cells.column, tuple(cells.levels[i] for i in kept), bool(missing))
