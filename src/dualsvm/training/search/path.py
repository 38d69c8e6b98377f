"""One fold's models along a rising C. Each starts from the one before."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from dualsvm.backends import backend
from dualsvm.backends.cpu import Run
from dualsvm.data import Index, Matrix, Rows, Vector
from dualsvm.kernels.gram import Gram
from dualsvm.kernels.linear import LinearGram
from dualsvm.runtime.pool import Pool
from dualsvm.training.calibration import calibrate
from dualsvm.training.fit import assemble, by_class, worst
from dualsvm.training.formulations import CSVC, EpsilonSVR
from dualsvm.training.grams import SMALL
from dualsvm.training.machine import Machine, train_machine
from dualsvm.training.settings import Fit, Settings


class Path:
    """Give `epsilon` for regression. Otherwise `y` numbers the classes, and a `seed` asks for calibration."""

    def __init__(
        self, kernel: Any, gram: Gram, X: Rows, y: Matrix, weight: Vector, epsilon: float | None, seed: int | None
    ) -> None:
        self.kernel, self.gram, self.X, self.y, self.weight = kernel, gram, X, y, weight
        self.epsilon, self.seed = epsilon, seed
        self.order, self.starts = by_class(y if epsilon is None else np.zeros(len(y), np.intp), weight)
        self.members = [slice(*bounds) for bounds in itertools.pairwise(self.starts.tolist())]
        self.pairs = list(itertools.combinations(range(len(self.members)), 2)) or [(0, 0)]
        self.last: list[tuple[float, Machine] | None] = [None] * len(self.pairs)

    def fit(self, C: float, settings: Settings, pool: Pool) -> Fit:
        k, formulation = len(self.members), CSVC(C) if self.epsilon is None else EpsilonSVR(C, self.epsilon)
        coef = np.zeros((max(1, k - 1), len(self.order)))

        def fit_pair(pair: int, run: Run) -> tuple[Any, ...]:
            i, j = self.pairs[pair]
            first, second = self.members[i], self.members[j] if k > 1 else slice(0, 0)
            rows, count = np.concatenate([self.order[first], self.order[second]]), first.stop - first.start
            y = self.y[rows] if k == 1 else np.where(self.y[rows] == (j if k == 2 else i), 1.0, -1.0)
            seed = None if self.seed is None else [self.seed, pair]
            job = functools.partial(_step, y, self.weight[rows], formulation, settings, self.last[pair], seed)
            machine, sigmoid = run(job, rows, None)
            self.last[pair] = (C, machine) if machine.optimality.converged else None
            coef[j - 1, first], coef[i, second] = machine.coef[:count], machine.coef[count:]
            return machine.intercept, sigmoid, machine.optimality, machine.steps

        threaded = self.gram.threadsafe and len(self.order) > SMALL and k > 2
        results = backend(settings.backend).each_pair(fit_pair, len(self.pairs), self.gram, threaded, pool)
        intercepts, sigmoids, optimality, steps = zip(*results)
        calibration = None if self.seed is None else np.array(sigmoids)
        model = assemble(self.kernel, self.X, self.order, self.starts, coef, np.array(intercepts), calibration)
        return Fit(model, worst(optimality), np.array(steps), [])


def _step(
    y: Vector,
    weight: Vector,
    formulation: CSVC | EpsilonSVR,
    limits: Settings,
    last: tuple[float, Machine] | None,
    seed: list[int] | None,
    gram: Gram,
    rows: Index,
    pool: Pool,
    report: None,
) -> tuple[Machine, tuple[float, float] | None]:
    """A machine and, with a `seed`, its sigmoid. A back end may run this in another process."""
    C, machine, guess = formulation.C, None, None
    if last is not None:
        old_C, old = last
        bounded = np.abs(old.coef) >= old_C * weight * (1 - 1e-12)
        if not bounded.any():  # The old C held nothing back, so the KKT conditions still hold.
            machine = old
        elif math.isfinite(C) and not isinstance(gram, LinearGram):  # That has a better start of its own.
            guess = np.where(bounded, old.coef * (C / old_C), old.coef)  # Most rows inside the margin stay there.
    machine = machine or train_machine(gram, rows, y, weight, formulation, limits, pool, guess)
    if seed is None:
        return machine, None
    return machine, calibrate(gram, rows, y, weight, C, machine, limits, pool, np.random.default_rng(seed))
