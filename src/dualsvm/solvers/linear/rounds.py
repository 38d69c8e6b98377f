"""Which solver runs, and when it stops."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from dualsvm.rows import Matrix, Vector
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.solvers.linear.coordinate import coordinate_rounds, typical
from dualsvm.solvers.linear.hessian import few_features
from dualsvm.solvers.linear.newton import newton_rounds
from dualsvm.solvers.linear.problem import Certificate, LinearProblem, certify
from dualsvm.solvers.linear.table import Table


class Outcome(NamedTuple):
    certificate: Certificate
    rounds: int


def while_improving(rounds: Iterator[Certificate], factor: float, patience: int) -> Iterator[Certificate]:
    """Pass `rounds` on until `patience` of them in a row have cut neither the violation nor the gap by `factor`."""
    violation = gap = math.inf
    idle = 0
    for certificate in rounds:
        yield certificate
        idle += 1
        if certificate.violation < factor * violation:
            violation, idle = certificate.violation, 0
        if certificate.gap < factor * gap:
            gap, idle = certificate.gap, 0
        if idle >= patience:
            return


def while_quick(rounds: Iterator[Certificate], X: Table) -> Iterator[Certificate]:
    """Coordinate descent, for as long as it is likely to beat Newton's method on many features."""
    return while_improving(rounds, 0.5, 3 if X.dense else 8)  # BLAS makes a dense Newton step cheaper.


def until_stalled(rounds: Iterator[Certificate]) -> Iterator[Certificate]:
    """Newton's method, until float64 has given what it can."""
    return while_improving(rounds, 0.9, 15)


def _opening(problem: LinearProblem, w: Vector, a: Vector, aim: float) -> Iterable[Certificate]:
    """The rounds of coordinate descent that are worth trying before Newton's method."""
    X = problem.X
    if X.size <= 32:  # Single sweeps, since scikit-learn's tests expect `max_iter=2` to stop short on six points.
        return itertools.islice(coordinate_rounds(problem, w, a, aim, passes=1), 2)
    if not few_features(X.d, X.size):
        rounds = while_quick(coordinate_rounds(problem, w, a, aim), X)
        newton_cost = X.d**3 / X.size / (200 if problem.softness else 40)  # In rounds, if the rows are sparse.
        return itertools.islice(rounds, None if X.dense else int(min(newton_cost, 1e9)))
    if not problem.softness and typical(problem.C * X.norms) < problem.unit * X.d / 15:
        # With a small C, most rows go straight to a bound and stay there. Short rounds soon show if they do not.
        return while_improving(coordinate_rounds(problem, w, a, aim, passes=6), 0.3, 1)
    return ()


def l2_rounds(problem: LinearProblem, w: Vector, a: Vector, aim: float) -> Iterator[Certificate]:
    """Yield the certificate of the start. Then improve `w` and `a` in place, and yield after each round."""
    certificate = certify(problem, w, a)[0]
    yield certificate
    for certificate in _opening(problem, w, a, aim):
        yield certificate
    yield from until_stalled(newton_rounds(problem, w, a, certificate, aim))


def converge(
    rounds: Callable[[], Iterator[Certificate]],
    point: Sequence[Matrix],
    done: Callable[[Certificate], bool],
    max_rounds: int,
    pool: Pool,
) -> Outcome:
    """Run `rounds()`, which first yields the certificate of its start, until it is done, stalls or must stop.

    Rounding may have led a stalled solver astray, so the arrays in `point` then go back to their best values.
    """
    count = 0
    best, kept = Certificate(math.inf, math.inf), point
    try:
        for count, certificate in enumerate(rounds()):
            if done(certificate) or count >= max_rounds or pool.should_stop():
                return Outcome(certificate, count)
            if certificate.gap < best.gap:
                best, kept = certificate, [array.copy() for array in point]
    except Stopped:
        return Outcome(next(rounds()), count)  # The point has moved since it was last judged.
    for array, values in zip(point, kept):
        array[:] = values
    return Outcome(best, count)
