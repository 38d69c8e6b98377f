"""The residuals of the rows that one computer holds, and the sums that Newton's method needs of them."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dualsvm.gram.backends import LocalRows
from dualsvm.gram.base import Gram
from dualsvm.model.model import Coefficients
from dualsvm.rows import CHUNK, Index, Matrix, Rows, Vector, spans
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.linear.problem import clip, soft_threshold
from dualsvm.solvers.restricted.sampling import Sample

MOST_ROWS = 1 << 14  # In one chunk: enough to hide the interpreter, and few enough for the cache.
FEWEST_ROWS = 512
CHUNKS = 16  # If the rows allow it, so that threads can share them.
BLOCK_VALUES = 1 << 18  # Kernel values that are computed and then used while still in the cache.
FEWEST_BLOCK_ROWS = 64
STORED_VALUES = 1 << 24  # The most kernel values that are kept from one step to the next.
STORE_FROM = 100  # Multiply-adds. A value that costs less is as quick to compute again as to read.
MACHINE_COST = 20  # What using a fresh value for one machine costs, in the same unit.


class Losses(NamedTuple):
    """Row i adds C_i loss(r) to each machine of its class, where r = label + y_i - f(x_i).

    The loss is the largest `a r - tube |a|` over `low <= a <= high`. The tables have a row for each class, and a
    column for each of its machines. A classifier has y = 0; a regression has one class, and labels of 0.
    """

    machines: Index
    labels: Matrix
    low: Matrix
    high: Matrix
    tube: float = 0.0


class Functions(NamedTuple):
    """f(x) = k(x, basis) @ coef + intercept, with a column for each machine."""

    coef: Matrix
    intercept: Vector


class Sums(NamedTuple):
    """Sums over the rows, with the machines on the last axis. Two sides keep the rows with a > 0 apart from a < 0."""

    loss: Vector  # The true one, with its corner.
    total: Matrix  # Of a, for each side.
    gain: Matrix  # Of a r - tube |a|, for each side.
    product: Matrix  # Of a k(basis, x), for each side.

    @classmethod
    def zeros(cls, vectors: int, machines: int) -> "Sums":
        return cls(*(np.zeros((*shape, machines)) for shape in [(), (2,), (2,), (2, vectors)]))

    def plus(self, *others: "Sums") -> "Sums":
        return Sums._make(np.sum(terms, axis=0) for terms in zip(self, *others))


@dataclasses.dataclass
class Chunk:
    """Some rows of one class. The matrices have a row for each of its machines."""

    code: int
    rows: Index
    C: Vector
    r: Matrix
    change: Matrix | None = None  # Of f, along the step that is being tried.
    K: Matrix | None = None  # k(rows, basis), if it is worth keeping.


class Residuals:
    """The columns of `part` are the class codes, y and the weights. Rows of weight 0 take no part.

    The multipliers `a` are not stored. They are the slopes of the losses, whose corners are rounded over `width`.
    """

    def __init__(self, losses: Losses, C: float, make_gram: Callable[[Rows, Pool], Gram], part: LocalRows) -> None:
        self.losses = losses
        self.C = C
        self.make_gram = make_gram
        self.part = part
        self.chunks: list[Chunk] = []

    def start(self, basis: Rows, functions: Functions, width: Vector, reach: float, pool: Pool) -> Sums:
        """Compute everything afresh. From here on, a row whose corners are all beyond `reach` counts as linear."""
        self.chunks = []
        self.gram = self.make_gram(basis, pool)
        self.width = width
        codes, y, weight = self.part.columns
        is_dear = self.gram.cost + MACHINE_COST * self.losses.machines.shape[1] > STORE_FROM
        stores = is_dear and reach == np.inf and np.count_nonzero(weight) * self.gram.size <= STORED_VALUES

        def measure(rows: Index) -> tuple[Chunk, Sums]:
            code, X = int(codes[rows[0]]), self.part.X[rows]
            chunk = Chunk(code, rows, self.C * weight[rows], (self.losses.labels[code] + y[rows]).T.copy())
            if stores:
                chunk.K = np.ascontiguousarray(self.gram.cross(np.arange(self.gram.size), X, pool).T)
            chunk.r -= self._values(chunk, functions, pool, X)
            terms, a = self._terms(chunk, width)
            sums = Sums(*terms, self._product(self.gram, chunk, a, pool, X))
            if reach < np.inf:
                near = np.flatnonzero((np.abs(np.abs(chunk.r) - self.losses.tube) < reach).any(axis=0))
                chunk = Chunk(code, rows[near], chunk.C[near], chunk.r.take(near, axis=1))
            return chunk, sums

        measured = pool.map(measure, self._cut())
        self.chunks = [chunk for chunk, _ in measured if len(chunk.rows)]
        return self._added(measured)

    def aim(self, step: Functions, pool: Pool) -> None:
        """Find how each value changes along this step."""

        def aim(chunk: Chunk) -> None:
            chunk.change = self._values(chunk, step, pool)

        pool.map(aim, self.chunks)

    def slopes(self, lengths: Vector, pool: Pool) -> Matrix:
        """How much the loss's slope along the step has risen at these lengths, and its curvature there."""
        out = np.zeros((2, len(lengths)))
        for chunk in self.chunks:
            _add_slopes(self.losses, chunk.code, chunk.C, chunk.r, chunk.change, lengths, self.width, out)
        return out

    def move(self, lengths: Vector, width: Vector, pool: Pool) -> Sums:
        """Take the step, and round the corners over a new `width`. Return the change in the sums."""

        def move(chunk: Chunk) -> tuple[Chunk, Sums]:
            terms_before, a_before = self._terms(chunk, self.width)
            chunk.r -= lengths[self.losses.machines[chunk.code], None] * chunk.change
            chunk.change = None
            terms, a = self._terms(chunk, width)
            product = self._product(self.gram, chunk, a - a_before, pool)
            return chunk, Sums._make([*map(np.subtract, terms, terms_before), product])

        changes = pool.map(move, self.chunks)
        self.width = width
        return self._added(changes)

    def product(self, vectors: Rows, pool: Pool) -> Matrix:
        """The sum of a k(vectors, x), for vectors outside the basis."""
        gram = self.make_gram(vectors, pool)
        products = pool.map(
            lambda chunk: self._product(gram, chunk, self._terms(chunk, self.width)[1], pool), self.chunks
        )
        out = np.zeros((gram.size, len(self.width)))
        for chunk, product in zip(self.chunks, products):
            out[:, self.losses.machines[chunk.code]] += product.sum(axis=0)
        return out

    def curvatures(self, window: Vector, quota: int, pool: Pool) -> Sample:
        """A sample of the rows that would lie in corners of width `window`, weighted by their curvature there."""

        def curvature(chunk: Chunk) -> Matrix:
            width = window[self.losses.machines[chunk.code], None]
            # Where a corner is wider than the tube, it starts at 0: see `_multiplier`.
            corner = np.maximum(self.losses.tube, np.where(self.losses.labels[chunk.code, :, None], 0, width / 2))
            inside = np.abs(np.abs(chunk.r) - corner) < width / 2
            return np.divide(chunk.C, width, out=np.zeros_like(chunk.r), where=inside)

        return self._sample(curvature, quota)

    def support(self, quota: int, pool: Pool) -> Sample:
        """A sample of the rows, weighted by their multipliers."""
        return self._sample(lambda chunk: np.abs(self._terms(chunk, self.width)[1]).sum(axis=0), quota)

    def _sample(self, weigh: Callable[[Chunk], Matrix], quota: int) -> Sample:
        numbers = self.part.numbers
        samples = [Sample(np.empty(0, np.intp), np.empty(0, np.intp), np.empty((0, self.losses.machines.shape[1])))]
        for chunk in self.chunks:
            weights = weigh(chunk)
            some = np.flatnonzero(weights.any(axis=0))
            rows = numbers.start + numbers.step * chunk.rows[some]
            samples.append(Sample(rows, np.full(len(some), chunk.code), weights.T[some]))
        return Sample.merged(samples, quota)

    def _cut(self) -> list[Index]:
        """The rows that have weight, in chunks of one class each."""
        codes, _, weight = self.part.columns
        size = max(FEWEST_ROWS, int(np.count_nonzero(weight)) // CHUNKS)
        X = self.part.X
        entries = X.nnz // X.shape[0] + 1 if sp.issparse(X) else X.shape[1]
        size = min(size, MOST_ROWS, CHUNK // entries + 1)
        chunks = []
        for block in spans(len(weight), CHUNK):
            rows = block.start + np.flatnonzero(weight[block])
            classes = codes[rows].astype(np.min_scalar_type(len(self.losses.machines)))  # Sorted in linear time.
            for members in np.split(rows[classes.argsort(kind="stable")], np.bincount(classes).cumsum()):
                chunks += [members[some] for some in spans(len(members), size)]
        return chunks

    def _terms(self, chunk: Chunk, width: Vector) -> tuple[tuple[Vector, Matrix, Matrix], Matrix]:
        return _terms(self.losses, chunk.code, chunk.C, chunk.r, width)

    def _values(self, chunk: Chunk, functions: Functions, pool: Pool, X: Rows = None) -> Matrix:
        """f at the chunk's rows, which the caller may have read already."""
        machines = self.losses.machines[chunk.code]
        coef = functions.coef[:, machines]
        if not coef.any():
            values = np.zeros(chunk.r.shape)
        elif chunk.K is not None:
            values = coef.T @ chunk.K.T
        else:
            count = len(machines)
            dense = Coefficients(coef.ravel(), np.arange(coef.size) % count, np.arange(len(coef) + 1) * count, count)
            values = self.gram.predict(dense, self.part.X[chunk.rows] if X is None else X, pool).T
        return np.add(values, functions.intercept[machines, None], order="C")

    def _product(self, gram: Gram, chunk: Chunk, a: Matrix, pool: Pool, X: Rows = None) -> Matrix:
        """The sum of a k(vectors of `gram`, x) over the chunk, for each side. Rows where a is 0 cost nothing."""
        used = np.flatnonzero(a.any(axis=(0, 1)))
        out = np.zeros((2, gram.size, a.shape[1]))
        for some in spans(len(used), max(FEWEST_BLOCK_ROWS, BLOCK_VALUES // gram.size)):
            if gram is self.gram and chunk.K is not None:
                K = chunk.K[used[some]].T
            else:
                rows = self.part.X[chunk.rows[used[some]]] if X is None else X[used[some]]
                K = gram.cross(np.arange(gram.size), rows, pool)
            for side in range(2):
                if a[side].any():
                    out[side] += K @ a[side][:, used[some]].T
        return out

    def _added(self, shares: list[tuple[Chunk, Sums]]) -> Sums:
        sums = Sums.zeros(self.gram.size, len(self.width))
        for chunk, own in shares:
            for total, term in zip(sums, own):
                total[..., self.losses.machines[chunk.code]] += term
        return sums


@leaf
def _multiplier(r: float, label: float, low: float, high: float, tube: float, width: float) -> float:
    """The slope of the loss for C = 1. It passes from one bound to the other within `width` of the corner."""
    return clip(label / 2 + soft_threshold(r, max(0.0, tube - width / 2)) * (1 / width), low, high)


@leaf
def _terms(
    losses: Losses, code: int, C: Vector, r: Matrix, widths: Vector
) -> tuple[tuple[Vector, Matrix, Matrix], Matrix]:
    """A chunk's share of the first three `Sums`, and its multipliers, for each side."""
    count, n = r.shape
    loss, total, gain, sides = np.zeros(count), np.zeros((2, count)), np.zeros((2, count)), np.zeros((2, count, n))
    for j in range(count):
        label, low, high = losses.labels[code, j], losses.low[code, j], losses.high[code, j]
        width = widths[losses.machines[code, j]]
        for i in range(n):
            a = C[i] * _multiplier(r[j, i], label, low, high, losses.tube, width)
            side = 0 if a > 0 else 1
            sides[side, j, i] = a
            total[side, j] += a
            gain[side, j] += a * r[j, i] - losses.tube * abs(a)
            loss[j] += C[i] * (high if r[j, i] > 0 else low) * soft_threshold(r[j, i], losses.tube)
    return (loss, total, gain), sides


@leaf
def _add_slopes(
    losses: Losses, code: int, C: Vector, r: Matrix, change: Matrix, lengths: Vector, widths: Vector, out: Matrix
) -> None:
    for j in range(len(r)):
        machine = losses.machines[code, j]
        label, low, high = losses.labels[code, j], losses.low[code, j], losses.high[code, j]
        length, width = lengths[machine], widths[machine]
        slope = curvature = 0.0
        for i in range(len(C) if length else 0):
            q = change[j, i]
            before = _multiplier(r[j, i], label, low, high, losses.tube, width)
            after = _multiplier(r[j, i] - length * q, label, low, high, losses.tube, width)
            slope += C[i] * q * (before - after)
            curvature += C[i] * q * q * ((low < after) & (after < high) & (after != 0))
        out[0, machine] += slope
        out[1, machine] += curvature / width
