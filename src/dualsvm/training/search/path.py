"""One fold's models along a rising C. Each starts from the one before."""

import dataclasses
from typing import Any

import numpy as np

from dualsvm.gram import backend
from dualsvm.gram.backends import Run
from dualsvm.gram.base import Gram
from dualsvm.rows import Matrix, Rows, Vector
from dualsvm.runtime.threads import Pool
from dualsvm.training.fit import Job
from dualsvm.training.formulations import CSVC, EpsilonSVR
from dualsvm.training.lineup import Lineup
from dualsvm.training.machine import Machine
from dualsvm.training.search.shared import StoredGram
from dualsvm.training.settings import Fit, Settings
from dualsvm.training.small_pairs import solve_small_pairs


class Path:
    """Give `epsilon` for regression. Otherwise `y` numbers the classes, and a `seed` asks for calibration."""

    def __init__(
        self, kernel: Any, gram: Gram, X: Rows, y: Matrix, weight: Vector, epsilon: float | None, seed: int | None
    ) -> None:
        self.gram, self.X, self.weight, self.epsilon, self.seed = gram, X, weight, epsilon, seed
        self.lineup = Lineup(kernel, weight, y) if epsilon is None else Lineup(kernel, weight, None, y)
        self.last: list[tuple[float, Machine] | None] = [None] * len(self.lineup.pairs)

    def fit(self, C: float, settings: Settings, pool: Pool) -> Fit:
        """The model at a `C` above the last."""
        stored = self.gram.K.nbytes / 2**20 if isinstance(self.gram, StoredGram) else 0
        settings = dataclasses.replace(settings, cache_size=(settings.cache_size - stored) / pool.threads)
        lineup, formulation = self.lineup, CSVC(C) if self.epsilon is None else EpsilonSVR(C, self.epsilon)

        left = solve_small_pairs(lineup, self.gram, self.weight, formulation, settings, self.seed, pool)

        def fit_pair(task: int, run: Run) -> None:
            rows, y, _ = lineup.pose(pair := left[task])
            (old_C, machine), weight = self.last[pair] or (0.0, None), self.weight[rows]
            seed = None if self.seed is None else [self.seed, pair]
            # If the old C held nothing back, its machine is still optimal.
            if machine is None or seed or (np.abs(machine.coef) >= old_C * weight * (1 - 1e-12)).any():
                machine = run(Job(y, weight, formulation, settings, machine, seed), rows, None)
            self.last[pair] = (C, machine) if machine.optimality.converged else None
            lineup.record(pair, machine, y)

        backend(settings.backend).each_pair(fit_pair, len(left), self.gram, lineup.suits_threads(self.gram), pool)
        return lineup.finish(self.X, settings.tol, pool)
