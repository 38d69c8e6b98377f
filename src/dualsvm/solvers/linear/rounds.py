"""Which solver runs, and when it stops."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dualsvm.data import Vector
from dualsvm.runtime.pool import Pool, Stopped
from dualsvm.solvers.linear.coordinate import coordinate_rounds
from dualsvm.solvers.linear.hessian import few_features
from dualsvm.solvers.linear.newton import newton_rounds
from dualsvm.solvers.linear.problem import Certificate, LinearProblem, certify

PATIENCE = 12  # Rounds without progress, after which float64 has given what it can.


class Outcome(NamedTuple):
    certificate: Certificate
    rounds: int


def l2_rounds(problem: LinearProblem, w: Vector, a: Vector, aim: float) -> Iterator[Certificate]:
    """Yield the certificate of the start. Then improve `w` and `a` in place, and yield after each round."""
    certificate = certify(problem, w, a)[0]
    yield certificate
    if not few_features(problem.X.d, problem.X.size):
        for certificate in coordinate_rounds(problem, w, a, aim):
            yield certificate
    yield from newton_rounds(problem, w, a, certificate)


def converge(
    rounds: Callable[[], Iterator[Certificate]],
    done: Callable[[Certificate], bool],
    max_rounds: int,
    pool: Pool,
) -> Outcome:
    """Run `rounds()`, which first yields the certificate of its start, until it is done, stalls or must stop."""
    best_violation = best_gap = math.inf
    count = idle = 0
    try:
        for count, certificate in enumerate(rounds()):
            violation, gap = certificate
            if count and (0 < violation < 0.9 * best_violation or gap < 0.9 * best_gap):
                best_violation, best_gap, idle = min(best_violation, violation), min(best_gap, gap), 0
            idle += 1
            if done(certificate) or count >= max_rounds or idle > PATIENCE or pool.should_stop():
                break
    except Stopped:
        certificate = next(rounds())  # The point has moved since it was last judged.
    return Outcome(certificate, count)
