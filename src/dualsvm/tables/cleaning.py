"""From values to features: fill, encode and z-score, all as learnt from the training rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.rows import Index, Matrix, Rows, Vector, narrow, select_columns
from dualsvm.tables import limits
from dualsvm.tables.columns import Cells, Column, Values, sample
from dualsvm.tables.columns.dates import as_date
from dualsvm.tables.messages import Note, count, listing

MOST_LEVELS = 100  # The commonest categories of a column get a feature each,
MOST_WORDS = 50_000  # and so do the commonest words of a text.
OFTEN_MISSING = 0.1  # The share of a column from which being missing may say something.
MARGIN = 0.1  # Of the training range. A value no further outside it is what any new sample holds.
WEEKDAYS = "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday"  # From day 0.
PERIODS = {"season": 365.2425, "time of day": 1.0}  # In days.


class NothingToLearn(ValueError):
    """The training rows are all alike, in their features or in their target."""


@dataclass(frozen=True)
class Scaled:
    """A column of numbers or dates: a missing value becomes `fill`, and then `x` becomes `(x - mean) / scale`.

    Each of `extras` adds features: "missing" a 0/1 flag, "weekday" seven, and one of `PERIODS` a sine and a cosine.
    """

    column: Column
    fill: float
    mean: float
    scale: float
    low: float = -math.inf  # The training range.
    high: float = math.inf
    unusable: float = 1.0  # The share of the training rows with no value.
    extras: tuple[str, ...] = ()

    @property
    def features(self) -> list[str]:
        if not self.extras:
            return [self.column.name]
        parts = {"missing": ["= (missing)"], "weekday": [f"= {day}" for day in WEEKDAYS]}
        suffixes = (parts.get(extra, [f"({extra}, sine)", f"({extra}, cosine)"]) for extra in self.extras)
        return [self.column.name, *(f"{self.column.name} {suffix}" for suffix in chain(*suffixes))]

    @property
    def formula(self) -> str:
        """What the column becomes, in short."""
        x = "day number" if self.column.kind == "date" else "x"
        sign = "+" if self.mean < 0 else "\N{MINUS SIGN}"
        extras = ["whether it is missing" if extra == "missing" else f"its {extra}" for extra in self.extras]
        return "; ".join([f"({x} {sign} {abs(self.mean):.5g}) / {self.scale:.5g}", *extras])

    def write(self, cells: Cells, out: Matrix) -> None:
        x = out[:, 0]
        np.subtract(cells.x, self.mean, out=x)
        x[np.isnan(x)] = self.fill - self.mean
        x /= self.scale
        for j, feature in enumerate((each for extra in self.extras for each in self._extra(extra, cells.x)), 1):
            out[:, j] = np.nan_to_num(feature)

    @staticmethod
    def _extra(extra: str, x: Vector) -> list[Vector]:
        if extra == "missing":
            return [np.isnan(x)]
        if extra == "weekday":
            return [x // 1 % 7 == day for day in range(7)]
        angle = 2 * np.pi * (x % PERIODS[extra]) / PERIODS[extra]
        return [np.sin(angle), np.cos(angle)]

    def is_outside(self, cells: Cells) -> Matrix:
        """Which values lie well outside the training range."""
        margin = MARGIN * (self.high - self.low)
        return (cells.x < self.low - margin) | (cells.x > self.high + margin)

    def shown(self, x: float) -> str:
        """A value as the user knows it."""
        return as_date(x) if self.column.kind == "date" else f"{x:g}"

    def describe(self, cells: Cells) -> Iterator[Note]:
        if holes := int(cells.missing.sum()):
            values = count(holes, "missing value")
            unparsed = dict(cells.unparsed)
            if unparsed:
                values += f" ({sum(unparsed.values()):,} unreadable: {listing(unparsed, most=3)})"
            yield Note("filled", self.column.name, f"{values} with the median {self.shown(self.fill)}")


@dataclass(frozen=True)
class Encoded:
    """A column of categories: one 0/1 feature for each of `levels`, and one for "missing" if training saw that."""

    column: Column
    levels: tuple[str, ...]
    missing: bool
    unusable: float = 1.0  # The share of new rows that the training rows expect to be blank, or in no known category.

    @property
    def categories(self) -> tuple[str, ...]:
        return (*self.levels, "(missing)") if self.missing else self.levels

    @property
    def features(self) -> list[str]:
        return [f"{self.column.name} = {category}" for category in self.categories]

    @property
    def formula(self) -> str:
        """What the column becomes, in short."""
        return f"0 or 1 for each of {listing(self.categories, most=4)}"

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
class Words:
    """A column of free text, as tf-idf: `(1 + log(count)) * weight` for each of `words`, in a row of length 1."""

    column: Column
    words: tuple[str, ...]
    weights: tuple[float, ...]
    unusable: float = 1.0  # The share of the training rows with no text.

    @property
    def features(self) -> list[str]:
        return [f"{self.column.name} has {word}" for word in self.words]

    @property
    def formula(self) -> str:
        """What the column becomes, in short."""
        return f"the tf-idf of {count(len(self.words), 'word')}"

    def block(self, cells: Cells) -> sp.csr_array:
        position = {word: j for j, word in enumerate(self.words)}
        columns = np.array([position.get(word, -1) for word in cells.levels], np.intp)[cells.x.indices]
        known = columns >= 0
        n = cells.x.shape[0]
        rows = np.arange(n).repeat(np.diff(cells.x.indptr))[known]
        columns = columns[known]
        x = (1 + np.log(cells.x.data[known])) * np.array(self.weights)[columns]
        return sp.csr_array((x / np.sqrt(np.bincount(rows, x**2))[rows], (rows, columns)), (n, len(self.words)))

    def describe(self, cells: Cells) -> Iterator[Note]:
        yield Note("read", self.column.name, f"free text, as {self.formula}")


Step = Scaled | Encoded | Words


@dataclass(frozen=True)
class Cleaning:
    """One step for each column that varies among the training rows.

    >>> sizes = Cells(Column("size", "number"), np.array([1.0, np.nan, 3.0, 9.0]))
    >>> values = Values({"size": sizes})
    >>> cleaning = fit_cleaning(values[[0, 2]])
    >>> cleaning.features, cleaning.transform(values).ravel().tolist()
    (['size'], [-1.0, 0.0, 1.0, 7.0])
    """

    steps: tuple[Step, ...]  # Those of free text come last.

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

    @cached_property
    def width(self) -> int:
        """The number of features."""
        return len(self.sources)

    @cached_property
    def dense_width(self) -> int:
        """The number of features that are not words."""
        return sum(len(step.features) for step in self.steps if not isinstance(step, Words))

    def transform(self, values: Values) -> Rows:
        """The features of `values`, a row for each row. They are sparse if there is free text."""
        shape = values.shape[0], self.dense_width
        limits.check(shape[0] * shape[1], limits.TRAINING_CELLS, "Encoded, the table has more than {} cells.")
        X = np.zeros(shape, order="F")  # Written a column at a time.
        start = 0
        texts = []
        for step in self.steps:
            cells = values.columns[step.column.name]
            if isinstance(step, Words):
                texts.append(step.block(cells))
            else:
                stop = start + len(step.features)
                step.write(cells, X[:, start:stop])
                start = stop
        return sp.hstack([sp.csr_array(X), *texts], format="csr") if texts else X

    def describe(self, values: Values) -> Iterator[Note]:
        """What becomes of each column of the table that this was fitted on."""
        steps = {step.column.name: step for step in self.steps}
        for name, cells in values.columns.items():
            if name in steps:
                yield from steps[name].describe(cells)
            else:
                yield Note("left out", name, "empty" if cells.missing.all() else "constant in the training rows")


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
            raise NothingToLearn("There is nothing to learn from: every feature is zero in the training rows.")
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


def fit_cleaning(values: Any, extras: bool = False) -> Cleaning | Scaling:
    """Learn the cleaning from some rows: `fit_cleaning(values[fold])`. `values` are `Values`, or a sparse matrix.

    `extras` adds the features that suit a model which learns what matters: weekdays, seasons, and flags for gaps.

    >>> fit_cleaning(Values({"x": Cells(Column("x", "number"), np.array([1.0, 3.0]))})).steps[0].mean
    2.0
    """
    if not isinstance(values, Values):
        return Scaling.fit(values)
    fits: dict[str, Callable[[Cells], Step | None]] = {"category": _encoded, "text": _words}
    scaled = partial(_scaled, wants_extras=extras)
    steps = [step for cells in values.columns.values() if (step := fits.get(cells.column.kind, scaled)(cells))]
    if not steps:
        fault = f"{listing(values.columns)} never varies in the training rows"
        raise NothingToLearn(f"There is nothing to learn from: {fault}.")
    return Cleaning(tuple(sorted(steps, key=lambda step: isinstance(step, Words))))


def _scaled(cells: Cells, wants_extras: bool) -> Scaled | None:
    x = np.sort(cells.x)  # Vectorised, and so quicker than the selection in np.median. NaN sorts last.
    n = int(x.searchsorted(np.nan))
    if not n or _is_constant(x[:n]):
        return None
    low = float(x[0])
    high = float(x[n - 1])
    gaps = 1 - n / len(x)
    # A code may have meant "never" or "more than this", which the median would hide.
    is_flagged = (gaps and cells.column.missing_codes) or (wants_extras and gaps >= OFTEN_MISSING)
    extras = ["missing"] * bool(is_flagged)
    if wants_extras and cells.column.kind == "date":
        extras += _cycles(x[:n])
    x[n:] = fill = (x[(n - 1) // 2] + x[n // 2]) / 2
    mean = x.sum() / len(x)
    x -= mean
    scale = math.sqrt(np.square(x, out=x).sum() / len(x)) or 1.0
    return Scaled(cells.column, float(fill), float(mean), scale, low, high, gaps, tuple(extras))


def _is_constant(x: Vector) -> bool:
    """Whether sorted numbers differ only by rounding, which a z-score would blow up to the size of a true feature."""
    spread = x[-1] - x[0]
    size = max(-x[0], x[-1])
    if size < 1e-9:  # What is left of a difference of equal numbers is a few of their last bits.
        return not spread or bool(0 in x and np.allclose(x * 2**60, np.round(x * 2**60), 1e-12, 0))
    if spread > 3e-3 * size or (spread >= 1 and size < 2**53):
        return False
    if spread <= 1e-13 * size:  # In float64.
        return True
    distinct = len(np.unique(x))
    is_whole = x[len(x) // 2] in (1, 100)  # A sum of shares, each rounded to a few digits.
    return bool((is_whole and distinct <= 5) or (spread <= 1e-6 * size and distinct <= 10))  # Or in float32.


def _cycles(days: Vector) -> list[str]:
    """The cycles that sorted dates go round, and vary in."""
    span = days[-1] - days[0]
    some = days[sample(len(days))]
    shown = {
        "weekday": span >= 13 and np.ptp(some // 1 % 7) > 0 and np.min(np.diff(np.unique(some // 1))) < 7,
        "season": span >= 330 and np.ptp(some % PERIODS["season"]) > 30,
        "time of day": span >= 1 and np.ptp(some % 1) > 0,
    }
    return [cycle for cycle in shown if shown[cycle]]


def _encoded(cells: Cells) -> Encoded | None:
    missing, *counts = np.bincount(cells.x + 1, minlength=1 + len(cells.levels)).tolist()
    kept = sorted(i for i in np.argsort(np.negative(counts), kind="stable")[:MOST_LEVELS] if counts[i])
    if len(kept) + bool(missing) < 2:
        return None
    known = sum(counts[i] for i in kept if counts[i] > 1)  # New categories turn up as often as lone ones did.
    return Encoded(cells.column, tuple(cells.levels[i] for i in kept), bool(missing), 1 - known / len(cells.x))


def _words(cells: Cells) -> Words | None:
    n = cells.x.shape[0]
    rows = np.bincount(cells.x.indices, minlength=len(cells.levels))
    kept = np.sort(np.argsort(-rows, kind="stable")[:MOST_WORDS])
    if not len(kept := kept[rows[kept] > 1]):  # A word in one row links it to no other.
        return None
    weights = 1 + np.log((1 + n) / (1 + rows[kept]))
    return Words(
        cells.column, tuple(cells.levels[j] for j in kept), tuple(weights.tolist()), float(cells.missing.mean())
    )
