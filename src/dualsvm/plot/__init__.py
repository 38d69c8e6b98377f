"""Figures, on Matplotlib (`pip install "dualsvm[plot]"`). Each takes `ax`, and returns what it drew.

Matplotlib is imported by the first figure, not by this module.
"""

from dualsvm.plot.canvas import Display
from dualsvm.plot.fitting import convergence, kernels, search, steps
from dualsvm.plot.regions import boundary, data, projection
from dualsvm.plot.values import decision_values, influence, kkt

__all__ = [
    "Display",
    "boundary",
    "convergence",
    "data",
    "decision_values",
    "influence",
    "kernels",
    "kkt",
    "projection",
    "search",
    "steps",
]
