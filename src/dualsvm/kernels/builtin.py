"""What the Grams of a built-in kernel share, on any device: the rules on precision, and the search for equal rows."""

import copy
import threading
from functools import cached_property

import numpy as np

from dualsvm.data import Index, Rows, Vector
from dualsvm.kernels.copies import find_copies
from dualsvm.kernels.formulas import Kernel
from dualsvm.kernels.gram import Gram
from dualsvm.kernels.layout import Layout
from dualsvm.runtime.pool import Pool


class BuiltinGram(Gram):
    """A subclass sets `layout` and `norms`, and gives `hold`."""

    layout: Layout
    norms: Vector  # Each row's squared distance from the layout's centre.

    def __init__(self, kernel: Kernel, X: Rows) -> None:
        self.kernel, self.X, self.size = kernel, X, X.shape[0]
        self._copies: list[Index | None] = []
        self._lock = threading.Lock()

    def hold(self, layout: Layout, pool: Pool) -> None:
        """Keep the rows in this layout."""
        raise NotImplementedError

    def finer(self, error: float, pool: Pool) -> Gram | None:
        if not self.layout.expand or self.layout.error <= max(error, 1e-14):
            return None
        twin = copy.copy(self)
        twin.layout = self.layout.direct()
        twin.hold(twin.layout, pool)
        return twin

    def copies(self, pool: Pool) -> Index | None:
        with self._lock:
            if not self._copies:
                self._copies.append(find_copies(self.X))
        return self._copies[0]

    def roughness(self, rows: Index) -> Vector:
        return self._roughness[rows]

    @cached_property
    def _roughness(self) -> Vector:
        norms, formula = self.norms, self.kernel.formula
        if self.kernel.stationary:
            return 1 + norms * (self.layout.error / np.finfo(np.float32).eps / norms.max())
        return np.sqrt(1 + norms / norms.mean() + np.abs(formula(norms, np)) / (abs(formula(norms.mean(), np)) or 1))

    def worst_error(self) -> float:
        """A bound on float32's error in one value of a stationary kernel, at any row."""
        layout, degree = self.layout, getattr(self.kernel, "degree", 1)
        peak = self.kernel.formula(self.X.shape[1] * self.kernel.term(0.0, 0.0, np), np)
        return peak * (degree + 1) * (layout.error + 1e-7) * (2 + np.sqrt(layout.entries) / 4)
