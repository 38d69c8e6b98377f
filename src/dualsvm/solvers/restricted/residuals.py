"""The residuals of the rows that one computer holds, and the sums that Newton's method needs of them."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualsvm.gram.backends import LocalRows
from dualsvm.gram.base import Gram
from dualsvm.model.model import Coefficients
from dualsvm.rows import CHUNK, Index, Matrix, Rows, Vector, spans, take
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.linear.problem import clip, soft_threshold
from dualsvm.solvers.restricted.sampling import Sample

MOST_ROWS = 1 << 14  # In one chunk: enough to hide the interpreter, and few enough for the cache.
FEWEST_ROWS = 512
CHUNKS = 16  # If the rows allow it, so that threads can share them.
BLOCK_VALUES = 1 << 18  # Kernel values that are computed and then used while still in the cache,
FEWEST_BLOCK_ROWS = 64  # though for no fewer rows than these.
STORE_FROM = 100  # Multiply-adds. A value that costs less is as quick to compute again as to read.
MACHINE_COST = 20  # What using a fresh value for one machine costs, in the same unit,
ENTRY_COST = 40  # and reading one entry of a row and laying it out, which all the vectors share.
DECAY = 0.5  # Each step is expected to move a value by this share of what the one before meant to.
SURPLUS = 8  # A chunk offers a sample at most so many times its share of the rows.
LEAST_PRIORITY = 1e-6  # In corner widths: the radius that a row at rest is drawn by.
OUTLYING = 10.0  # A residual of so many units.
SAFETY = 4.0  # A row is set aside if its corner is so many times further than that, and than the corner is wide.


class Losses(NamedTuple):
    """Row i adds C_i loss(r) to each machine of its class, where r = label + y_i - f(x_i).

    The loss is the largest `a r - tube |a|` over `low <= a <= high`. The tables have a row for each class, and a
    column for each of its machines. A classifier has y = 0; a regression has one class, and labels of 0.
    """

    machines: Index
    labels: Matrix
    low: Matrix
    high: Matrix
    units: Vector  # For each machine, a typical residual before any fit.
    tube: float = 0.0


class Functions(NamedTuple):
    """f(x) = k(x, basis) @ coef + intercept, with a column for each machine."""

    coef: Matrix
    intercept: Vector


class Sums(NamedTuple):
    """Sums over the rows, with the machines on the last axis. Two sides keep the rows with a > 0 apart from a < 0."""

    slack: Vector  # Of C loss(r) - (a r - tube |a|): what the rounded corners add to the duality gap.
    bulk: Vector  # Of the losses, less what outliers have beyond `OUTLYING`. No model can change that part.
    total: Matrix  # Of a, for each side.
    gain: Matrix  # Of a r - tube |a|, for each side.
    product: Matrix  # Of a k(basis, x), for each side.

    @classmethod
    def zeros(cls, vectors: int, machines: int) -> "Sums":
        return cls(*(np.zeros((*shape, machines)) for shape in [(), (), (2,), (2,), (2, vectors)]))

    def plus(self, *others: "Sums") -> "Sums":
        return Sums._make(np.sum(terms, axis=0) for terms in zip(self, *others))


@dataclasses.dataclass
class Chunk:
    """Some rows of one class. The matrices have a row for each of its machines. Narrow types spare memory."""

    code: int
    rows: Index
    r: Matrix
    radius: Matrix  # How far the next step may be expected to move f, in float32.
    change: Matrix | None = None  # Of f, along the step that is being tried, in float32.
    K: Matrix | None = None  # k(rows, basis), if it is worth keeping.


class Residuals:
    """The columns of `part` are the class codes, y and the weights. Rows of weight 0 take no part.

    The multipliers `a` are not stored. They are the slopes of the losses, whose corners are rounded over `width`.
    """

    def __init__(
        self, losses: Losses, C: float, cache_size: float, make_gram: Callable[[Rows, Pool], Gram], part: LocalRows
    ) -> None:
        self.losses = losses
        self.C = C
        self.room = cache_size * 2**20 / 8  # The most kernel values that are kept from one step to the next.
        self.make_gram = make_gram
        self.X = part.X
        self.numbers = part.numbers
        self.codes, self.y, self.weight = part.columns
        some = self.X[:: len(self.weight) // FEWEST_BLOCK_ROWS + 1]
        self.entries = some.size // some.shape[0] + 1  # Stored for each row.

    def start(self, basis: Rows, functions: Functions, width: Vector, pool: Pool) -> Sums:
        """Compute everything afresh."""
        self.chunks: list[Chunk] = []
        self.gram = self.make_gram(basis, pool)
        self.width = width
        cost = (
            self.gram.cost + MACHINE_COST * self.losses.machines.shape[1] + ENTRY_COST * self.entries / self.gram.size
        )
        stores = cost > STORE_FROM and np.count_nonzero(self.weight) * self.gram.size <= self.room

        def measure(rows: Index) -> tuple[Chunk, Sums]:
            code = int(self.codes[rows[0]])
            X = take(self.X, rows)
            targets = (self.losses.labels[code] + self.y[rows]).T.copy()
            chunk = Chunk(code, rows, targets, np.zeros(targets.shape, np.float32))
            if stores:
                chunk.K = np.ascontiguousarray(self.gram.cross(np.arange(self.gram.size), X, pool).T)
            chunk.r -= self._values(chunk, functions, pool, X)
            *terms, a = self._terms(chunk, width)
            return chunk, Sums._make([*terms, self._product(self.gram, chunk, a, pool, X)])

        measured = pool.map(measure, self._cut())
        self.chunks = [chunk for chunk, _ in measured]
        return self._added(measured)

    def aim(self, step: Functions, pool: Pool) -> None:
        """Find how each value changes along this step."""

        def aim(chunk: Chunk) -> None:
            chunk.change = self._values(chunk, step, pool).astype(np.float32)

        pool.map(aim, self.chunks)

    def slopes(self, lengths: Vector, pool: Pool) -> Matrix:
        """How much the loss's slope along the step has risen at these lengths, and its curvature there."""
        out = np.zeros((2, len(lengths)))
        for chunk in self.chunks:
            _add_slopes(
                self.losses, chunk.code, chunk.rows, self.weight, chunk.r, chunk.change, lengths, self.width, out
            )
        return self.C * out

    def move(self, lengths: Vector, width: Vector, pool: Pool) -> Sums:
        """Take the step, and round the corners over a new `width`. Return what the change in `a` does to the sums."""

        def move(chunk: Chunk) -> tuple[Chunk, Sums]:
            assert chunk.change is not None
            before = self._terms(chunk, self.width)
            change = lengths[self.losses.machines[chunk.code], None] * chunk.change
            chunk.r -= change
            chunk.radius = DECAY * np.maximum(np.abs(chunk.change), chunk.radius)
            chunk.change = None
            slack, bulk, total, gain, a = map(np.subtract, self._terms(chunk, width), before)
            gain += np.einsum("sji,ji->sj", before[-1], change)
            return chunk, Sums(slack, bulk, total, gain, self._product(self.gram, chunk, a, pool))

        changes = pool.map(move, self.chunks)
        self.width = width
        return self._added(changes)

    def shrink(self, pool: Pool) -> None:
        """Set aside the rows that are far from their corners. Until the next `start`, their multipliers stay."""
        for chunk in self.chunks:
            reach = SAFETY * np.maximum(chunk.radius, self.width[self.losses.machines[chunk.code], None] / 2)
            near = np.flatnonzero((np.abs(np.abs(chunk.r) - self.losses.tube) < reach).any(axis=0))
            chunk.rows, chunk.r, chunk.radius = (array.take(near, -1) for array in (chunk.rows, chunk.r, chunk.radius))
            chunk.K = None
        self.chunks = [chunk for chunk in self.chunks if len(chunk.rows)]

    def product(self, vectors: Rows, pool: Pool) -> Matrix:
        """The sum of a k(vectors, x), for vectors outside the basis."""
        gram = self.make_gram(vectors, pool)

        def product(chunk: Chunk) -> Matrix:
            return self._product(gram, chunk, self._terms(chunk, self.width)[-1], pool).sum(axis=0)

        out = np.zeros((gram.size, len(self.width)))
        for chunk, own in zip(self.chunks, pool.map(product, self.chunks)):
            out[:, self.losses.machines[chunk.code]] += own
        return out

    def curvatures(self, window: Vector, quota: int, expects_moves: bool, pool: Pool) -> Sample:
        """A sample of the rows in corners of width `window`, weighted by their curvature there.

        Where rows are few, a step that knows only the corners overshoots, and the line search then shortens all of it.
        So if it `expects_moves`, a row that may reach its corner bends the model too, and is likelier to be drawn.
        """

        def weigh(chunk: Chunk) -> tuple[Matrix, Vector]:
            radius = chunk.radius if expects_moves else np.zeros_like(chunk.radius)
            return _curvatures(self.losses, chunk.code, chunk.r, radius, window), radius.max(axis=0)

        return self._sample(weigh, quota, pool)

    def support(self, quota: int, pool: Pool) -> Sample:
        """A sample of the rows, weighted by their multipliers."""

        def weigh(chunk: Chunk) -> tuple[Matrix, Vector]:
            sizes = np.abs(self._terms(chunk, self.width)[-1].sum(axis=0))
            return sizes / (self.C * self.weight[chunk.rows]), np.zeros(len(chunk.rows))

        return self._sample(weigh, quota, pool)

    def _sample(self, weigh: Callable[[Chunk], tuple[Matrix, Vector]], quota: int, pool: Pool) -> Sample:
        """`weigh(chunk)` gives each row's weights in units of its C, and its radius."""

        def some(chunk: Chunk) -> Sample:
            shares, radius = weigh(chunk)
            used = np.flatnonzero(shares.any(axis=0))
            rows = chunk.rows[used].astype(np.intp)
            weights = self.C * self.weight[rows, None] * shares.T[used]
            priority = radius[used] + self.width.min() * LEAST_PRIORITY
            own = Sample(
                self.numbers.start + self.numbers.step * rows, np.full(len(rows), chunk.code), weights, priority
            )
            share = int(SURPLUS * quota * len(chunk.rows) / class_sizes[chunk.code]) + 1
            return own if len(rows) <= share else Sample.merged([own], share)

        class_sizes = Counter[int]()
        for chunk in self.chunks:
            class_sizes[chunk.code] += len(chunk.rows)
        return Sample.merged([Sample.empty(self.losses.machines.shape[1]), *pool.map(some, self.chunks)], quota)

    def _cut(self) -> list[Index]:
        """The rows that have weight, in chunks of one class each."""
        size = max(FEWEST_ROWS, int(np.count_nonzero(self.weight)) // CHUNKS)
        size = min(size, MOST_ROWS, CHUNK // self.entries + 1)
        row_type = np.int32 if len(self.weight) <= np.iinfo(np.int32).max else np.intp
        chunks = []
        for block in spans(len(self.weight), CHUNK):
            rows = (block.start + np.flatnonzero(self.weight[block])).astype(row_type)
            codes = self.codes[rows].astype(np.min_scalar_type(len(self.losses.machines)))  # Sorted in linear time.
            for members in np.split(rows[codes.argsort(kind="stable")], np.bincount(codes).cumsum()):
                chunks += [members[some] for some in spans(len(members), size)]
        return chunks

    def _terms(self, chunk: Chunk, width: Vector) -> tuple[Matrix, ...]:
        return _terms(self.losses, chunk.code, self.C * self.weight[chunk.rows], chunk.r, width)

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
            values = self.gram.predict(dense, take(self.X, chunk.rows) if X is None else X, pool).T
        return np.add(values, functions.intercept[machines, None], order="C")

    def _product(self, gram: Gram, chunk: Chunk, a: Matrix, pool: Pool, X: Rows = None) -> Matrix:
        """The sum of a k(vectors of `gram`, x) over the chunk, for each side. Rows where a is 0 cost nothing."""
        used = np.flatnonzero(a.any(axis=(0, 1)))
        out = np.zeros((2, gram.size, a.shape[1]))
        sides = np.flatnonzero(a.any(axis=(1, 2)))
        for some in spans(len(used), max(FEWEST_BLOCK_ROWS, BLOCK_VALUES // gram.size)):
            if gram is self.gram and chunk.K is not None:
                K = chunk.K[used[some]].T
            else:
                rows = take(self.X, chunk.rows[used[some]]) if X is None else take(X, used[some])
                K = gram.cross(np.arange(gram.size), rows, pool)
            for side in sides:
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
def _terms(losses: Losses, code: int, C: Vector, r: Matrix, widths: Vector) -> tuple[Matrix, ...]:
    """A chunk's share of the first four `Sums`, and its multipliers, for each side."""
    count, n = r.shape
    slack = np.zeros(count)
    bulk = np.zeros(count)
    total = np.zeros((2, count))
    gain = np.zeros((2, count))
    sides = np.zeros((2, count, n))
    for j in range(count):
        label, low, high = losses.labels[code, j], losses.low[code, j], losses.high[code, j]
        width = widths[losses.machines[code, j]]
        cap = OUTLYING * losses.units[losses.machines[code, j]]
        for i in range(n):
            a = C[i] * _multiplier(r[j, i], label, low, high, losses.tube, width)
            own = a * r[j, i] - losses.tube * abs(a)
            side = 0 if a > 0 else 1
            sides[side, j, i] = a
            total[side, j] += a
            gain[side, j] += own
            price = C[i] * (high if r[j, i] > 0 else low)
            miss = soft_threshold(r[j, i], losses.tube)
            slack[j] += price * miss - own
            bulk[j] += price * clip(miss, -cap, cap)
    return slack, bulk, total, gain, sides


@leaf
def _curvatures(losses: Losses, code: int, r: Matrix, radius: Matrix, widths: Vector) -> Matrix:
    """For C = 1. Outside its corner but within its `radius`, a row has that of the parabola that bounds its loss."""
    out = np.zeros(r.shape)
    for j in range(len(r)):
        label, low, high = losses.labels[code, j], losses.low[code, j], losses.high[code, j]
        width = widths[losses.machines[code, j]]
        for i in range(r.shape[1] if width else 0):
            a = _multiplier(r[j, i], label, low, high, losses.tube, width)
            distance = abs(abs(r[j, i]) - losses.tube)
            if low < a < high and a != 0:
                out[j, i] = 1 / width
            elif distance < radius[j, i]:
                out[j, i] = 1 / max(width, 2 * distance)
    return out


@leaf
def _add_slopes(
    losses: Losses,
    code: int,
    rows: Index,
    weight: Vector,
    r: Matrix,
    change: Matrix,
    lengths: Vector,
    widths: Vector,
    out: Matrix,
) -> None:
    for j in range(len(r)):
        machine = losses.machines[code, j]
        label, low, high = losses.labels[code, j], losses.low[code, j], losses.high[code, j]
        length = lengths[machine]
        width = widths[machine]
        slope = curvature = 0.0
        for i in range(len(rows) if length else 0):
            q = np.float64(change[j, i])
            before = _multiplier(r[j, i], label, low, high, losses.tube, width)
            after = _multiplier(r[j, i] - length * q, label, low, high, losses.tube, width)
            slope += weight[rows[i]] * q * (before - after)
            curvature += weight[rows[i]] * q * q * ((low < after) & (after < high) & (after != 0))
        out[0, machine] += slope
        out[1, machine] += curvature / width
