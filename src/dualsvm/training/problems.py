"""A learning problem as a list of machines, and the way back from their multipliers to a model.

There is a machine for each pair of classes, or for each target. Each is one dual problem on some of the training rows.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualsvm.kernels.formulas import Kernel
from dualsvm.model.model import Model
from dualsvm.model.pairs import coefficient_row, pair_classes
from dualsvm.rows import CHUNK, Index, Matrix, Rows, Vector, spans, take
from dualsvm.runtime.threads import Pool


def starts_of(sizes: Index) -> Index:
    """Where each of some runs begins when they are laid end to end, and where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.intp)
    sizes.cumsum(out=starts[1:])
    return starts


def ranges(firsts: Index, sizes: Index) -> Index:
    """The ranges that begin at `firsts`, one after the other.

    >>> ranges(np.array([5, 0]), np.array([2, 3]))
    array([5, 6, 0, 1, 2])
    """
    starts = starts_of(sizes)
    return np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(sizes)


class Machines(NamedTuple):
    """Machines as flat arrays. Machine m has the entries from `starts[m]` to `starts[m + 1]`."""

    starts: Index
    rows: Index  # Of the Gram. One class comes after the other.
    y: Vector  # A target, or the class as 1 or -1.
    weight: Vector  # A row of weight 0 only has its value computed.
    guess: Vector | None = None  # At the coefficients.
    path: int = 1  # So many machines in a row differ only in a rising C. Each starts from the one before.

    @property
    def sizes(self) -> Index:
        return self.starts[1:] - self.starts[:-1]

    def sums(self, values: Matrix) -> Vector:
        """Add up one value for each entry, machine by machine."""
        return np.add.reduceat(values, self.starts[:-1], dtype=np.float64)

    def spread(self, values: Matrix) -> Matrix:
        """Repeat one value for each machine, entry by entry."""
        return values.repeat(self.sizes)

    def take(self, entries: Index | slice, sizes: Index) -> "Machines":
        """Machines of these sizes, made of these entries."""
        guess = None if self.guess is None else self.guess[entries]
        return Machines(starts_of(sizes), self.rows[entries], self.y[entries], self.weight[entries], guess, self.path)

    def repeated(self, times: int) -> tuple["Machines", Index]:
        """Each machine so many times in a row. Also return where the entries came from."""
        sizes = self.sizes.repeat(times)
        entries = ranges(self.starts[:-1].repeat(times), sizes)
        return self.take(entries, sizes), entries


class Entries(NamedTuple):
    """Where some coefficients belong: their rows of `dual_coef`, and their positions in a problem's `order`."""

    lines: Index
    positions: Index


class Problem:
    """Give `codes`, which number the classes from 0; or `targets`, a column each. Rows with no weight take no part.

    If `weight` includes a factor for each class, `class_weights` holds those.
    """

    def __init__(
        self,
        weight: Vector,
        codes: Index | None = None,
        targets: Matrix | None = None,
        class_weights: Vector | None = None,
    ) -> None:
        self.weight = weight
        self.targets = targets
        self.class_weights = class_weights
        self.order = (weight > 0).nonzero()[0]  # The rows, grouped by class.
        self.counts = np.array([len(self.order)])  # Of each class.
        if codes is not None:
            own = codes[self.order]
            self.counts = np.bincount(own)
            self.order = self.order[own.astype(np.min_scalar_type(len(self.counts))).argsort(kind="stable")]
        self.bounds = starts_of(self.counts)
        # A machine is made of runs of `order`: one for each of its classes.
        if targets is None:
            self.classes = np.array(pair_classes(len(self.counts))).T
            self.lines = coefficient_row(self.classes, self.classes[:, ::-1])
        else:
            self.lines = np.arange(targets.shape[1])[:, None]
            self.classes = 0 * self.lines
        self.sizes = self.counts[self.classes].sum(axis=1)
        self.line_count = len(self.counts) - 1 if targets is None else len(self.lines)

    def repeats(self) -> Vector:
        """How many rows each row stands for: its weight, without its class's."""
        repeats = self.weight.copy()
        if self.class_weights is not None:
            repeats[self.order] /= self.class_weights.repeat(self.counts)
        return repeats

    def guesses(self, model: Model | None) -> Matrix | None:
        """`model`'s coefficients for each row. Any guess is safe, so the rows may have changed."""
        if model is None or len(model.n_support) != len(self.counts) or len(model.dual_coef) != self.line_count:
            return None
        by_row = np.zeros((self.line_count, len(self.weight)))
        known = model.support < len(self.weight)
        by_row[:, model.support[known]] = model.dual_coef[:, known]
        return by_row

    def machines(self, some: slice, guesses: Matrix | None = None) -> tuple[Machines, Entries]:
        classes = self.classes[some].ravel()
        counts = self.counts[classes]
        positions, lines = ranges(self.bounds[classes], counts), self.lines[some].ravel().repeat(counts)
        rows = self.order[positions]
        if self.targets is None:  # scikit-learn's signs: the first class is positive, unless there are only two.
            signs = np.full(len(counts), -1.0 if len(self.counts) == 2 else 1.0)
            signs[1::2] *= -1
            y = signs.repeat(counts)
        else:
            y = self.targets[rows, lines]
        guess = None if guesses is None else guesses[lines, rows]
        return Machines(starts_of(self.sizes[some]), rows, y, self.weight[rows], guess), Entries(lines, positions)

    def model(
        self, kernel: Any, X: Rows, parts: Sequence[tuple[Entries, Vector]], intercept: Vector, pool: Pool
    ) -> Model:
        """The model whose coefficients are given in `parts`. None of them is 0."""
        is_used = np.zeros(len(self.order), bool)
        for entries, _ in parts:
            is_used[entries.positions] = True
        used = is_used.nonzero()[0]
        column = np.empty(len(self.order), np.intp)
        column[used] = np.arange(len(used))
        dual_coef = np.zeros((self.line_count, len(used)))
        for entries, coef in parts:
            dual_coef[entries.lines, column[entries.positions]] = coef
        support, ends = self.order[used], used.searchsorted(self.bounds)
        return Model(kernel, support, _vectors(kernel, X, support, pool), ends[1:] - ends[:-1], dual_coef, intercept)


def nonzero(entries: Entries, coef: Vector) -> tuple[Entries, Vector]:
    """A part for `Problem.model`."""
    kept = (coef != 0).nonzero()[0]
    return Entries(entries.lines[kept], entries.positions[kept]), coef[kept]


def _vectors(kernel: Any, X: Rows, support: Index, pool: Pool) -> Rows:
    if not isinstance(kernel, Kernel) or not isinstance(X, np.ndarray):
        return take(X, support) if callable(kernel) else np.empty((0, 0))
    vectors = np.empty((len(support), X.shape[1]))
    pool.map(lambda part: np.copyto(vectors[part], X[support[part]]), spans(len(support), CHUNK // 8 // X.shape[1]))
    return vectors
