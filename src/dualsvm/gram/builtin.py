"""What the Grams of a built-in kernel share, on any device: the rules on precision, and the search for equal rows."""

import copy
import threading
from functools import cached_property

import numpy as np

from dualsvm.gram.base import Gram
from dualsvm.gram.duplicates import find_duplicates
from dualsvm.gram.layout import Layout
from dualsvm.kernels.formulas import Kernel
from dualsvm.rows import Index, Rows, Vector
from dualsvm.runtime.threads import Pool


class BuiltinGram(Gram):
    """A subclass sets `layout` and `norms`, and gives `store_rows`."""

    layout: Layout
    norms: Vector  # Each row's squared distance from the layout's centre.

    def __init__(self, kernel: Kernel, X: Rows) -> None:
        self.kernel, self.X, self.size = kernel, X, X.shape[0]
        self._copies: list[Index | None] = []
        self._lock = threading.Lock()

    def store_rows(self, layout: Layout, pool: Pool) -> None:
        """Keep the rows in this layout."""
        raise NotImplementedError

    def refine(self, error: float, pool: Pool) -> Gram | None:
        if not self.layout.expand or self.layout.error <= max(error, 1e-14):
            return None
        twin = copy.copy(self)
        twin.layout = self.layout.direct()
        twin.store_rows(twin.layout, pool)
        return twin

    def duplicate_rows(self, pool: Pool) -> Index | None:
        with self._lock:
            if not self._copies:
                self._copies.append(find_duplicates(self.X))
        return self._copies[0]

    def error_scale(self, rows: Index) -> Vector:
        return self._error_scale[rows]

    @cached_property
    def _error_scale(self) -> Vector:
        norms = self.norms
        if self.kernel.stationary:
            return 1 + norms * (self.layout.error / np.finfo(np.float32).eps / norms.max())
        sizes = np.abs(self.kernel.diagonal(np.append(norms, norms.mean()), self.layout.width))
        return np.sqrt(1 + norms / norms.mean() + sizes[:-1] / (sizes[-1] or 1))

    def worst_error(self) -> float:
        """A bound on float32's error in one value of a stationary kernel, at any row."""
        layout, degree = self.layout, getattr(self.kernel, "degree", 1)
        peak = self.kernel.formula(self.X.shape[1] * self.kernel.term(0.0, 0.0, np), np)
        return peak * (degree + 1) * (layout.error + 1e-7) * (2 + np.sqrt(layout.entries) / 4)
