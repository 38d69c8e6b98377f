"""The machines of a model, one for each pair of classes or one in all, and how their answers become a `Fit`."""

import itertools
import math
from collections import Counter
from typing import Any

import numpy as np

from dualsvm.gram.base import Gram
from dualsvm.kernels.formulas import Kernel
from dualsvm.model.model import Model, Optimality
from dualsvm.rows import CHUNK, Index, Matrix, Rows, Vector, spans, take
from dualsvm.runtime.threads import Pool
from dualsvm.training import doubts
from dualsvm.training.diagnostics import Diagnostic
from dualsvm.training.machine import Machine
from dualsvm.training.settings import OUTCOME, Fit


class Lineup:
    """Give `codes`, which number the classes from 0, or else a real target `y`. Rows with no weight take no part.

    Machines may be recorded from several threads at once.
    """

    def __init__(self, kernel: Any, weight: Vector, codes: Index | None, y: Vector | None = None) -> None:
        self.kernel, self.y, self.n = kernel, y, len(weight)
        self.order, self.starts = by_class(np.zeros(self.n, np.intp) if codes is None else codes, weight)
        self.k = len(self.starts) - 1
        self.members = [slice(*bounds) for bounds in itertools.pairwise(self.starts.tolist())] + [slice(0)]
        self.pairs = list(itertools.combinations(range(self.k), 2)) or [(0, 1)]
        self.coef, self.warm = np.zeros((max(1, self.k - 1), len(self.order))), False  # Laid out as `dual_coef`.
        self.outcomes = np.zeros(len(self.pairs), OUTCOME)

    def start_from(self, model: Model | None) -> None:
        """Take `model`'s multipliers as guesses. Any guess is safe, so the rows may have changed."""
        if model is not None and len(model.n_support) == self.k:
            by_row, known = np.zeros((len(self.coef), self.n)), model.support < self.n
            by_row[:, model.support[known]] = model.dual_coef[:, known]
            self.coef, self.warm = by_row.take(self.order, axis=1), True

    def suits_threads(self, gram: Gram) -> bool:
        """Whether the machines are large enough that threads would not just queue for Python."""
        return gram.threadsafe and self.k > 2 and len(self.order) * max(1, gram.cost / 50) > 100 * self.k

    def pose(self, pair: int) -> tuple[Index, Vector, Vector | None]:
        """A machine's rows, their targets, and a guess at their coefficients."""
        i, j = self.pairs[pair]
        first, second = self.members[i], self.members[j]
        rows, count = np.concatenate([self.order[first], self.order[second]]), first.stop - first.start
        guess = np.concatenate([self.coef[j - 1, first], self.coef[i, second]]) if self.warm else None
        if self.y is not None:
            return rows, self.y[rows], guess
        y = np.empty(len(rows))
        y[:count], y[count:] = (-1, 1) if self.k == 2 else (1, -1)
        return rows, y, guess

    def record(self, pair: int, machine: Machine, y: Vector) -> None:
        i, j = self.pairs[pair]
        count = self.members[i].stop - self.members[i].start
        self.coef[j - 1, self.members[i]], self.coef[i, self.members[j]] = machine.coef[:count], machine.coef[count:]
        memorises, side = doubts.symptoms(machine.coef, machine.values, machine.intercept)
        constant = self.k == 1 and doubts.is_constant(machine, y)
        winner = (-1, i, j)[side * int(y[0])] if self.k > 1 else -1
        sigmoid = machine.sigmoid or (np.nan, np.nan)
        solved = machine.steps, machine.scale, machine.objective, machine.tube
        self.outcomes[pair] = *machine.optimality, machine.intercept, *sigmoid, *solved, memorises, constant, winner

    def finish(self, X: Rows, tol: float, pool: Pool) -> Fit:
        each = dict(zip(OUTCOME.names or (), zip(*self.outcomes.tolist())))
        calibration = None if math.isnan(each["A"][0]) else np.column_stack([each["A"], each["B"]])
        model = assemble(self.kernel, X, self.order, self.starts, self.coef, np.array(each["b"]), calibration, pool)
        wins = Counter(winner for winner in each["winner"] if winner >= 0)
        found = {
            "no_margin": min(each["scale"]) < min(2 * tol, 1),
            "memorises": all(each["memorises"]) and isinstance(self.kernel, Kernel) and self.kernel.stationary,
            "constant": any(each["constant"]),
            "one_label": self.k - 1 in wins.values(),
        }
        optimality = Optimality(max(each["violation"]), max(each["gap"]), all(each["converged"]))
        return Fit(model, optimality, self.outcomes.copy(), [Diagnostic(code) for code in found if found[code]][:1])


def by_class(codes: Index, weight: Vector) -> tuple[Index, Index]:
    """The rows that have weight, grouped by class, and where each class starts and the last one ends."""
    rows = weight.nonzero()[0]
    counts = np.bincount(codes[rows] + 1)
    return rows[codes[rows].astype(np.min_scalar_type(len(counts))).argsort(kind="stable")], counts.cumsum()


def assemble(
    kernel: Any,
    X: Rows,
    rows: Index,
    starts: Index,
    coef: Matrix,
    intercept: Vector,
    calibration: Matrix | None,
    pool: Pool,
) -> Model:
    """Keep those of `rows`, grouped as `by_class` gives them, that have a multiplier in some machine."""
    used = np.nonzero(coef.any(axis=0))[0]
    support, ends = rows[used], used.searchsorted(starts)
    if isinstance(kernel, Kernel) and isinstance(X, np.ndarray):
        vectors = np.empty((len(support), X.shape[1]))
        pool.map(lambda part: np.copyto(vectors[part], X[support[part]]), spans(len(support), CHUNK // 8 // X.shape[1]))
    else:
        vectors = take(X, support) if callable(kernel) else np.empty((0, 0))
    return Model(kernel, support, vectors, ends[1:] - ends[:-1], coef.take(used, axis=1), intercept, calibration)
