"""Which solver runs, and when it stops. Each solver is a generator that yields a `DualityCheck` after each round."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from dualsvm.rows import Matrix, Vector
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.solvers.linear.coordinate import coordinate_rounds
from dualsvm.solvers.linear.design_matrix import DesignMatrix
from dualsvm.solvers.linear.newton import few_features, newton_rounds
from dualsvm.solvers.linear.problem import DualityCheck, LinearProblem, check_duality, rough_median

TOY_ENTRIES = 32  # For compatibility: scikit-learn's tests expect `max_iter=2` to stop short on six points.
SQUARED_FACTORS = 1 / 200  # What Newton's method costs on sparse rows, in rounds for each d^3 / entries,
HINGE_FACTORS = 1 / 40  # and five times that with a corner to narrow.
SMALL_C = 1 / 15  # Of C |x|^2 for each feature. Below it, most rows go straight to a bound and stay there.
SHORT_ROUND = 6  # Passes that soon show if they do not.


def while_improving(rounds: Iterator[DualityCheck], factor: float, patience: int) -> Iterator[DualityCheck]:
    """Pass `rounds` on until `patience` of them in a row have cut neither the violation nor the gap by `factor`."""
    violation = gap = math.inf
    idle = 0
    for check in rounds:
        yield check
        idle += 1
        if check.violation < factor * violation:
            violation = check.violation
            idle = 0
        if check.gap < factor * gap:
            gap = check.gap
            idle = 0
        if idle >= patience:
            return


def while_quick(rounds: Iterator[DualityCheck], X: DesignMatrix) -> Iterator[DualityCheck]:
    """Coordinate descent, for as long as it is likely to beat Newton's method on many features."""
    return while_improving(rounds, factor=0.5, patience=3 if X.dense else 8)  # BLAS makes a dense step cheaper.


def until_stalled(rounds: Iterator[DualityCheck]) -> Iterator[DualityCheck]:
    """Newton's method, until float64 has given what it can."""
    return while_improving(rounds, factor=0.9, patience=15)


def l2_rounds(problem: LinearProblem, w: Vector, a: Vector, tol: float) -> Iterator[DualityCheck]:
    """Yield the check of the start. Then improve `w` and `a` in place, and yield after each round."""
    check = check_duality(problem, w, a)[0]
    yield check
    for check in _opening(problem, w, a, tol):
        yield check
    yield from until_stalled(newton_rounds(problem, w, a, check, tol))


def _opening(problem: LinearProblem, w: Vector, a: Vector, tol: float) -> Iterable[DualityCheck]:
    """The rounds of coordinate descent that are worth trying before Newton's method."""
    X = problem.X
    if X.size <= TOY_ENTRIES:
        return itertools.islice(coordinate_rounds(problem, w, a, tol, passes=1), 2)
    if not few_features(X.d, X.size):
        rounds = while_quick(coordinate_rounds(problem, w, a, tol), X)
        newton_cost = X.d**3 / X.size * (SQUARED_FACTORS if problem.softness else HINGE_FACTORS)
        return rounds if X.dense else itertools.islice(rounds, int(min(newton_cost, 2**30)))
    if not problem.softness and rough_median(problem.C * X.norms) < SMALL_C * problem.unit * X.d:
        return while_improving(coordinate_rounds(problem, w, a, tol, SHORT_ROUND), factor=0.3, patience=1)
    return ()


def converge(
    rounds: Callable[[], Iterator[DualityCheck]],
    point: Sequence[Matrix],
    is_done: Callable[[DualityCheck], bool],
    max_rounds: int,
    pool: Pool,
) -> tuple[DualityCheck, int]:
    """Run `rounds()` until it is done, stalls or must stop. Return the last check, and the number of rounds.

    Rounding may have led a stalled solver astray, so the arrays in `point` then go back to their best values.
    """
    count = 0
    best = DualityCheck(math.inf, math.inf)
    kept = point
    try:
        for count, check in enumerate(rounds()):
            if is_done(check) or count >= max_rounds or pool.should_stop():
                return check, count
            if check.gap < best.gap:
                best = check
                kept = [array.copy() for array in point]
    except Stopped:
        return next(rounds()), count  # The point has moved since it was last judged.
    for array, values in zip(point, kept):
        array[:] = values
    return best, count
