"""A fitted kernel model: f(x) = sum over the support vectors of a_j k(x_j, x) + b, for each of its machines."""

import copy
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.gram.base import Coefficients, Gram
from dualsvm.gram.cpu import TiledGram
from dualsvm.gram.given import CallableGram, ColumnsGram
from dualsvm.kernels.formulas import Kernel, Linear
from dualsvm.model.pairs import couple, pair_number, tally
from dualsvm.rows import CHUNK, Index, Matrix, Rows, Vector, narrow, row_count, select_columns, spans, take
from dualsvm.runtime.threads import Pool

SCREEN_FROM = 1 << 17  # Kernel values, from which `classify` looks in float32 first.


@dataclass(frozen=True, eq=False)
class Model:
    """The arrays follow scikit-learn's layout and signs.

    With one machine for two classes, a positive value means the second. With more classes there is a machine
    for each pair i < j, and positive means i: class i's vectors are in row j - 1 of `dual_coef`, and j's in row i.
    """

    kernel: Any  # A Kernel, a function of two sets of rows, or "precomputed".
    support: Index  # The support vectors' training rows, grouped by class.
    support_vectors: Rows  # float64, dense or CSR. Empty for a precomputed kernel.
    n_support: Index  # One count for each class; one in all for regression and outliers.
    dual_coef: Matrix
    intercept: Vector
    calibration: Matrix | None = None  # [A, B] for each machine: P(positive side) = 1 / (1 + exp(A f + B)).

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, tuple(getattr(self, field.name) for field in dataclasses.fields(self))  # Without the caches.

    @cached_property
    def coefficients(self) -> Coefficients:
        """`dual_coef` with a column for each machine."""
        k, count = len(self.n_support), len(self.support)
        if k <= 2:
            return Coefficients(np.array(self.dual_coef[0]), np.zeros(count, np.intp), np.arange(count + 1), 1)
        vectors, rows = self.dual_coef.T.nonzero()
        own = np.repeat(np.arange(k), self.n_support)[vectors]
        i, j = np.minimum(own, rows), np.maximum(own, rows + (rows >= own))
        machines, starts = pair_number(i, j, k), vectors.searchsorted(np.arange(count + 1))
        return Coefficients(self.dual_coef[rows, vectors], machines, starts, k * (k - 1) // 2)

    @cached_property
    def w(self) -> tuple[Any, Index | None]:
        """The linear kernel's weights, a column for each machine; and, if sparse, the feature of each of its rows."""
        values, machines, starts, count = self.coefficients
        coef = sp.csr_array((values, machines, starts), shape=(len(self.support), count))
        if isinstance(self.support_vectors, np.ndarray):
            return (coef.T @ self.support_vectors).T, None
        vectors, columns = narrow(self.support_vectors)
        w = (vectors.T @ coef).tocsr()
        return w.toarray() if 4 * w.nnz >= w.shape[0] * count else w, columns

    @cached_property
    def _gram(self) -> Gram:
        if isinstance(self.kernel, Kernel):
            return TiledGram(self.kernel, self.support_vectors, np.float64, Pool(1), room=1 << 25)
        return CallableGram(self.kernel, self.support_vectors) if callable(self.kernel) else ColumnsGram(self.support)

    @cached_property
    def _screen(self) -> tuple[Gram, Matrix] | None:
        """A float32 Gram, and a bound on the error of each machine's value. Only a bounded kernel has one."""
        if not isinstance(self.kernel, Kernel) or not self.kernel.stationary:
            return None
        gram, coef = TiledGram(self.kernel, self.support_vectors, np.float32, Pool(1)), self.coefficients
        if gram.dtype != np.float32:
            return None
        return gram, gram.worst_error() * np.bincount(coef.machines, np.abs(coef.values), coef.count)

    def through(self, gram: Gram) -> "Model":
        """A twin that takes its kernel values from `gram`, which is float64 and holds the support vectors."""
        twin = copy.copy(self)
        vars(twin).update(_gram=gram, _screen=None)
        return twin

    def _values(self, X: Rows, pool: Pool) -> Matrix:
        if not len(self.support):
            return np.tile(self.intercept, (row_count(X), 1))
        if not isinstance(self.kernel, Linear):
            return self._gram.predict(self.coefficients, X, pool) + self.intercept
        if len(self.support) <= 8:  # A toy model sums as a precomputed one does, so that the two agree to the bit.
            return Gram.predict(self._gram, self.coefficients, X, pool) + self.intercept
        w, columns = self.w
        if columns is not None:
            X = X[:, columns] if isinstance(X, np.ndarray) else select_columns(X, columns)[0]
        values = X @ w
        return (values.toarray() if sp.issparse(values) else values) + self.intercept

    def _stream(self, X: Rows, answer: Callable[[Rows], Matrix]) -> Matrix:
        """`answer` for a bounded number of rows at a time."""
        n, width = row_count(X), X.shape[1] if isinstance(X, np.ndarray) and X.ndim == 2 else 1
        size = max(256, min(4 * CHUNK // len(self.intercept), 16 * CHUNK // width, CHUNK // 4))
        if n <= size:
            return answer(X)
        out = None
        for part in spans(n, size):
            result = answer(X[part] if isinstance(X, np.ndarray) else take(X, np.arange(part.start, part.stop)))
            out = np.empty((n, *result.shape[1:]), result.dtype) if out is None else out
            out[part] = result
        return np.asarray(out)

    def decision(self, X: Rows, pool: Pool) -> Matrix:
        """f(x) in float64, with a row for each row of `X` and a column for each machine."""
        return self._stream(X, lambda rows: self._values(rows, pool))

    def _signs(self, X: Rows, pool: Pool) -> Matrix:
        """Values with the signs of `decision`: float32's, except for the rows where that is too close to call."""
        if row_count(X) * len(self.support) < SCREEN_FROM or row_count(X) < 64 or not self._screen:
            return self._values(X, pool)
        gram, error = self._screen
        values = gram.predict(self.coefficients, X, pool) + self.intercept
        close = np.flatnonzero(~(np.abs(values) > error).all(axis=1))
        if len(close):
            values[close] = self._values(X[close], pool)
        return values

    def classify(self, X: Rows, pool: Pool) -> Index:
        """The position of the class with the most votes; a tie goes to the first. With one machine, 1 where f > 0."""
        k = len(self.n_support)
        if k <= 2:
            return self._stream(X, lambda rows: (self._signs(rows, pool)[:, 0] > 0).astype(np.intp))
        return self._stream(
            X, lambda rows: tally(np.ascontiguousarray(self._signs(rows, pool)), k, False)[0].argmax(axis=1)
        )

    def scores(self, X: Rows, pool: Pool) -> Matrix:
        """A score for each of three or more classes: its votes, and up to a third of a vote for its confidence."""

        def answer(rows: Rows) -> Matrix:
            votes, sums = tally(np.ascontiguousarray(self._values(rows, pool)), len(self.n_support), True)
            return votes + sums / (3 * (np.abs(sums) + 1))

        return self._stream(X, answer)

    def probabilities(self, X: Rows, pool: Pool) -> Matrix:
        """A probability for each class. The model must be calibrated."""
        assert self.calibration is not None
        (A, B), k = self.calibration.T, len(self.n_support)

        def answer(rows: Rows) -> Matrix:
            positive = np.clip(1 / (1 + np.exp(np.minimum(A * self._values(rows, pool) + B, 50))), 1e-7, 1 - 1e-7)
            if k == 2:
                return np.hstack([1 - positive, positive])
            positive = np.ascontiguousarray(positive)
            return np.concatenate(pool.map(lambda part: couple(positive[part], k), spans(len(positive), CHUNK // k**2)))

        return self._stream(X, answer)
