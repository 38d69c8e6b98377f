"""The float64 check of a search that ran on float32 kernel values."""

import numpy as np

from dualsvm.data import Index, Vector
from dualsvm.solvers.decomposition import State
from dualsvm.solvers.view import View
from dualsvm.solvers.working_set import extremes

SAFETY = 5  # A row is recomputed if this many times the worst error seen could make it violate.
EXTREME, SPREAD = 6, 24  # Rows that are always recomputed: from each end of the ranking, and evenly from the support.


class Certificate:
    """Replaces the gradient by its float64 value wherever float32's error could decide the outcome."""

    def __init__(self, exact: View, p: Vector, roughness: Vector) -> None:
        self.exact, self.p, self.roughness = exact, p, roughness
        self.error = 0.0  # The worst seen, for each unit of roughness.
        self.known, self.true, self.at = np.empty(0, np.intp), np.empty(0), np.zeros(len(p))

    def doubt(self) -> Vector:
        """How far each gradient that was not recomputed may be from the true one."""
        return SAFETY * self.error * self.roughness

    def check(self, state: State, tol: float) -> float:
        """Return the violation. If it is under `tol`, then so is the true one."""
        g, a, low, high, split = state
        if len(self.known):  # An earlier check needs only the change since.
            moved = np.flatnonzero(a != self.at)
            self.true -= self.exact.matvec(moved, (a - self.at)[moved], self.known)
            g[self.known] = self.true
        self.at, support, probed = a.copy(), np.flatnonzero(a), False
        while True:
            violation, ends = extremes(*state)
            ends = np.nan_to_num(ends, posinf=1e300, neginf=-1e300)
            g_centred = g - np.repeat(ends.mean(axis=1), [split, len(g) - split])
            # Nobody violates if no riser is more than tol / 2 above the middle, and no faller more than that below.
            rising, falling = np.where(a < high, g_centred, -np.inf), np.where(a > low, -g_centred, -np.inf)
            rising[self.known] = falling[self.known] = -np.inf
            if probed:
                suspects = np.flatnonzero(np.maximum(rising, falling) + self.doubt() > tol / 2)
                if not len(suspects):
                    return violation
            else:
                spread = support[:: len(support) // SPREAD + 1]
                roughest = support[_largest(self.roughness[support] * np.abs(a[support]))]
                suspects = np.setdiff1d(
                    np.concatenate([_largest(rising), _largest(falling), spread, roughest]), self.known
                )
            true, probed = self.p[suspects] - self.exact.matvec(support, a[support], suspects), True
            self.error = max(self.error, np.max(np.abs(true - g[suspects]) / self.roughness[suspects], initial=0))
            g[suspects] = true
            self.known, self.true = np.append(self.known, suspects), np.append(self.true, true)


def _largest(scores: Vector) -> Index:
    return np.argpartition(scores, -EXTREME)[-EXTREME:] if len(scores) > EXTREME else np.arange(len(scores))
