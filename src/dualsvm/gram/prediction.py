"""Compiled prediction: the twin of a `Model` that the estimators use, and a linear model's scores."""

import weakref
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.gram.base import Gram
from dualsvm.gram.bytes import byte_gram
from dualsvm.gram.cpu import TiledGram
from dualsvm.gram.given import CallableGram, ColumnsGram
from dualsvm.gram.panels import prefetch
from dualsvm.gram.tile import RUN
from dualsvm.kernels.formulas import Kernel, Linear
from dualsvm.model import pairs
from dualsvm.model.model import Model
from dualsvm.model.numpy_gram import dense
from dualsvm.model.pairs import COUPLING_SWEEPS, COUPLING_TOLERANCE, is_second, machine_table, pair_classes
from dualsvm.rows import CHUNK, Index, Matrix, Rows, Vector, row_count, spans
from dualsvm.runtime.jit import ZERO, inner, leaf, uncounted
from dualsvm.runtime.simd import fma
from dualsvm.runtime.threads import Pool

SCREEN_VALUES = 1 << 17  # From this many kernel values, and
SCREEN_ROWS = 64  # this many rows, a first look in float32 pays for laying the vectors out twice.
SCREEN_ENTRIES = 1 << 19  # Vectors with so many leave the CPU's cache. In bytes, a first look then pays for one row.
KNOCKOUT_FROM = 40  # Coefficients for each vector, from which it pays to compute only the pairs that decide a label.
KNOCKOUT_ROWS = 32  # At a time. They fill the tile's panels, and their values take less room than the coefficients.
UNIT_ROUNDOFF = 2.0**-24  # Of float32.
OTHER_ROUNDINGS = 8  # Besides those of a sum: of the rows, their norms, the formula and a coefficient.
LAID_OUT = 1 << 25  # The most entries of the support vectors that are kept in the tile's layout.
AHEAD = 16  # Entries between asking for a feature's weights and using them.

_twins: "weakref.WeakKeyDictionary[Model, CompiledModel]" = weakref.WeakKeyDictionary()


def on_cpu(model: Model) -> "CompiledModel":
    """The compiled twin of `model`. It is kept, with its laid-out vectors, for as long as the model lives."""
    if isinstance(model, CompiledModel):
        return model
    if (twin := _twins.get(model)) is None:
        twin = _twins[model] = CompiledModel(**model.fields())
    return twin


def through(model: Model, gram: Gram) -> "CompiledModel":
    """A twin of `model` that takes its kernel values from `gram`, which is float64 and holds the support vectors."""
    return CompiledModel(**model.fields(), given=gram)


@dataclass(frozen=True, eq=False)
class CompiledModel(Model):
    """The answers of `Model`, to rounding, from a Gram on the threads of a `Pool`."""

    given: Gram | None = None

    @cached_property
    def gram(self) -> Gram:
        """Of the support vectors, in float64."""
        if self.given is not None:
            return self.given
        if isinstance(self.kernel, Kernel):
            return TiledGram(self.kernel, self.support_vectors, np.float64, Pool(1), room=LAID_OUT)
        return CallableGram(self.kernel, self.support_vectors) if callable(self.kernel) else ColumnsGram(self.support)

    @property
    def _is_tiled(self) -> bool:
        return self.given is None and isinstance(self.kernel, Kernel) and not isinstance(self.kernel, Linear)

    @cached_property
    def _in_bytes(self) -> TiledGram | None:
        return byte_gram(self.kernel, self.support_vectors, Pool(1)) if self._is_tiled else None

    @cached_property
    def _screen(self) -> tuple[Gram, Vector] | None:
        """A float32 Gram, and a bound on the error of each machine's value. Only a bounded kernel has one."""
        if not self._is_tiled or not self.kernel.stationary:
            return None
        gram = self._in_bytes or TiledGram(self.kernel, self.support_vectors, np.float32, Pool(1))
        if gram.dtype != np.float32:
            return None
        return gram, float32_errors(gram) @ abs(self.coefficients.matrix())

    @cached_property
    def _knockout(self) -> tuple[Matrix, Index, Vector] | None:
        """What `_find_unbeaten` needs, if the pairs are so many that it pays."""
        is_pairwise = len(self.dual_coef) == len(self.n_support) - 1
        has_many = np.count_nonzero(self.dual_coef) > KNOCKOUT_FROM * len(self.support)
        if not (self._is_tiled and is_pairwise and has_many):
            return None
        return np.ascontiguousarray(self.dual_coef), np.append(0, self.n_support.cumsum()), self.intercept

    def classify(self, X: Rows, pool: Any = None) -> Index:
        """A class that wins all its pairs has the most votes. Among k classes, 2 k machines show whether one does."""
        if not (machines := self._knockout):
            return super().classify(X, pool)
        gram, vectors = self.gram, np.arange(len(self.support))
        winners = np.empty(X.shape[0], np.intp)

        def task(part: slice) -> None:
            K = gram.cross(vectors, X[part], pool.resized(1))
            _find_unbeaten(np.ascontiguousarray(K.T), *machines, winners[part])

        pool.map(task, spans(len(winners), KNOCKOUT_ROWS))
        if len(open_rows := np.flatnonzero(winners < 0)):
            winners[open_rows] = super().classify(X[open_rows], pool)
        return winners

    def _product(self, X: Rows, pool: Pool) -> Matrix:
        if isinstance(self.kernel, Linear):  # A toy model, which sums as a precomputed one does.
            return Gram.predict(self.gram, self.coefficients, X, pool)
        return self.gram.predict(self.coefficients, X, pool)

    def _rough_values(self, X: Rows, pool: Pool) -> Matrix:
        """float32's values, except for the rows whose winner is too close to call."""
        n = row_count(X)
        is_batch = n >= SCREEN_ROWS and n * len(self.support) >= SCREEN_VALUES
        is_large = getattr(self.support_vectors, "size", 0) >= SCREEN_ENTRIES
        if not (is_batch or (is_large and self._in_bytes)) or not self._screen:
            return self._values(X, pool)
        gram, error = self._screen
        values = gram.predict(self.coefficients, X, pool) + self.intercept
        close = np.flatnonzero(~(np.abs(values) > error).all(axis=1))
        if len(close) and len(self.n_support) > 2:
            close = close[~self._has_sure_winner(values[close], error)]
        if len(close):
            values[close] = self._values(X[close], pool)
        return values

    def _has_sure_winner(self, values: Matrix, error: Vector) -> Matrix:
        """Whether a class wins each of its pairs by more than the error. The other pairs then do not matter."""
        k = len(self.n_support)
        winners = self.winners(values)
        machines = machine_table(k)[winners]
        leads = np.take_along_axis(values, machines, axis=1) * np.where(is_second(k)[winners], -1, 1)
        return (leads > error[machines]).all(axis=1)

    def _tally(self, values: Matrix, zero_wins: bool) -> tuple[Matrix, Matrix]:
        k = len(self.n_support)
        votes, sums = np.zeros((2, k, len(values)))
        _tally(np.ascontiguousarray(values.T), *pair_classes(k), zero_wins, votes, sums)
        return votes.T, sums.T

    def _couple(self, first_wins: Matrix, pool: Pool) -> Matrix:
        k = len(self.n_support)
        first_wins = np.ascontiguousarray(first_wins)
        parts = spans(len(first_wins), CHUNK // k**2)
        return np.concatenate(pool.map(lambda part: _couple(first_wins[part], *pair_classes(k), k), parts))


def float32_errors(gram: TiledGram) -> Vector:
    """For each row of a stationary kernel's Gram, a bound on the error of its term in a product, at any new row.

    It counts every rounding at its worst. Features with repeated values do round the same way each time.
    """
    kernel = gram.kernel
    layout = gram.layout
    X = gram.X
    entries: Any = 1 if layout.in_bytes else layout.width  # A sum of bytes is exact.
    if layout.sparse:
        entries = (X != 0 if layout.centre is None else dense(X) != layout.centre).sum(axis=1)
    roundings = entries + OTHER_ROUNDINGS
    # `layout.error` is what one rounding does to the longest row. A shorter row loses less.
    share = gram.norms / gram.norms.max()
    if layout.expand:  # Each partial sum of 2 x.z is under 3 |z|^2, wherever the kernel is not negligible.
        lost = 1.5 * roundings * share
    elif layout.sparse:  # The sum starts from the new row's distance to zero, which then cancels.
        lost = roundings * np.sqrt(entries * share)
    else:  # Only the entries of the two rows are rounded.
        lost = 2 * np.sqrt(entries * share)
    # A product is summed in float32 over one run of rows, and from there in float64.
    relative = (getattr(kernel, "degree", 1) * roundings + OTHER_ROUNDINGS + RUN) * UNIT_ROUNDOFF
    return kernel.diagonal(0.0, X.shape[1]) * (relative + layout.error * lost)


@uncounted
def _tally(values: Matrix, first: Index, second: Index, zero_wins: bool, votes: Matrix, sums: Matrix) -> None:
    """`pairs.tally`, in one pass. Each array has a column for each row, as a Gram computes them."""
    for pair in range(len(first)):
        i, j = np.uintp(first[pair]), np.uintp(second[pair])
        for row in range(values.shape[1]):
            value = values[pair, row]
            wins = (value > 0) | (zero_wins & (value == 0))
            votes[i, row] += wins
            votes[j, row] += 1 - wins
            sums[i, row] += value
            sums[j, row] -= value


@uncounted
def _find_unbeaten(K: Matrix, dual_coef: Matrix, bounds: Index, intercept: Vector, winners: Index) -> None:
    """For each row of K, the class that wins all its pairs, or -1. Only a knockout's last class can be that."""
    k = len(bounds) - 1
    for row in range(len(K)):
        winner: Any = ZERO
        for other in range(1, k):
            if not _lead(K[row], dual_coef, bounds, intercept, winner, other) > 0:
                winner = other
        winners[row] = winner
        for other in range(winner):
            if not _lead(K[row], dual_coef, bounds, intercept, other, winner) < 0:
                winners[row] = -1


@inner
def _lead(K: Vector, dual_coef: Matrix, bounds: Index, intercept: Vector, i: int, j: int) -> float:
    """The value of the machine of classes i < j, with the bits that `add_to_machines` gives it."""
    value = 0.0
    for own, other in ((i, j), (j, i)):
        line = _coefficient_row(own, other)
        for t in range(np.uintp(bounds[own]), np.uintp(bounds[own + 1])):
            value = fma(dual_coef[line, t], K[t], value)
    return value + intercept[_pair_number(i, j, len(bounds) - 1)]


_pair_number = inner(pairs.pair_number)
_coefficient_row = inner(pairs.coefficient_row)


@leaf
def _couple(first_wins: Matrix, first: Index, second: Index, k: int) -> Matrix:
    """`pairs.couple`, row by row. For one row, NumPy's calls would cost a hundred times the arithmetic."""
    out = np.empty((len(first_wins), k))
    Q = np.empty((k, k))
    Qp = np.empty(k)
    for row in range(len(first_wins)):
        p = out[row]
        for i in range(k):
            p[i] = 1 / k
            Q[i, i] = 0
        for pair in range(len(first)):
            i, j = first[pair], second[pair]
            r = first_wins[row, pair]
            Q[i, j] = Q[j, i] = -r * (1 - r)
            Q[i, i] += (1 - r) * (1 - r)
            Q[j, j] += r * r
        for _ in range(max(COUPLING_SWEEPS, k)):
            pQp = error = 0.0
            for i in range(k):
                total = 0.0
                for j in range(k):
                    total += Q[i, j] * p[j]
                Qp[i] = total
                pQp += p[i] * total
            for i in range(k):
                error = max(error, abs(Qp[i] - pQp))
            if error < COUPLING_TOLERANCE / k:
                break
            for i in range(k):
                step = (pQp - Qp[i]) / Q[i, i]
                shrink = 1 / (1 + step)
                pQp = (pQp + step * (step * Q[i, i] + 2 * Qp[i])) * shrink * shrink
                p[i] += step
                for j in range(k):
                    Qp[j] = (Qp[j] + step * Q[i, j]) * shrink
                    p[j] *= shrink
    return out


def linear_scores(X: Rows, coef: Any) -> Matrix:
    """`X @ coef.T`. Each is an array or CSR with valid indices."""
    if not sp.issparse(X) and X.dtype != np.float64 and X.size > CHUNK:
        return np.concatenate([X[part] @ coef.T for part in spans(len(X), CHUNK // X.shape[1])])
    many_classes = isinstance(coef, np.ndarray) and coef.shape[1:] == X.shape[1:] and len(coef) > 2
    if sp.issparse(X) and many_classes and X.nnz * len(coef) > 4 * CHUNK:
        W = np.ascontiguousarray(coef.T, np.float64)
        scores = np.zeros((X.shape[0], len(coef)))
        _add_scores(np.asarray(X.data, np.float64), X.indices, X.indptr, W, scores)
        return scores
    scores = X @ coef.T
    return scores.toarray() if sp.issparse(scores) else scores


@leaf
def _add_scores(values: Vector, columns: Index, starts: Index, W: Matrix, scores: Matrix) -> None:
    """The weights of many classes outgrow the cache, and SciPy's product spends half its time waiting for them."""
    k = W.shape[1]
    for i in range(len(scores)):
        for e in range(starts[i], starts[i + 1]):
            coming = columns[min(e + AHEAD, len(columns) - 1)] * k
            for m in range(0, k + 7, 8):
                prefetch(W, coming + m)
            x = values[e]
            j = np.uintp(columns[e])
            for m in range(np.uintp(k)):
                scores[i, m] += x * W[j, m]
