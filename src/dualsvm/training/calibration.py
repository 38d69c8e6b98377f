"""Platt scaling: a sigmoid fitted to the decision values of rows that the machine has not seen."""

import dataclasses

import numpy as np

from dualsvm.gram.base import Gram
from dualsvm.gram.given import PrecomputedGram
from dualsvm.rows import Index, Vector
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.solvers.solve import Limits
from dualsvm.solvers.view import CACHE_FROM
from dualsvm.training.formulations import CSVC
from dualsvm.training.machine import Machine, train_machine

FOLDS = 5


def calibrate(
    gram: Gram,
    rows: Index,
    y: Vector,
    weight: Vector,
    C: float,
    machine: Machine,
    limits: Limits,
    pool: Pool,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """A and B for a machine that solves the C-SVC with this `C`.

    Only the rows near the margin are cross-validated. Leaving out one of the others would not change its value.
    """
    values, sides = machine.values.copy(), [(y > 0).nonzero()[0], (y < 0).nonzero()[0]]
    # With fewer rows than folds, leaving one out says more about the class balance than about the machine.
    if min(map(len, sides)) < FOLDS or pool.should_stop():
        return fit_sigmoid(values, y, weight)
    nearest = (side[(y * values)[side].argsort()[: 2 * np.count_nonzero(machine.coef[side]) + 25]] for side in sides)
    near = np.concatenate([rng.permutation(side) for side in nearest])
    rows, fold = rows[near], np.arange(len(near)) % FOLDS
    if len(near) <= 500:  # The folds share one block.
        try:
            gram, rows = PrecomputedGram(gram.exact(pool).block(rows, rows, pool)), np.arange(len(near))
        except Stopped:
            return fit_sigmoid(values, y, weight)
    limits = dataclasses.replace(limits, tol=limits.tol / min(1.0, machine.scale))
    formulation, labels, weights, guess = CSVC(min(C, 1e300)), y[near], weight[near], machine.coef[near]

    def hold_out(k: int) -> None:
        without = train_machine(gram, rows, labels, weights * (fold != k), formulation, limits, pool, guess)
        if not pool.should_stop():  # The values of an unfinished fold may be anything.
            values[near[k::FOLDS]] = without.values[k::FOLDS]

    # Folds share threads better than rounds do. Each would have a cache of its own, though.
    side_by_side = gram.threadsafe and len(near) > 500 and gram.cost <= CACHE_FROM
    (pool if side_by_side else Pool(1)).map(hold_out, range(FOLDS))
    return fit_sigmoid(values, y, weight)


@leaf
def fit_sigmoid(values: Vector, y: Vector, weight: Vector) -> tuple[float, float]:
    """The most likely A < 0 and B in P(y = 1) = 1 / (1 + exp(A f + B))."""
    n, positive, negative, centre, squares = len(y), 0.0, 0.0, 0.0, 0.0
    for t in range(n):
        positive, negative = positive + weight[t] * (y[t] > 0), negative + weight[t] * (y[t] < 0)
        centre += values[t] / n
    for t in range(n):
        squares += (values[t] - centre) * (values[t] - centre)
    total, spread = positive + negative, np.sqrt(squares / n) if squares else 1.0
    unit = min(1.0, total / n)  # Shares that add up to 1 are not the evidence of one row.
    f, target, shares, positive, negative = np.empty(n), np.empty(n), np.empty(n), positive / unit, negative / unit
    for t in range(n):
        f[t], shares[t] = (values[t] - centre) / spread, weight[t] / total
        target[t] = (
            (positive + 1) / (positive + 2) if y[t] > 0 else 1 / (negative + 2)
        )  # Platt's guard against certainty.
    A, B = _newton(f, target, shares, np.log((negative + 1) / (positive + 1)))
    return A / spread, B - A * centre / spread


@leaf
def _newton(f: Vector, target: Vector, weight: Vector, B: float) -> tuple[float, float]:
    """Newton's method with step halving on the cross-entropy (Lin, Lin and Weng, Machine Learning 68, 2007)."""
    gentlest = -1e-3  # A positive slope would reverse the scores.
    A, best, dA, dB, length = gentlest, np.inf, 0.0, 0.0, 1.0
    for _ in range(200):
        loss = gA = gB = hAB = 0.0
        hAA = hBB = 1e-12
        for t in range(len(f)):
            z = (A + length * dA) * f[t] + B + length * dB
            e = np.exp(-abs(z))
            p = (e if z > 0 else 1) / (1 + e)
            loss += weight[t] * (target[t] * z + max(-z, 0.0) + np.log1p(e))
            slope, curve = weight[t] * (target[t] - p), weight[t] * p * (1 - p)
            gA, gB, hAA, hAB, hBB = (
                gA + slope * f[t],
                gB + slope,
                hAA + curve * f[t] * f[t],
                hAB + curve * f[t],
                hBB + curve,
            )
        if loss > best:
            length /= 2
            continue
        A, B, best, length = A + length * dA, B + length * dB, loss, 1.0
        dA = min((hAB * gB - hBB * gA) / (hAA * hBB - hAB * hAB), gentlest - A)
        dB = -(gB + hAB * dA) / hBB
        if -(gA * dA + gB * dB) < 1e-13:
            break
    return A, B
