"""How a fit is run, and what it returns."""

from dataclasses import dataclass
from typing import NamedTuple

from dualsvm.data import Index
from dualsvm.models.model import Model
from dualsvm.problems import Optimality
from dualsvm.solvers.solve import Limits


@dataclass(frozen=True)
class Settings(Limits):
    verbose: bool | int = False
    backend: str = "cpu"


class Fit(NamedTuple):
    model: Model
    optimality: Optimality
    steps: Index  # For each machine.
    doubts: list[str]  # Reasons to think that the model, though optimal, is useless.
