"""A fitted model: f(x) = sum over the support vectors of a_j k(x_j, x) + b, for each of its machines."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dualsvm.kernels.formulas import Kernel, Linear
from dualsvm.model import pairs
from dualsvm.model.numpy_gram import NumpyGram, central_row, dense, shift
from dualsvm.rows import CHUNK, Index, Matrix, Rows, Vector, narrow, row_count, select_columns, spans, take

LEAST_PROBABILITY = 1e-7  # Of either side of a pair, as in LIBSVM.
ZERO_SUM = 1e-10  # Coefficients whose sum is under this share of their sizes add up to 0, but for rounding.
VALUES_AT_ONCE = 4 * CHUNK  # Of the machines, for all the rows that are answered together.
ENTRIES_AT_ONCE = 16 * CHUNK  # Of those rows.
ROWS_AT_ONCE = CHUNK // 4
NUMPY_ROWS = 64  # In one block of kernel values: enough for a quick matrix product, and few enough for the cache.
# scikit-learn's tests want a toy linear model to give the same bits as its precomputed twin, so it does not use w.
TOY_VECTORS = 8
TOY_ENTRY = 100


class Optimality(NamedTuple):
    """How close a fit is to the optimum; the worst over its machines."""

    kkt_violation: float
    duality_gap: float  # Relative to the objective.
    converged: bool


class Coefficients(NamedTuple):
    """A CSR matrix with a row for each vector and a column for each machine, in a form that compiled code takes."""

    values: Vector
    machines: Index
    starts: Index
    count: int  # type: ignore[assignment]

    def part(self, rows: slice) -> "Coefficients":
        return self._replace(starts=self.starts[rows.start : rows.stop + 1])

    def matrix(self) -> sp.csr_array:
        return sp.csr_array((self.values, self.machines, self.starts), shape=(len(self.starts) - 1, self.count))


@dataclass(frozen=True, eq=False)
class Model:
    """The arrays follow scikit-learn's layout and signs. Their shapes tell three forms apart.

    - One count in `n_support`: regression or outliers. Each row of `dual_coef` is a machine, one for each target.
    - Two counts: one machine, whose positive side is the second class.
    - More: a machine for each pair of classes. `dual_coef` is laid out as `pairs` says, or has a row for each.

    It answers with NumPy. The estimators use its twin from `gram.prediction`, which is compiled and takes a `pool`.
    """

    kernel: Any  # A Kernel, a function of two sets of rows, or "precomputed".
    support: Index  # The support vectors' training rows, grouped by class.
    support_vectors: Rows  # float64, dense or CSR. Empty for a precomputed kernel.
    n_support: Index
    dual_coef: Matrix
    intercept: Vector
    calibration: Matrix | None = None  # [A, B] for each machine: P(positive side) = 1 / (1 + exp(A f + B)).
    order: Index | None = None  # The classes as a LIBSVM file lists them. Ties and coupling then follow that file.
    restricted: bool = False  # Whether the vectors were limited in number. The coefficients are then no multipliers.
    by_votes: bool = False  # Whether labels ignore the calibration, because class weights asked for other decisions.

    @property
    def predicts_most_probable(self) -> bool:
        return self.calibration is not None and not self.by_votes

    def fields(self) -> dict[str, Any]:
        """The arguments that make this model."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(Model)}

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, tuple(self.fields().values())  # Without the caches.

    @cached_property
    def coefficients(self) -> Coefficients:
        """`dual_coef` with a column for each machine. A lone machine keeps its zeros, so `values` is its vector."""
        k = len(self.n_support)
        count = len(self.support)
        if len(self.intercept) == 1:
            return Coefficients(np.array(self.dual_coef[0]), np.zeros(count, np.intp), np.arange(count + 1), 1)
        by_machine = len(self.dual_coef) == len(self.intercept)
        table = np.tile(np.arange(len(self.intercept)), (k, 1)) if by_machine else pairs.machine_table(k)
        used = self.dual_coef.T != 0
        machines = table.repeat(self.n_support, axis=0)[used]
        starts = np.append(0, used.sum(axis=1).cumsum())
        return Coefficients(self.dual_coef.T[used], machines, starts, len(self.intercept))

    @cached_property
    def coefficient_sums(self) -> Vector:
        """Each machine's sum of coefficients. A free offset makes it 0, and then rounding does not count."""
        values, machines, _, count = self.coefficients
        sums = np.bincount(machines, values, count)
        return np.where(np.abs(sums) > ZERO_SUM * np.bincount(machines, np.abs(values), count), sums, 0.0)

    @cached_property
    def w(self) -> tuple[Any, Index | None]:
        """The linear kernel's weights, a column for each machine; and, if sparse, the feature of each of its rows.

        They are summed about a central row. Otherwise rows far from zero would cancel, and leave only rounding.
        """
        coef = self.coefficients.matrix()
        vectors = self.support_vectors
        columns = None
        if sp.issparse(vectors):
            vectors, columns = narrow(vectors)
        if not vectors.size:
            return np.zeros((vectors.shape[1], coef.shape[1])), columns
        centre = central_row(vectors)
        sums = self.coefficient_sums[None]
        if columns is None:
            return (coef.T @ shift(vectors, centre)).T + centre.T * sums, None
        w = (shift(vectors, centre).T @ coef + centre.T @ sp.csr_array(sums)).tocsr()
        return w.toarray() if 4 * w.nnz >= w.shape[0] * w.shape[1] else w, columns

    def vectors_at(self, used: Index) -> Rows:
        """Some of the support vectors. A precomputed kernel has none."""
        return self.support_vectors if isinstance(self.kernel, str) else take(self.support_vectors, used)

    def machine(self, number: int) -> "Model":
        """One machine as a model of its own, with only its own support vectors."""
        if len(self.intercept) == 1:
            return self
        values, machines, starts, _ = self.coefficients
        entries = np.flatnonzero(machines == number)
        used = starts.searchsorted(entries, side="right") - 1
        intercept = self.intercept[number : number + 1]
        count = np.array([len(used)])
        return Model(self.kernel, self.support[used], self.vectors_at(used), count, values[entries][None], intercept)

    def reordered(self, order: Index) -> "Model":
        """The same classifier, with class `order[i]` as class i. Where a pair swaps, its f and its B change sign."""
        k = len(order)
        members = np.split(np.arange(len(self.support)), self.n_support.cumsum()[:-1])
        numbers, signs = pairs.reordered_pairs(order)
        blocks = []
        for new, (old, machines) in enumerate(zip(order, pairs.machine_table(k))):
            rows = pairs.coefficient_row(old, np.delete(order, new))
            blocks.append(signs[machines, None] * self.dual_coef[np.ix_(rows, members[old])])
        used = np.concatenate([members[old] for old in order])
        calibration = self.calibration
        if calibration is not None:
            calibration = calibration[numbers] * np.column_stack([abs(signs), signs])
        return Model(
            self.kernel,
            self.support[used],
            self.vectors_at(used),
            self.n_support[order],
            np.hstack(blocks),
            signs * self.intercept[numbers],
            calibration,
            None if self.order is None else order.argsort()[self.order],
            by_votes=self.by_votes,
        )

    def decision(self, X: Rows, pool: Any = None) -> Matrix:
        """f(x) in float64, with a row for each row of `X` and a column for each machine."""
        return self._stream(X, lambda rows: self._values(rows, pool))

    def classify(self, X: Rows, pool: Any = None) -> Index:
        """The position of the class with the most votes; a tie goes to the first. With one machine, 1 where f > 0."""
        return self._stream(X, lambda rows: self.winners(self._rough_values(rows, pool)))

    def scores(self, X: Rows, pool: Any = None) -> Matrix:
        """scikit-learn's "ovr" score for each of three or more classes."""
        return self._stream(X, lambda rows: self.class_scores(self._values(rows, pool)))

    def probabilities(self, X: Rows, pool: Any = None) -> Matrix:
        """A probability for each class. The model must be calibrated."""
        return self._stream(X, lambda rows: self._probabilities(self._values(rows, pool), pool))

    @property
    def second_wins_at_zero(self) -> bool:
        """LIBSVM gives a value of exactly 0 to the class that its file lists later."""
        return self.order is not None and self.order[0] == 0

    def winners(self, values: Matrix) -> Index:
        """`classify`, from the values of the machines."""
        if len(self.n_support) <= 2:
            return (values[:, 0] >= 0 if self.second_wins_at_zero else values[:, 0] > 0).astype(np.intp)
        if self.order is None:
            return self._tally(values, False)[0].argmax(axis=1)
        numbers, signs = self._listed_pairs
        return self.order[self._tally(values[:, numbers] * signs, False)[0].argmax(axis=1)]

    def class_scores(self, values: Matrix) -> Matrix:
        """`scores`, from the values of the machines."""
        return pairs.class_scores(*self._tally(values, True))

    def _probabilities(self, values: Matrix, pool: Any) -> Matrix:
        assert self.calibration is not None
        A, B = self.calibration.T
        positive = 1 / (1 + np.exp(np.minimum(A * values + B, 50)))  # Past 50, it is clipped in any case.
        positive = np.clip(positive, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        if len(self.n_support) == 2:
            return np.hstack([1 - positive, positive])
        if self.order is None:
            return self._couple(positive, pool)
        numbers, signs = self._listed_pairs
        first_wins = np.where(signs > 0, positive[:, numbers], 1 - positive[:, numbers])
        return self._couple(first_wins, pool).take(self.order.argsort(), axis=1)

    @cached_property
    def _listed_pairs(self) -> tuple[Index, Index]:
        assert self.order is not None
        return pairs.reordered_pairs(self.order)

    @cached_property
    def _uses_w(self) -> bool:
        if not isinstance(self.kernel, Linear):
            return False
        return len(self.support) > TOY_VECTORS or abs(self.support_vectors).max() > TOY_ENTRY

    def _stream(self, X: Rows, answer: Callable[[Rows], Matrix]) -> Matrix:
        """`answer` for a bounded number of rows at a time."""
        n = row_count(X)
        width = X.shape[1] if isinstance(X, np.ndarray) and X.ndim == 2 else 1
        size = max(1, min(VALUES_AT_ONCE // len(self.intercept), ENTRIES_AT_ONCE // width, ROWS_AT_ONCE))
        if n <= size:
            return answer(X)
        out = None
        for part in spans(n, size):
            result = answer(_some(X, part))
            out = np.empty((n, *result.shape[1:]), result.dtype) if out is None else out
            out[part] = result
        return np.asarray(out)

    def _values(self, X: Rows, pool: Any) -> Matrix:
        if not len(self.support):
            return np.tile(self.intercept, (row_count(X), 1))
        return (linear_product(X, *self.w) if self._uses_w else self._product(X, pool)) + self.intercept

    # The compiled twin replaces what follows.

    def _product(self, X: Rows, pool: Any) -> Matrix:
        """k(X, support vectors) @ coefficients"""
        parts = spans(row_count(X), max(NUMPY_ROWS, CHUNK // 8 // len(self.support)))
        return np.concatenate([(self._by_machine @ self._kernel_values(_some(X, part))).T for part in parts])

    def _rough_values(self, X: Rows, pool: Any) -> Matrix:
        """Values with the same `winners` as those of `decision`."""
        return self._values(X, pool)

    def _tally(self, values: Matrix, zero_wins: bool) -> tuple[Matrix, Matrix]:
        return pairs.tally(values, len(self.n_support), zero_wins)

    def _couple(self, first_wins: Matrix, pool: Any) -> Matrix:
        return pairs.couple(first_wins, len(self.n_support))

    @cached_property
    def _by_machine(self) -> Any:
        return self.coefficients.matrix().T

    @cached_property
    def _kernel_values(self) -> Callable[[Rows], Matrix]:
        """Gives a row for each support vector, and a column for each new row."""
        kernel = self.kernel
        support = self.support
        vectors = self.support_vectors
        if isinstance(kernel, Kernel):
            return NumpyGram(kernel, vectors).cross
        return lambda X: dense(kernel(X, vectors) if callable(kernel) else X[:, support]).T


@dataclass(frozen=True, eq=False)
class LinearModel(Model):
    """A model that holds its weights and no vectors. With `one_vs_rest`, each class has a machine: the highest wins."""

    weights: Any = None  # As `Model.w`.
    one_vs_rest: bool = False

    @classmethod
    def of(cls, weights: Any, intercept: Vector, k: int, **fields: Any) -> "LinearModel":
        no_vectors = np.empty(0, np.intp), np.empty((0, 0)), np.zeros(k, np.intp), np.empty((len(intercept), 0))
        return cls(Linear(), *no_vectors, intercept, weights=weights, **fields)

    @classmethod
    def from_vectors(cls, model: Model) -> "LinearModel":
        """A model with a linear kernel, reduced to its weights."""
        if isinstance(model, LinearModel):
            return model
        kept = {name: getattr(model, name) for name in ("calibration", "order", "by_votes")}
        return cls.of(model.w, model.intercept, len(model.n_support), **kept)

    def __reduce__(self) -> tuple[Any, ...]:
        return LinearModel, tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    @property
    def w(self) -> tuple[Any, Index | None]:
        return self.weights

    def winners(self, values: Matrix) -> Index:
        return values.argmax(axis=1) if self.one_vs_rest else super().winners(values)

    def class_scores(self, values: Matrix) -> Matrix:
        return values if self.one_vs_rest else super().class_scores(values)

    @property
    def has_softmax(self) -> bool:
        """Whether `calibration` is that of `linear_probabilities`, and not a sigmoid for each pair."""
        return self.calibration is not None and self.calibration.shape[1] == 3

    def _probabilities(self, values: Matrix, pool: Any) -> Matrix:
        assert self.calibration is not None
        return (
            linear_probabilities(values, self.calibration) if self.has_softmax else super()._probabilities(values, pool)
        )

    def _values(self, X: Rows, pool: Any) -> Matrix:
        return linear_product(X, *self.weights) + self.intercept


def squeezed(values: Matrix) -> Matrix:
    """The machines' values as users get them: a lone machine's are 1-D."""
    return values[:, 0] if values.shape[1] == 1 else values


def linear_product(X: Rows, w: Any, columns: Index | None) -> Matrix:
    """X @ w, for weights as `Model.w` gives them."""
    if columns is not None:
        X = X[:, columns] if isinstance(X, np.ndarray) else select_columns(X, columns)[0]
    return dense(X @ w)


def _some(X: Rows, part: slice) -> Rows:
    return X[part] if isinstance(X, np.ndarray) else take(X, np.arange(part.start, part.stop))


def linear_probabilities(scores: Matrix, calibration: Matrix) -> Matrix:
    """A probability for each row and class, from a column of `scores` for each machine.

    `calibration` has a row [A, B, floor] for each class. The floors are what the class gets however low it scores,
    since a linear score has no bound and can be far out and wrong. The rest is shared by a softmax of -(A score + B).

    >>> linear_probabilities(np.array([[0.0], [99.0]]), np.array([[-1, 0, 0.01], [-1, 0, 0.01]]))
    array([[0.5 , 0.5 ],
           [0.01, 0.99]])
    """
    A, B, floor = calibration.T[:, :, None]
    return np.ascontiguousarray((floor + (1 - floor.sum()) * softmax(-(A * by_class(scores) + B))).T)


def by_class(scores: Matrix) -> Matrix:
    """A row of scores for each class. One machine's value f stands for -f and f."""
    return np.ascontiguousarray(scores.T) if scores.shape[1] > 1 else np.concatenate([-scores.T, scores.T])


def softmax(logits: Matrix) -> Matrix:
    """Down each column."""
    odds = np.exp(logits - logits.max(axis=0))
    return odds / odds.sum(axis=0)
