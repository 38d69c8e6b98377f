"""Probabilities from decision values: P = 1 / (1 + exp(A f + B)), fitted to rows that the machine has not seen.

Platt (1999) fits A and B for each machine by itself. On few rows, or where a pair of classes makes no errors, that is
timid, and its noisy B changes labels. So all the machines first share one slope, with B = 0, which keeps their
decisions. Each then moves towards its own fit as far as the evidence goes, as in the James-Stein estimator.

A weight here is a repeat count. Class weights are costs, and must be left out.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dualsvm.model.model import by_class, softmax
from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.jit import leaf

FOLDS = 5
LEAST_CLASS = 2  # Rows, of which one can be left out.
CHANCE_GAIN = 1.5  # In log likelihood. A machine's own A and B gain 1 on average when they have nothing to find.
GENTLEST = -1e-3  # A, on values of unit spread. A positive one would reverse the scores.
GENTLEST_SHARED = -0.25  # If the folds show nothing, the coupling must still see which side each machine takes.
SHARPENING = (
    0.15  # Of the shared slope, times log(classes / 2). A row's pairs err together, which the coupling ignores.
)
FIRST_SLOPE = -2.0  # Where Newton's method starts, on the same scale.
MAX_TRIALS = 200  # Of a step or a half step.
NEGLIGIBLE_GAIN = 1e-12  # In log likelihood for each row, for Newton's method,
SLIGHT_GAIN = 1e-6  # and for the slower L-BFGS.
LBFGS_STEPS = 40  # Each costs a pass over all the scores, and later ones gain about 1% of the log loss in all.
OWN_SPREAD = 1.0  # Of a prior on a class's A and B about the shared ones. On few rows they would grow without end.
LEAST_FLOOR = 1e-12  # A probability is never 0, so that its logarithm is finite.
FIRST_FLOORS = 0.002  # What the floors of a linear model add up to at the start,
MOST_FLOORS = 0.5  # and at most.


def deal_folds(codes: Index, seed: int | None = None) -> Index:
    """A fold for each row. Each class deals its rows round from fold 0, so that small classes keep their balance.

    With a `seed`, they are shuffled first.
    """
    ties = np.arange(len(codes)) / len(codes) if seed is None else np.random.default_rng(seed).random(len(codes))
    order = np.argsort(codes + ties / 2)
    folds = np.empty(len(codes), np.intp)
    folds[order] = (np.arange(len(codes)) - codes[order].searchsorted(codes[order])) % FOLDS
    return folds


def fit_sigmoids(values: Vector, y: Vector, weight: Vector, starts: Index, held_out: Matrix) -> Matrix:
    """[A, B] for each pair of classes. Pair m has the entries from starts[m] to starts[m + 1]; `y` is -1 or +1.

    `held_out[m]` is False if a class was too small for folds, so that the values are those of the fitted machine.
    """
    counts = _counts(weight)
    targets = _platt_targets(y, counts, starts)
    is_evidence = held_out.repeat(np.diff(starts))
    if is_evidence.any():
        evidence = counts * is_evidence
        pooled_targets = ((y > 0) * evidence.sum() + 1) / (evidence.sum() + 2)
        slope, _ = _most_likely(values, pooled_targets, evidence, GENTLEST_SHARED, False)
    else:
        slope, _ = _most_likely(values, targets, counts, GENTLEST_SHARED, False)
    classes = (1 + math.sqrt(1 + 8 * len(held_out))) / 2
    return _towards_own(slope, 1 + SHARPENING * math.log(classes / 2), values, y, targets, counts, starts)


def _counts(weight: Vector) -> Vector:
    """Weights as numbers of rows. Those that average under 1 are shares, and each row is still evidence."""
    return weight / min(1.0, weight.mean())


@leaf
def _towards_own(
    slope: float, sharpening: float, values: Vector, y: Vector, targets: Vector, counts: Vector, starts: Index
) -> Matrix:
    """Each pair's sigmoid, between the shared `slope` and its own most likely one."""
    sigmoids = np.empty((len(starts) - 1, 2))
    for m in range(len(sigmoids)):
        own = slice(starts[m], starts[m + 1])
        rows = starts[m + 1] - starts[m]
        chance = CHANCE_GAIN * rows / (rows - 3) if rows > 3 else np.inf  # More on few rows (Hurvich and Tsai, 1989).
        A, B = slope, 0.0
        gain = _log_loss(values[own], y[own], counts[own], A, B)  # The most that there is to gain.
        if gain > chance:
            A, B = _most_likely(values[own], targets[own], counts[own], GENTLEST, True)
            gain -= _log_loss(values[own], y[own], counts[own], A, B)
        trust = 1 - chance / gain if gain > chance else 0.0
        sigmoids[m, 0] = (1 - trust) * sharpening * slope + trust * A
        sigmoids[m, 1] = trust * B
    return sigmoids


def _platt_targets(y: Vector, counts: Vector, starts: Index) -> Vector:
    """Platt's guard against certainty: Laplace's rule of succession, in each class of each pair."""
    positives, negatives = (
        np.add.reduceat(counts * side, starts[:-1]).repeat(np.diff(starts)) for side in (y > 0, y < 0)
    )
    return np.where(y > 0, (positives + 1) / (positives + 2), 1 / (negatives + 2))


@leaf
def _log_loss(values: Vector, y: Vector, counts: Vector, A: float, B: float) -> float:
    loss = 0.0
    for t in range(len(y)):
        z = y[t] * (A * values[t] + B)
        loss += counts[t] * (max(z, 0.0) + np.log1p(np.exp(-abs(z))))
    return loss


@leaf
def _most_likely(
    values: Vector, targets: Vector, counts: Vector, gentlest: float, has_offset: bool
) -> tuple[float, float]:
    """A < 0, and B or else 0, by Newton's method with step halving (Lin, Lin and Weng, Machine Learning 68, 2007)."""
    n = len(values)
    total = centre = squares = 0.0
    for t in range(n):
        total += counts[t]
        centre += values[t] * has_offset / n
    for t in range(n):
        squares += (values[t] - centre) * (values[t] - centre)
    spread = np.sqrt(squares / n) if squares else 1.0

    A, B = FIRST_SLOPE, 0.0
    dA = dB = 0.0
    least_loss = np.inf
    for _ in range(MAX_TRIALS):
        loss = gA = gB = hAB = 0.0
        hAA = hBB = NEGLIGIBLE_GAIN * total  # So that they can be divided by.
        for t in range(n):
            f = (values[t] - centre) / spread
            z = (A + dA) * f + B + dB
            e = np.exp(-abs(z))
            p = (e if z > 0 else 1) / (1 + e)
            slope = counts[t] * (targets[t] - p)
            curvature = counts[t] * p * (1 - p)
            loss += counts[t] * (targets[t] * z + max(-z, 0.0) + np.log1p(e))
            gA += slope * f
            gB += slope * has_offset
            hAA += curvature * f * f
            hAB += curvature * f * has_offset
            hBB += curvature
        if loss > least_loss:
            dA, dB = dA / 2, dB / 2
            continue
        A, B = A + dA, B + dB
        least_loss = loss
        dA = min((hAB * gB - hBB * gA) / (hAA * hBB - hAB * hAB), gentlest - A)
        dB = -(gB + hAB * dA) / hBB
        if -(gA * dA + gB * dB) < NEGLIGIBLE_GAIN * total:
            break
    return A / spread, B - A * centre / spread


def fit_softmax(scores: Matrix, codes: Index, weight: Vector, held_out: Matrix) -> Matrix:
    """[A, B, floor] for each class of a linear model, as `linear_probabilities` takes them.

    The shared slope is a temperature, and the classes' own fits are vector scaling (Guo et al., ICML 2017).
    `held_out` is False for a row whose class was too small for folds.
    """
    f = by_class(scores)
    k = len(f)
    spread = f.std(axis=1).mean() or 1.0
    centres = f.mean(axis=1)
    counts = _counts(weight)
    evidence = np.where(held_out, counts @ held_out, np.bincount(codes, counts)[codes])
    likelihood = _Softmax((f - centres[:, None]) / spread, codes, counts, evidence)

    # The shared slope is on the scores as they are, over their whole spread. So B undoes the centring.
    per_slope = np.array([np.full(k, spread), centres, np.zeros(k)]) / (f.std() or 1.0)
    least = np.array([0, 0, LEAST_FLOOR**0.5])[:, None]

    def shared_loss(slope: Vector) -> tuple[float, Any]:
        loss, gradient = likelihood.loss_and_gradient(least + slope * per_slope)
        return loss, gradient @ per_slope.ravel()

    shared = least + _minimise(shared_loss, np.array([FIRST_SLOPE]), [(None, GENTLEST)]) * per_slope
    stiffness = np.repeat([1, 1, 0], k) / (OWN_SPREAD**2 * counts.sum())

    def own_loss(parameters: Vector) -> tuple[float, Vector]:
        loss, gradient = likelihood.loss_and_gradient(parameters)
        change = parameters - shared.ravel()
        return loss + stiffness @ change**2 / 2, gradient + stiffness * change

    start = np.vstack([shared[:2], np.full(k, (FIRST_FLOORS / k) ** 0.5)])
    bounds = [(None, GENTLEST)] * k + [(None, None)] * k + [(LEAST_FLOOR**0.5, (MOST_FLOORS / k) ** 0.5)] * k
    own = _minimise(own_loss, start.ravel(), bounds).reshape(3, k)

    chance = CHANCE_GAIN * k
    trust = 1 - chance / max(likelihood.log_loss(shared) - likelihood.log_loss(own), chance)
    A, B, root = shared + trust * (own - shared)
    return np.column_stack([A / spread, B - A * centres / spread, root**2])


def _minimise(loss_and_gradient: Callable[[Vector], Any], start: Vector, bounds: list[Any]) -> Vector:
    from scipy.optimize import minimize  # Slow to import, and the LIBSVM commands never come here.

    options = {"ftol": SLIGHT_GAIN, "maxiter": LBFGS_STEPS}
    return minimize(loss_and_gradient, start, jac=True, bounds=bounds, options=options).x


class _Softmax:
    """The likelihood of A, B and the root of the floor, a row of k each. In the root, the curvature is nearly even."""

    def __init__(self, f: Matrix, codes: Index, counts: Vector, evidence: Vector) -> None:
        self.f = f
        self.truth = codes, np.arange(len(codes))
        self.counts = counts
        targets = np.tile(1 / (evidence + 2) / (len(f) - 1), (len(f), 1))  # Platt's guard against certainty.
        targets[self.truth] = (evidence + 1) / (evidence + 2)
        self.shares = targets * counts / counts.sum()

    def _probabilities(self, parameters: Matrix) -> tuple[Matrix, Matrix]:
        """Without the floors, and with them."""
        A, B, root = parameters.reshape(3, -1, 1)
        plain = softmax(-(A * self.f + B))
        return plain, root**2 + (1 - (root**2).sum()) * plain

    def log_loss(self, parameters: Matrix) -> float:
        return float(-self.counts @ np.log(self._probabilities(parameters)[1][self.truth]))

    def loss_and_gradient(self, parameters: Matrix) -> tuple[float, Vector]:
        """For each row, and against the guarded targets."""
        root = parameters.reshape(3, -1)[2]
        plain, p = self._probabilities(parameters)
        ratios = self.shares / p
        explained = (ratios * plain).sum(axis=0)
        by_offset = (1 - root @ root) * plain * (ratios - explained)
        by_root = 2 * root * (explained.sum() - ratios.sum(axis=1))
        gradient = np.concatenate([np.vecdot(by_offset, self.f), by_offset.sum(axis=1), by_root])
        return -float(np.vdot(self.shares, np.log(p))), gradient
