"""A primal-dual interior-point method on one block (Mehrotra, SIAM J. Optim. 2, 1992).

With a huge C, thousands of variables must change between free and bounded, and the active-set method takes a step for
each. This takes some twenty factorisations however many they are, and leaves that method only the last few.
"""

import numpy as np

from dualsvm.rows import Matrix, Vector
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.kkt import State
from dualsvm.solvers.linalg import cholesky

ITERATIONS = 40
INSET = 0.01  # The start lies this share of the way from `a` to the middle of the box.
TO_BOUNDARY = 0.99  # The share that is taken of a step that would reach a bound.
ON_BOUND = 1e-5  # Of the box. A variable that is nearer than this is taken to be on its bound.
OPEN_BOX = 100.0  # Times the largest multiplier. It stands in for an infinite bound.
JITTER = 1e-13  # Of the diagonal, against rounding.
SIGNS = np.array([[1.0], [-1.0]])  # How the slacks to the lower and the upper bound change with `a`.


def interior_point(K: Matrix, state: State, tol: float, pool: Pool) -> Vector | None:
    """A point near the optimum, which may miss the sums a little. None if K is indefinite, or the time is up."""
    own = np.flatnonzero(state.low < state.high)
    K, start = K[np.ix_(own, own)], state.a[own]
    reach = OPEN_BOX * np.abs(start).max()
    bounds = np.nan_to_num([state.low[own], state.high[own]], neginf=-reach, posinf=reach)
    groups = np.array([members for members in (own < state.split, own >= state.split) if members.any()], np.float64)
    a = start + INSET * (bounds.mean(axis=0) - start)
    offsets = groups @ state.g[own] / groups.sum(axis=1)
    pull = state.g[own] - K @ (a - start) - offsets @ groups
    prices = np.maximum(-SIGNS * pull, 0) + np.abs(pull).mean()  # The multipliers of the bounds.
    for _ in range(ITERATIONS):
        slacks = SIGNS * (a - bounds)
        is_near = slacks < ON_BOUND * (bounds[1] - bounds[0])
        if (is_near | (prices < tol)).all() and np.abs(pull + prices[0] - prices[1]).max() < tol:
            break
        R = cholesky(K, (prices / slacks).sum(axis=0), JITTER)
        if R is None or pool.should_stop():
            return None
        step, offset_step, price_step = _newton_step(R, groups, pull, groups @ (start - a), slacks, prices)
        length = TO_BOUNDARY * _longest(slacks, SIGNS * step, prices, price_step)
        a, offsets, prices = a + length * step, offsets + length * offset_step, prices + length * price_step
        pull = state.g[own] - K @ (a - start) - offsets @ groups
    found = state.a.copy()
    found[own] = np.select(list(is_near & (prices > tol)), list(bounds), a)
    return found


def _newton_step(
    R: Matrix, groups: Matrix, pull: Vector, missing: Vector, slacks: Matrix, prices: Matrix
) -> tuple[Vector, Vector, Matrix]:
    """The steps of `a`, the offsets and the prices. A predictor aims at slack * price = 0; a corrector centres it."""
    from scipy.linalg.lapack import dpotrs

    along = dpotrs(R.T, groups.T, 1)[0]

    def towards(products: Matrix) -> tuple[Vector, Vector, Matrix]:
        free = dpotrs(R.T, pull + (SIGNS * products / slacks).sum(axis=0), 1)[0]
        offset_step = np.linalg.solve(groups @ along, groups @ free - missing)
        step = free - along @ offset_step
        return step, offset_step, (products - prices * SIGNS * step) / slacks - prices

    step, _, price_step = towards(np.zeros_like(slacks))
    length = _longest(slacks, SIGNS * step, prices, price_step)
    now, predicted = (
        (slacks * prices).mean(),
        ((slacks + length * SIGNS * step) * (prices + length * price_step)).mean(),
    )
    return towards(now * (predicted / now) ** 3 - SIGNS * step * price_step)


def _longest(slacks: Matrix, slack_step: Matrix, prices: Matrix, price_step: Matrix) -> float:
    """The longest step, up to 1, that keeps both positive."""
    return 1 / max(1.0, (-slack_step / slacks).max(), (-price_step / prices).max())
