"""Many small classes. A pair of them is one block, solved in less time than Python needs to set it up.

So compiled code goes through the pairs, and each kernel value is computed once for all of them. A pair that is not
plainly solved here is left to the decomposition.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualsvm.gram.base import Gram
from dualsvm.gram.builtin import BuiltinGram
from dualsvm.model.pairs import pair_number
from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.runtime.turns import give_turn, take_turn
from dualsvm.solvers.decomposition import sharper
from dualsvm.solvers.problems import mend, nu_start
from dualsvm.solvers.smo import smo
from dualsvm.solvers.solve import finer_gram
from dualsvm.solvers.working_set import extremes, offsets_and_gap
from dualsvm.training.calibration import FOLDS, fit_sigmoid
from dualsvm.training.doubts import symptoms
from dualsvm.training.formulations import Formulation, centre_and_margin
from dualsvm.training.lineup import Lineup
from dualsvm.training.settings import Settings

TYPICAL = 256  # The most rows of a typical small class. Among large classes, only half as many count as small.


class _Classes(NamedTuple):
    """The rows, grouped by class."""

    starts: Index
    within: Matrix  # Each row's kernel values against its own class.
    weight: Vector
    coef: Matrix  # As `Lineup` has it.


class _Trained(NamedTuple):
    a: Vector
    values: Vector
    b: float
    scale: float
    violation: float  # inf if it is in doubt.
    gap: float
    objective: float
    steps: int


def solve_small_pairs(
    lineup: Lineup,
    gram: Gram,
    weight: Vector,
    formulation: Formulation,
    settings: Settings,
    seed: int | None,
    pool: Pool,
) -> list[int]:
    """Record the machines that can be solved in this way, and return the pairs that are left."""
    k, order, starts, everything = lineup.k, lineup.order, lineup.starts, list(range(len(lineup.pairs)))
    if k < 3 or settings.backend == "dask":
        return everything
    sizes = starts[1:] - starts[:-1]
    # With more features than rows, nearly every row is a support vector, so no kernel value is wasted.
    typical = 3 * TYPICAL if isinstance(gram, BuiltinGram) and gram.layout.width > len(order) else TYPICAL
    fitting = max(settings.cache_size * 2**20 / 8 / len(order), k)  # `within` takes the cache, or as much as `coef`.
    is_small = sizes <= max(TYPICAL // 2, min(fitting, typical + TYPICAL) if len(order) <= k * typical else 0)
    if len(small := is_small.nonzero()[0].tolist()) < 3:
        return everything
    exact, largest, limit = gram.exact(pool), sizes[is_small].max(), settings.most_steps
    C, nu = getattr(formulation, "C", 1.0), getattr(formulation, "nu", None)
    classes, fold = _Classes(starts, np.empty((len(order), largest)), weight[order], lineup.coef), None
    if seed is not None:  # Shuffled within each class, and dealt round.
        codes = np.repeat(np.arange(k), sizes)
        fold = np.lexsort([np.random.default_rng(seed).random(len(order)), codes]) % FOLDS
    threads = pool if exact.threadsafe and len(order) > TYPICAL else Pool(1)

    def fill_class(members: slice) -> None:
        rows = order[members]
        classes.within[members, : len(rows)] = exact.block(rows, rows, pool)

    def solve_strip(strip: tuple[int, int, int]) -> None:
        i, first, last = strip
        if not pool.should_stop():
            between = exact.block(order[starts[i] : starts[i + 1]], order[starts[first] : starts[last]], pool)
            outcomes = lineup.outcomes[pair_number(i, first, k) : pair_number(i, last, k)]
            _solve_strip(i, first, classes, between, outcomes, C, nu, settings.tol, limit, lineup.warm or None, fold)

    lineup.outcomes["converged"], lineup.outcomes["steps"] = False, -1
    with contextlib.suppress(Stopped):
        threads.map(fill_class, [lineup.members[i] for i in small])
        threads.map(solve_strip, list(_strips(small, 1024 // largest)))
    if finer_gram(exact, lineup.coef, settings.tol, pool):
        return everything
    return (~lineup.outcomes["converged"] & (lineup.outcomes["steps"] < limit)).nonzero()[0].tolist()


def _strips(small: list[int], size: int) -> Iterator[tuple[int, int, int]]:
    """Each class, with a range of up to `size` later classes that are all small."""
    for position, i in enumerate(small):
        for _, run in itertools.groupby(enumerate(small[position + 1 :]), lambda entry: entry[1] - entry[0]):
            later = [j for _, j in run]
            yield from ((i, first, min(first + size, later[-1] + 1)) for first in later[::size])


@leaf
def _solve_strip(
    i: int,
    first: int,
    classes: _Classes,
    between: Matrix,
    outcomes: Matrix,
    C: float,
    nu: float | None,
    tol: float,
    limit: int,
    warm: bool | None,
    fold: Index | None,
) -> None:
    """Class i against each class from `first` on. Numba does not even compile a branch whose argument is None."""
    give_turn()
    (starts, within, weights, coef), m = classes, len(between)
    room = np.empty(4 * within.shape[1] ** 2)
    for j in range(first, first + len(outcomes)):
        n, outcome = m + starts[j + 1] - starts[j], outcomes[j - first]
        K = room[: n * n].reshape(n, n)
        _join(within[starts[i] :], between, starts[j] - starts[first], within[starts[j] :], K)
        rows, y, weight, guess = np.empty(n, np.intp), np.empty(n), np.empty(n), np.empty(n)
        for t in range(n):
            rows[t], y[t] = (starts[i] + t, 1) if t < m else (starts[j] + t - m, -1)
            weight[t], guess[t] = weights[rows[t]], coef[j - 1 if t < m else i, rows[t]]
        found = _train(K, y, weight, m, C, nu, tol, limit, guess, warm)
        for t in range(n):
            coef[j - 1 if t < m else i, rows[t]] = found.a[t]
        outcome.violation, outcome.gap, outcome.converged = found.violation, found.gap, found.violation < tol
        outcome.b, outcome.scale, outcome.objective = found.b, found.scale, found.objective
        outcome.memorises, side = symptoms(found.a, found.values, found.b)
        outcome.winner = i if side > 0 else j if side < 0 else -1
        outcome.steps, outcome.A = found.steps, np.nan
        if fold is not None:
            values, same_C, fine = found.values, min(C / found.scale, 1e300), tol / min(1.0, found.scale)
            for k in range(FOLDS if min(m, n - m) >= FOLDS else 0):
                without = _train(K, y, weight * (fold[rows] != k), m, same_C, None, fine, limit, guess, None)
                values = np.where(fold[rows] == k, without.values, values)
                outcome.converged &= without.violation < fine
            outcome.A, outcome.B = fit_sigmoid(values, y, weight)
    take_turn()


@leaf
def _join(first: Matrix, between: Matrix, left: int, second: Matrix, K: Matrix) -> None:
    """K = [[first, B], [B.T, second]], where B is `between` from column `left` on."""
    n, m = len(K), len(between)
    for t in range(m):
        row, rest, own, other = K[t], K[t, m:], first[t], between[t, left:]
        for u in range(m):
            row[u] = own[u]
        for u in range(n - m):
            rest[u] = other[u]
    for t in range(n - m):
        row, rest, own = K[m + t], K[m + t, m:], second[t]
        for u in range(m):
            row[u] = between[u, np.uintp(left + t)]
        for u in range(n - m):
            rest[u] = own[u]


@leaf
def _train(
    K: Matrix,
    y: Vector,
    weight: Vector,
    m: int,
    C: float,
    nu: float | None,
    tol: float,
    limit: int,
    guess: Vector,
    warm: bool | None,
) -> _Trained:
    """One machine, whose first `m` rows have y = 1."""
    n, split = len(y), 0
    p, start, low, high, g = y, np.zeros(n), np.empty(n), np.empty(n), np.empty(n)
    for t in range(n):
        low[t], high[t] = min(0.0, y[t] * C * weight[t]), max(0.0, y[t] * C * weight[t])
    if nu is not None:
        p, start, split = start, nu_start(y, weight, nu, m), m
        guess = guess * (np.abs(start).sum() / max(np.abs(guess).sum(), 1e-300))
    if warm is not None:
        start = mend(guess, low, high, start, split)
    before = _gradient(K, p, start, g)
    a, steps, _ = smo(K, np.arange(n), g, start, low, high, split, sharper(tol, n), min(limit, 100_000))
    give_turn()
    after = _gradient(K, p, a, g)
    violation, ends = extremes(g, a, low, high, split)
    offsets, gap, objective = offsets_and_gap(p, g, a, low, high, split, ends)
    b, scale = offsets[1], 1.0
    if nu is not None:
        b, scale = centre_and_margin(offsets, 1.0, tol)
    for t in range(n):
        a[t], g[t] = a[t] / scale, (p[t] - g[t] + b) / scale
    if not after * 1e-12 < tol or before > 1e4 * after:  # Large terms, or a far larger start, leave too few digits.
        violation = np.inf
    return _Trained(a, g, b / scale, scale, violation, gap, objective / scale**2, steps)


@leaf
def _gradient(K: Matrix, p: Vector, a: Vector, g: Vector) -> float:
    """g = p - K a. Return the size of its largest term."""
    largest = 0.0
    for t in range(len(a)):
        g[t] = p[t]
    for t in range(len(a)):
        if a[t]:
            largest = max(largest, abs(a[t] * K[t, t]))
            for u in range(len(a)):
                g[u] -= a[t] * K[t, u]
    return largest
