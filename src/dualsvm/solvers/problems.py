"""The five formulations, each as the same quadratic programme in signed multipliers `a = y * alpha`:

maximise  p.a - a.K.a / 2    subject to  low <= a <= high,  and a fixed sum of `a` in each group.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from dualsvm.rows import Index, Vector
from dualsvm.runtime.jit import leaf


class Known(NamedTuple):
    """A point whose gradient need not be computed again."""

    a: Vector
    gradient: Vector
    error: float  # Of the gradient, as `Certificate` measures it.


class DualProblem(NamedTuple):
    p: Vector
    low: Vector
    high: Vector
    start: Vector  # A feasible point. It fixes each group's sum.
    split: int = 0  # Variables before this index form a group of their own.
    rows: Index | None = None  # The training row of each variable, where the two differ.
    known: Known | None = None


def c_svc(y: Vector, C: Vector) -> DualProblem:
    """Soft margin: maximise y.a - a.K.a / 2 over 0 <= y * a <= C, with sum(a) = 0."""
    return DualProblem(y, np.minimum(0.0, y * C), np.maximum(0.0, y * C), np.zeros(len(y)))


def epsilon_svr(y: Vector, C: Vector, epsilon: float) -> DualProblem:
    """A tube of half-width epsilon. Each row has one variable that pulls up and one that pulls down."""
    zero, rows = np.zeros(len(y)), np.tile(np.arange(len(y)), 2)
    p = np.concatenate([y - epsilon, y + epsilon])
    return DualProblem(p, np.concatenate([zero, -C]), np.concatenate([C, zero]), np.zeros(len(p)), rows=rows)


def nu_svc(y: Vector, weight: Vector, nu: float) -> DualProblem:
    """Minimise a.K.a over 0 <= y * a <= weight. The classes come one after the other, and each holds nu / 2."""
    split = int(np.count_nonzero(y == y[0]))
    return c_svc(y, weight)._replace(p=np.zeros(len(y)), start=nu_start(y, weight, nu, split), split=split)


@register_jitable
def nu_start(y: Vector, weight: Vector, nu: float, split: int) -> Vector:
    share = nu * weight.sum() / 2
    return y * np.concatenate((_pour(share, weight[:split]), _pour(share, weight[split:])))


def nu_svr(y: Vector, C: Vector, nu: float) -> DualProblem:
    """The tube finds its own width: the variables that pull up, and those that pull down, each hold nu / 2 of C."""
    up = _pour(nu * C.sum() / 2, C)
    return epsilon_svr(y, C, 0.0)._replace(start=np.concatenate([up, -up]), split=len(y))


def one_class(weight: Vector, nu: float) -> DualProblem:
    """Minimise a.K.a over 0 <= a <= weight, where the multipliers hold nu of the weight."""
    return DualProblem(np.zeros(len(weight)), np.zeros(len(weight)), weight, _pour(nu * weight.sum(), weight))


def stretch(problem: DualProblem, a: Vector, Ka: Vector, error: float) -> Known:
    """The best multiple of `a`, which solved this problem for a smaller C. Each group's sum must be 0."""
    gain, curvature, used = problem.p @ a, a @ Ka, a != 0
    room = (np.where(a > 0, problem.high, problem.low)[used] / a[used]).min(initial=np.inf)
    t = min(gain / curvature, room) if gain > curvature > 0 else 1.0
    return Known(t * a, problem.p - t * Ka, t * error)


def feasible(problem: DualProblem, guess: Vector) -> Vector:
    """A feasible point near `guess`."""
    return mend(guess, problem.low, problem.high, problem.start, problem.split)


@leaf
def mend(guess: Vector, low: Vector, high: Vector, start: Vector, split: int) -> Vector:
    """Clip to the box. Then each group's sum is mended by its free variables first, and by its zeros last."""
    a, bounds = np.empty(len(guess)), (0, split, len(guess))
    for group in range(2):
        excess = size = 0.0
        for t in range(bounds[group], bounds[group + 1]):
            # A guess that has been through a division may miss its bound by a digit.
            a[t] = (
                high[t]
                if guess[t] >= high[t] * (1 - 1e-12)
                else low[t]
                if guess[t] <= low[t] * (1 - 1e-12)
                else guess[t]
            )
        for t in range(bounds[group], bounds[group + 1]):
            excess += a[t] - start[t]
            size += abs(a[t])
        for turn in range(3):
            for t in range(bounds[group], bounds[group + 1]):
                if abs(excess) > 1e-14 * size and (a[t] == 0) + (not low[t] < a[t] < high[t]) <= turn:
                    new = min(max(a[t] - excess, low[t]), high[t])
                    a[t], excess = new, excess - (a[t] - new)
    return a


@register_jitable
def _pour(total: float, room: Vector) -> Vector:
    """Fill one variable after another until they hold `total`."""
    left = total - (np.cumsum(room) - room)
    return np.where(left > 1e-13 * total, np.minimum(left, room), 0.0)
