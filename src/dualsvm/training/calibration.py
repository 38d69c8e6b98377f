"""Platt scaling: a sigmoid fitted to the decision values of rows that the machine has not seen."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from dualsvm.model.model import Model
from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.threads import Pool
from dualsvm.training.held_out import HeldOut


def calibrate(model: Model, parts: Sequence[HeldOut], pool: Pool) -> Model:
    """`model` with probabilities. The `parts` hold all its machines, in order."""
    sigmoids = pool.map(
        lambda part: _fit_sigmoids(part.machines.starts, part.values, part.machines.y, part.machines.weight), parts
    )
    return dataclasses.replace(model, calibration=np.concatenate(sigmoids))


@leaf
def _fit_sigmoids(starts: Index, values: Vector, y: Vector, weight: Vector) -> Matrix:
    sigmoids = np.empty((len(starts) - 1, 2))
    for machine in range(len(sigmoids)):
        own = slice(starts[machine], starts[machine + 1])
        sigmoids[machine, 0], sigmoids[machine, 1] = fit_sigmoid(values[own], y[own], weight[own])
    return sigmoids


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
