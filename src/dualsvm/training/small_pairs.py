"""Many small classes. A pair of them is one block, solved in less time than Python needs to set it up.

So compiled code goes through the pairs, and each kernel value is computed once for all of them. A pair that is not
plainly solved here is left to the decomposition.
"""

import contextlib
from typing import Any

import numpy as np

from dualsvm.data import Index, Matrix, Vector, spans
from dualsvm.kernels.gram import Gram
from dualsvm.runtime.leaf import leaf
from dualsvm.runtime.pool import Pool, Stopped
from dualsvm.runtime.turns import give_turn, take_turn
from dualsvm.solvers.smo import smo
from dualsvm.solvers.working_set import extremes, offsets_and_gap
from dualsvm.training.calibration import FOLDS, fit_sigmoid
from dualsvm.training.doubts import symptoms
from dualsvm.training.formulations import CSVC, Formulation
from dualsvm.training.lineup import Lineup
from dualsvm.training.settings import Settings

LARGEST = 256  # The rows of a typical class. The largest may have twice as many.


def solve_small_pairs(
    lineup: Lineup,
    gram: Gram,
    weight: Vector,
    formulation: Formulation,
    settings: Settings,
    seed: int | None,
    pool: Pool,
) -> list[int]:
    """Record the C-SVC machines that can be solved in this way, and return the pairs that are left."""
    k, order, starts, everything = lineup.k, lineup.order, lineup.starts, list(range(len(lineup.pairs)))
    plain = type(formulation) is CSVC and settings.max_iter < 0 and settings.backend != "dask" and not lineup.warm
    if not plain or k < 3 or len(order) > k * LARGEST or (largest := np.diff(starts).max()) > 2 * LARGEST:
        return everything
    exact, weight, C = gram.exact(pool), weight[order], getattr(formulation, "C", 1.0)
    if np.inf == C or exact.finer(settings.tol / 10 / (C * weight.max()), pool):
        return everything
    lineup.figures[:] = 0
    fold = np.empty(0, np.intp)
    if seed is not None:  # Shuffled within each class, and dealt round.
        classes = np.repeat(np.arange(k), np.diff(starts))
        fold = np.lexsort([np.random.default_rng(seed).random(len(order)), classes]) % FOLDS
    each: Any = pool.map if exact.threadsafe and len(order) > LARGEST else lambda task, items: list(map(task, items))

    def solve_strip(strip: tuple[int, slice]) -> None:
        i, js = strip[0], np.arange(strip[1].start, strip[1].stop) + strip[0] + 1
        if pool.should_stop():
            return
        between = exact.values(order[starts[i] : starts[i + 1]], order[starts[js[0]] : starts[js[-1] + 1]], pool)
        figures = lineup.figures[i * (2 * k - i - 1) // 2 + strip[1].start :]
        arguments = i, js, within, between, starts, weight, C, settings.tol, fold, lineup.coef, figures
        _solve_strip(*arguments, None if seed is None else True)

    with contextlib.suppress(Stopped):
        within = np.empty((len(order), largest))  # Each row against its own class.
        for members, K in zip(
            lineup.members, each(lambda own: exact.values(order[own], order[own], pool), lineup.members[:k])
        ):
            within[members, : len(K)] = K
        each(solve_strip, [(i, js) for i in range(k - 1) for js in spans(k - 1 - i, 1024 // largest)])
    return (lineup.figures[:, 2] == 0).nonzero()[0].tolist()


@leaf
def _solve_block(K: Matrix, y: Vector, bound: Vector, tol: float) -> tuple[Vector, Vector, float, float, float, int]:
    """One C-SVC: its multipliers, values, offset, violation, gap and steps. The violation is inf if it is in doubt."""
    n, size = len(y), 0.0
    B, g, a, low, high = np.arange(n), np.empty(n), np.zeros(n), np.empty(n), np.empty(n)
    for t in range(n):
        g[t], low[t], high[t] = y[t], min(0.0, y[t] * bound[t]), max(0.0, y[t] * bound[t])
    a, steps, _ = smo(K, B, g, a, low, high, 0, tol * min(n, 320) / 640, 100_000)
    give_turn()
    for t in range(n):
        if a[t]:
            size = max(size, abs(a[t] * K[t, t]))
            for u in range(n):
                g[u] -= a[t] * K[t, u]
    violation, ends = extremes(g, a, low, high, 0)
    offsets, gap = offsets_and_gap(y, g, a, low, high, 0, ends)
    for t in range(n):
        g[t] = y[t] - g[t] + offsets[1]
    return a, g, offsets[1], violation if size * 1e-12 < tol else np.inf, gap, steps


@leaf
def _solve_strip(
    i: int, js: Index, within: Matrix, between: Matrix, starts: Index, weight: Vector, C: float, tol: float,
    fold: Index, coef: Matrix, figures: Matrix, calibrate: bool | None,
) -> None:  # fmt: skip
    """Class i against each of the classes `js`. With `calibrate` None, Numba does not even compile that part."""
    give_turn()
    m, room = len(between), np.empty(4 * within.shape[1] ** 2)
    for pair, j in enumerate(js):
        n, left = m + starts[j + 1] - starts[j], starts[j] - starts[js[0]]
        K, rows, y, weights, bound = (
            room[: n * n].reshape(n, n),
            np.empty(n, np.intp),
            np.empty(n),
            np.empty(n),
            np.empty(n),
        )
        for t in range(n):
            rows[t], y[t] = (starts[i] + t, 1) if t < m else (starts[j] + t - m, -1)
            weights[t], bound[t] = weight[rows[t]], C * weight[rows[t]]
            first, second = (within[rows[t]], between[t, left:]) if t < m else (within[0], within[rows[t]])
            row, rest = K[t], K[t, m:]
            for u in range(m):
                row[u] = first[u] if t < m else between[u, np.uintp(left + t - m)]
            for u in range(n - m):
                rest[u] = second[u]
        a, values, b, violation, gap, steps = _solve_block(K, y, bound, tol)
        for t in range(n):
            coef[j - 1 if t < m else i, rows[t]] = a[t]
        (memorises, side), A, B, solved = symptoms(a, values, b), np.nan, np.nan, violation < tol
        if calibrate is not None:
            for held_out in range(FOLDS if min(m, n - m) >= FOLDS else 0):
                for t in range(n):
                    bound[t] = C * weights[t] * (fold[rows[t]] != held_out)
                _, unseen, _, worst, _, _ = _solve_block(K, y, bound, tol)
                for t in range(n):
                    values[t] = unseen[t] if fold[rows[t]] == held_out else values[t]
                solved &= worst < tol
            A, B = fit_sigmoid(values, y, weights)
        winner = i if side > 0 else j if side < 0 else -1
        for column, figure in enumerate(
            (violation, gap, 1.0 * solved, b, A, B, 1.0 * steps, 1.0, 1.0 * memorises, 0.0, 1.0 * winner)
        ):
            figures[pair, column] = figure
    take_turn()
