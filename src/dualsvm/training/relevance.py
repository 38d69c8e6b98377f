"""How much each feature matters, and where along its range: the feature maps of the Auto models.

The slopes of a map descend the leave-one-out error of a least-squares SVM, whose gradient has a closed form (Cawley and
Talbot, JMLR 8, 2007). Each step solves one small batch of neighbouring rows, so its cost does not grow with the table,
and yet it sees the rows nearly as close together as the final model will.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from dualsvm.kernels.formulas import Kernel, Laplace
from dualsvm.model.steps import FeatureMap
from dualsvm.rows import Index, Matrix, Rows, Vector, column_moments, float_rows, narrow, select_columns, spans
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.threads import Pool

PIECES = 16  # Of each curve. Twice as many gave no better models.
STEP_HEIGHT = 1.5  # The distance between a flag's two values, however rare one is. Other features have variance 1.
WIDEST_SPARSE = 1000  # Sparse rows with more columns in use are taken for texts, whose columns share one unit.
IDLE_FACTOR = 0.5  # Only a feature whose slopes have shrunk below this factor may be dropped.
MAPPED_ENTRIES = 1 << 16  # That `apply_map` takes at a time, so that they stay in the cache.

KERNEL = Laplace(gamma=0.4)  # For rows of total variance 1. Its matrices are well conditioned, even in float32.
BATCH = 144  # Rows. A step costs the cube of this, and many small steps learn as much as a few large ones.
CANDIDATES = 1536  # A batch is the neighbours of one row among this many.
FIRST_RIDGE = 0.1
LEAST_RIDGE = 3e-4  # Above float32's rounding, so that equal rows do not make the matrix singular.
LEARNING_RATE = 0.3  # The first step's change in the logarithm of a slope. It falls to 0.
MOMENTUM = 0.7  # Adam's two memories (Kingma and Ba, ICLR 2015), short since there are few steps.
SCALE_MEMORY = 0.9
ERROR_MEMORY = 0.8  # A batch's error is set against the recent ones', so that an easy batch does not count as much.
FEATURE_PENALTY = 0.2  # The precision of a normal prior on the logarithm of a feature's factor,
PIECE_PENALTY = 3.0  # and on that of one piece, which has far fewer rows to speak for it.


def apply_map(feature_map: FeatureMap, X: Rows, dtype: Any = np.float64) -> Rows:
    """`feature_map.transform(X)`, compiled for dense rows."""
    if sp.issparse(X):
        return feature_map.transform(X)
    knots = feature_map.knots.T.copy()
    slopes = feature_map.slopes.T.copy()
    Z = np.empty((len(X), len(knots)), dtype)
    for part in spans(len(X), max(64, MAPPED_ENTRIES // Z.shape[1])):
        features = np.ascontiguousarray(X[part].T[feature_map.columns], np.float64)
        Z[part] = _curves(features, knots, slopes, np.array(feature_map.origin)).T
    return Z


@leaf
def _curves(features: Matrix, knots: Matrix, slopes: Matrix, origin: Vector) -> Matrix:
    """Every array has a row for each feature."""
    heights = np.zeros(features.shape)
    for j in range(len(features)):
        for k in range(slopes.shape[1]):
            low, high = knots[j, k], knots[j, k + 1]
            slope = slopes[j, k]
            start = min(max(origin[j], low), high)
            for i in range(features.shape[1] if slope else 0):
                heights[j, i] += (min(max(features[j, i], low), high) - start) * slope
    return heights


def is_text(X: Rows) -> bool:
    return sp.issparse(X) and len(np.unique(X.indices)) > WIDEST_SPARSE


def linear_map(X: Rows) -> FeatureMap:
    """Straight lines that even out the features, to a total variance of 1."""
    if is_text(X):
        X, columns = narrow(X)
        origin = np.zeros(len(columns))
        deviations = np.sqrt(column_moments(X, np.ones(X.shape[0]))[0])
        typical_norm = np.median(np.abs(X.data)) * np.sqrt(X.nnz / X.shape[0])
        units = np.maximum(deviations, typical_norm or 1.0)  # Only a column that would drown the rest is scaled down.
    else:
        values, columns, origin = _varying(X)
        deviations = _units(values)
        units = _units(values, np.count_nonzero(np.diff(np.sort(values, axis=0), axis=0), axis=0))
    slopes = 1 / units / (np.linalg.norm(deviations / units) or 1.0)
    return FeatureMap(columns, np.tile([[-np.inf], [np.inf]], len(columns)), slopes[None], origin)


def _varying(X: Rows) -> tuple[Matrix, Index, Vector]:
    """The columns that vary, as a dense array; which they are; and the values that a map takes to 0."""
    columns = np.union1d(X.indices, [0]) if sp.issparse(X) else np.arange(X.shape[1])
    values = float_rows(select_columns(X, columns)[0] if sp.issparse(X) else X)
    varies = np.ptp(values, axis=0) > 0
    varies[0] |= not varies.any()  # A model needs a feature, even a useless one.
    values = np.asfortranarray(values[:, varies])
    origin = np.zeros(values.shape[1]) if sp.issparse(X) else values.mean(axis=0)
    return values, columns[varies].astype(np.intp), origin


def _units(values: Matrix, gaps: Any = np.inf) -> Vector:
    """Each column's standard deviation; or more, if it has few `gaps` between values and a rare one would stand out."""
    ranges = np.ptp(values, axis=0)
    shares = (values / np.where(ranges > 0, ranges, 1)).std(axis=0)  # In this unit, no square overflows.
    units = ranges * np.maximum(shares, 1 / (STEP_HEIGHT * np.sqrt(np.maximum(gaps, 1))))
    return np.where(units > 0, units, 1.0)


def _knots(x: Vector) -> tuple[Vector, Vector]:
    """Up to `PIECES + 1` of a feature's values, evenly spread among the rows, and their ranks."""
    values, counts = np.unique(x, return_counts=True)
    ranks = (counts.cumsum() - counts / 2) / len(x)
    if len(values) <= PIECES + 1:
        return values, ranks
    mass = np.minimum(counts, len(x) / PIECES).cumsum()  # A common value, such as 0, takes only one knot.
    chosen = np.unique(mass.searchsorted(np.linspace(mass[0], mass[-1], PIECES + 1)))
    return values[chosen], ranks[chosen]


class Curves:
    """The curves of some rows' features, and where on them each row lies.

    A curve is given by its rises, one for each piece: an array of pieces by features.
    """

    def __init__(self, X: Rows) -> None:
        values, self.columns, self.origin = _varying(X)
        found = list(map(_knots, values.T))
        gaps = np.array([len(knots) - 1 for knots, _ in found])
        pieces = max(1, gaps.max())
        padded = np.minimum.outer(gaps, np.arange(pieces + 1))
        self.knots = np.array([knots[at] for (knots, _), at in zip(found, padded)]).T
        ranks = np.array([ranks[at] for (_, ranks), at in zip(found, padded)]).T

        position = np.empty(values.shape, np.float32)  # In pieces from the first knot.
        for feature, (knots, _) in enumerate(found):
            position[:, feature] = np.interp(values[:, feature], knots, np.arange(len(knots)))
        piece = np.minimum(np.floor(position), pieces - 1)
        self.fraction = position - piece
        self.piece = piece.astype(np.intp) * len(found) + np.arange(len(found))  # A position in the flattened rises.

        # The first curves lie halfway between the values and their ranks, which pulls in a tail without flattening it.
        by_value = np.diff(self.knots, axis=0) / _units(values)
        by_rank = np.diff(ranks, axis=0)
        rises = by_value + by_rank / _units(self.heights(by_rank))
        rises /= _units(self.heights(rises), gaps)
        self.first_rises = rises / (np.sqrt(self.variances(rises).sum()) or 1.0)

    def heights(self, rises: Matrix, rows: Index | slice = slice(None)) -> Matrix:
        """The mapped rows, in float32."""
        piece = self.piece[rows]
        starts = rises.cumsum(axis=0) - rises
        return starts.astype(np.float32).take(piece) + rises.astype(np.float32).take(piece) * self.fraction[rows]

    def variances(self, rises: Matrix) -> Vector:
        return self.heights(rises).var(axis=0, dtype=np.float64)

    def feature_map(self, rises: Matrix, used: Index) -> FeatureMap:
        knots = self.knots[:, used]
        widths = np.diff(knots, axis=0)
        slopes = rises[:, used] / np.where(widths > 0, widths, np.inf)
        return FeatureMap(self.columns[used], knots, slopes, self.origin[used])

    def rise_gradient(self, height_gradient: Matrix, rows: Index) -> Matrix:
        """The chain rule through `heights`: a row moves with all of the pieces below it, and part of its own."""
        piece = self.piece[rows].ravel()
        whole, part = (
            np.bincount(piece, terms.ravel(), self.first_rises.size).reshape(self.first_rises.shape)
            for terms in (height_gradient, height_gradient * self.fraction[rows])
        )
        return part + whole.sum(axis=0) - whole.cumsum(axis=0)


@dataclass(frozen=True, eq=False)
class Relevance:
    """Some curves, and the rises that were learnt for them."""

    curves: Curves
    rises: Matrix
    error: float  # The root mean square of the last steps' leave-one-out errors.

    def feature_map(self, strength: float, cutoff: float) -> FeatureMap:
        """The map that goes the share `strength` of the way from the first rises to the learnt.

        The mapped features have a total variance of 1. One that has shrunk to less than `cutoff` is dropped.
        """
        curves = self.curves
        rises = curves.first_rises ** (1 - strength) * self.rises**strength
        variances = curves.variances(rises)
        total = variances.sum() or 1.0
        has_shrunk = rises.sum(axis=0) < IDLE_FACTOR * curves.first_rises.sum(axis=0)
        is_idle = has_shrunk & (variances < min(cutoff * total, variances.max()))
        return curves.feature_map(rises / np.sqrt(total), np.flatnonzero(~is_idle))

    def has_idle(self, cutoff: float) -> bool:
        return len(self.feature_map(1.0, cutoff).columns) < len(self.curves.columns)

    def rises_on(self, others: Curves) -> Matrix:
        """The rises of these curves between the knots of some others. A feature that only those have gets none."""
        _, mine, theirs = np.intersect1d(self.curves.columns, others.columns, return_indices=True)
        rises = np.zeros_like(others.first_rises)
        if len(mine):
            heights = self.curves.feature_map(self.rises, mine).formula(others.knots[:, theirs], np)
            rises[:, theirs] = np.diff(heights, axis=0).clip(0)
        return rises


def mean_relevance(X: Rows, found: Sequence[Relevance]) -> Relevance:
    """The mean of the folds' curves, for all the rows. It is steadier than curves that are learnt afresh."""
    curves = Curves(X)
    rises = np.mean([relevance.rises_on(curves) for relevance in found], axis=0)
    return Relevance(curves, rises if rises.any() else curves.first_rises, found[0].error)


def learn_relevance(X: Rows, Y: Matrix, weight: Vector, chance: Vector, steps: int, pool: Pool) -> Relevance:
    """`Y` has a column for each target or class. A row enters batches in proportion to its `chance`."""
    curves = Curves(X)
    pieces, width = curves.first_rises.shape
    rng = np.random.default_rng(0)
    # The logarithms of the ridge's factor, and of three factors of each slope: a common one, its feature's and its own.
    sizes = [1, 1, width, pieces * width]
    logs = np.zeros(sum(sizes))
    log_ridge, common, of_feature, of_piece = np.split(logs, np.cumsum(sizes[:-1]))
    of_piece = of_piece.reshape(pieces, width)
    penalty = np.repeat([0, 0, FEATURE_PENALTY, PIECE_PENALTY], sizes) * min(1, BATCH / len(Y))

    mean_error = Average(ERROR_MEMORY)
    mean_gradient = Average(MOMENTUM)
    mean_square = Average(SCALE_MEMORY)
    error = 0.0
    for step in range(steps):
        if pool.should_stop():
            break
        rises = curves.first_rises * np.exp(common + of_feature + of_piece)
        rows, Z = _batch(curves, rises, chance, rng)
        ridge = FIRST_RIDGE * np.exp(log_ridge[0])
        squared_error, by_height, by_ridge = leave_one_out(KERNEL, Z, Y[rows], weight[rows], ridge + LEAST_RIDGE)
        error = mean_error.add(squared_error)
        by_log = curves.rise_gradient(by_height, rows) * rises
        gradient = np.r_[by_ridge * ridge, by_log.sum(), by_log.sum(axis=0), by_log.ravel()]
        # This makes it the gradient of a normal likelihood, which the priors can be set against.
        gradient = gradient * len(rows) / (2 * error + 1e-12) + penalty * logs
        direction = mean_gradient.add(gradient) / (np.sqrt(mean_square.add(gradient**2)) + 1e-4)
        logs -= LEARNING_RATE * (1 - step / steps) * direction
    return Relevance(curves, curves.first_rises * np.exp(of_feature + of_piece), float(np.sqrt(error)))


class Average:
    """A mean that forgets: each value counts `memory` times as much as the next."""

    def __init__(self, memory: float) -> None:
        self.memory = memory
        self.total = self.count = 0.0

    def add(self, value: Any) -> Any:
        self.total = self.memory * self.total + value
        self.count = self.memory * self.count + 1
        return self.total / self.count


def _batch(curves: Curves, rises: Matrix, chance: Vector, rng: np.random.Generator) -> tuple[Index, Matrix]:
    """Some rows that are close together, and their mapped features."""
    candidates = (rng.exponential(size=len(chance)) / chance).argsort()[:CANDIDATES]
    Z = curves.heights(rises, candidates)
    Z -= Z[0].copy()
    nearest = np.einsum("ij,ij->i", Z, Z).argsort(kind="stable")[:BATCH]
    return candidates[nearest], Z[nearest]


def leave_one_out(kernel: Kernel, Z: Matrix, Y: Matrix, weight: Vector, ridge: float) -> tuple[float, Matrix, float]:
    """The mean squared leave-one-out error of a least-squares SVM, and its gradients in the rows `Z` and the ridge."""
    Z = Z - Z.mean(axis=0)
    K, slope = _kernel_and_slope(kernel, Z)
    K.flat[:: len(K) + 1] += ridge
    factorise, invert = lapack.get_lapack_funcs(("potrf", "trtri"), (K,))
    factor, failed = factorise(K.T, lower=True, overwrite_a=True)
    if failed or len(K) < 2:  # Rounding has outweighed the ridge, so ask for a larger one.
        return 0.0, np.zeros_like(Z), -1.0
    root = invert(factor, lower=True, overwrite_c=True)[0]
    inverse = root.T @ root
    sums = inverse.sum(axis=1)
    inverse -= np.outer(sums, sums / sums.sum())  # This allows for the offset.

    diagonal = inverse.diagonal()[:, None]
    share = (weight / weight.sum()).astype(Z.dtype)[:, None]
    multipliers = inverse @ (Y - Y.mean(axis=0)).astype(Z.dtype)
    errors = multipliers / diagonal
    losses = (share * errors**2).sum(axis=1, keepdims=True)

    # The errors depend on the matrix through the diagonal, and through the multipliers.
    scaled = inverse * np.sqrt(2 * losses / diagonal).T
    adjoint = inverse @ (share * errors / diagonal)
    by_entry = scaled @ scaled.T - np.hstack([adjoint, multipliers]) @ np.hstack([multipliers, adjoint]).T
    by_distance = by_entry * slope
    by_row = 4 * (by_distance.sum(axis=1, keepdims=True) * Z - by_distance @ Z)
    return float(losses.sum()), by_row, float(by_entry.trace())


def _kernel_and_slope(kernel: Kernel, Z: Matrix) -> tuple[Matrix, Matrix]:
    """A Euclidean kernel's matrix, and its derivative in the squared distance, by a difference of its formula."""
    step = np.sqrt(10 * np.finfo(Z.dtype).eps)
    norms = np.einsum("ij,ij->i", Z, Z)
    s = Z @ (-2 * Z.T)
    s += norms
    s += norms[:, None]
    is_rounding = s <= step**2 * norms.max()  # Equal rows have no direction to move apart in.
    s[is_rounding] = 0
    K = kernel.formula(s, np)
    change = kernel.formula(s * (1 + step), np) - K
    s[is_rounding] = 1
    return K, change / (step * s)
