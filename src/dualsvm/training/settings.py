"""How a fit is run, and what it returns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dualsvm.model.model import Model, Optimality
from dualsvm.rows import Matrix
from dualsvm.solvers.solve import Limits
from dualsvm.training.diagnostics import Diagnostic

OUTCOME = np.dtype(  # Of one machine. Compiled code can fill it in too.
    [
        ("violation", float),
        ("gap", float),
        ("converged", bool),
        ("b", float),
        ("A", float),  # With B, the sigmoid. NaN if there is none.
        ("B", float),
        ("steps", np.intp),
        ("scale", float),
        ("objective", float),
        ("tube", float),
        ("memorises", bool),
        ("constant", bool),
        ("winner", np.intp),  # The class that it predicts for all its rows, or -1.
    ],
    align=True,
)


@dataclass(frozen=True)
class Settings(Limits):
    verbose: bool | int = False
    backend: str = "cpu"


class Fit(NamedTuple):
    model: Model
    optimality: Optimality
    outcomes: Matrix  # An `OUTCOME` for each machine.
    doubts: list[Diagnostic]  # Reasons to think that the model, though optimal, is useless.
