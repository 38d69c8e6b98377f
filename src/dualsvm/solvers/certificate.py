"""The float64 check of a search that ran on float32 kernel values."""

import numpy as np

from dualsvm.rows import Index, Vector
from dualsvm.runtime.jit import leaf
from dualsvm.solvers.view import View
from dualsvm.solvers.working_set import State, extremes

SAFETY = 5  # A row is recomputed if this many times the worst error seen could make it violate.
PROBES = 16  # The error is measured on three rows from each of this many interleaved sets of rows.


class Certificate:
    """Replaces the gradient by its float64 value wherever float32's error could decide the outcome."""

    def __init__(self, exact: View, p: Vector, error_scale: Vector) -> None:
        self.exact, self.p, self.error_scale = exact, p, error_scale
        self.error = 0.0  # The worst seen, for each unit of error_scale.
        self.true = np.full(len(p), np.nan)  # The gradients that were recomputed,
        self.at: Vector | None = None  # and the multipliers that they were recomputed for.

    def doubt(self) -> float:
        """How far a gradient that was not recomputed may be from the true one."""
        return SAFETY * self.error * self.error_scale.max()

    def check(self, state: State, tol: float) -> float:
        """Return the violation. If it is under `tol`, then so is the true one."""
        g, a, support = state.g, state.a, state.a.nonzero()[0]
        if self.at is not None:  # An earlier check needs only the change since.
            known, moved = np.flatnonzero(self.true == self.true), np.flatnonzero(a != self.at)
            self.true[known] -= self.exact.matvec(moved, (a - self.at)[moved], known)
            g[known] = self.true[known]
        self.at, coef, suspects = a.copy(), a[support], _probes(*state, self.true, self.error_scale)
        while len(suspects):
            products = self.exact.matvec(support, coef, suspects)
            self.error = max(self.error, _correct(g, self.true, self.p, products, suspects, self.error_scale))
            suspects = _suspects(*state, self.true, self.error_scale, SAFETY * self.error, tol)
        return extremes(*state)[0]


@leaf
def _correct(g: Vector, true: Vector, p: Vector, products: Vector, suspects: Index, error_scale: Vector) -> float:
    """Enter the suspects' true gradients. Return the worst error, for each unit of error_scale."""
    worst = 0.0
    for k, t in enumerate(suspects):
        true[t] = p[t] - products[k]
        worst, g[t] = max(worst, abs(true[t] - g[t]) / error_scale[t]), true[t]
    return worst


@leaf
def _probes(g: Vector, a: Vector, low: Vector, high: Vector, split: int, true: Vector, error_scale: Vector) -> Index:
    """From each set: the variable nearest the top, the one nearest the bottom, and the one likely to err the most."""
    ends = extremes(g, a, low, high, split)[1]
    best, chosen = np.full((PROBES, 3), -np.inf), np.full((PROBES, 3), -1)
    for t in range(len(g)):
        group = np.intp(t >= split)
        rising = g[t] - ends[group, 0] if a[t] < high[t] else -np.inf
        falling = ends[group, 1] - g[t] if a[t] > low[t] else -np.inf
        for kind, score in enumerate((rising, falling, error_scale[t] * abs(a[t]))):
            if score > best[t % PROBES, kind] and np.isnan(true[t]):
                best[t % PROBES, kind], chosen[t % PROBES, kind] = score, t
    found, count = np.empty(3 * PROBES, np.intp), 0
    for k in range(PROBES):
        for kind in range(3):
            t = chosen[k, kind]
            if t >= 0 and (kind < 1 or t != chosen[k, 0]) and (kind < 2 or t != chosen[k, 1]):
                found[count], count = t, count + 1
    return found[:count]


@leaf
def _suspects(
    g: Vector,
    a: Vector,
    low: Vector,
    high: Vector,
    split: int,
    true: Vector,
    error_scale: Vector,
    error: float,
    tol: float,
) -> Index:
    """Nothing violates if no riser is more than tol / 2 above the middle, and no faller more than that below it."""
    violation, ends = extremes(g, a, low, high, split)
    if not violation < np.inf:
        return np.empty(0, np.intp)
    tol = max(tol, violation)
    found, count = np.empty(len(g), np.intp), 0
    for t in range(len(g)):
        group = np.intp(t >= split)
        above, room = g[t] - (ends[group, 0] + ends[group, 1]) / 2, tol / 2 - error * error_scale[t]
        if (((a[t] < high[t]) & (above > room)) | ((a[t] > low[t]) & (-above > room))) and np.isnan(true[t]):
            found[count], count = t, count + 1
    return found[:count]
