"""What the Grams of a built-in kernel share, on any device: the rules on precision, and the search for equal rows."""

import copy
import threading
from typing import Any

import numpy as np

from dualsvm.gram.base import Gram, Rounding
from dualsvm.gram.duplicates import find_duplicates
from dualsvm.gram.layout import Layout
from dualsvm.kernels.formulas import Kernel
from dualsvm.rows import Index, Rows, Vector
from dualsvm.runtime.threads import Pool

TINY = 1e-150  # Keeps the size of a row of zeros above 0.


class BuiltinGram(Gram):
    """A subclass sets `layout` and `norms`, and gives `store_rows`."""

    layout: Layout
    norms: Vector  # Each row's squared distance from the layout's centre.

    def __init__(self, kernel: Kernel, X: Rows) -> None:
        self.kernel, self.X, self.size = kernel, X, X.shape[0]
        self._copies: list[Index | None] = []
        self._refined: Gram | None = None
        self._lock = threading.Lock()

    def store_rows(self, layout: Layout, pool: Pool) -> None:
        """Keep the rows in this layout."""
        raise NotImplementedError

    def refine(self, pool: Pool) -> Gram | None:
        if not self.layout.expand:
            return None
        with self._lock:
            if self._refined is None:
                twin = copy.copy(self)
                vars(twin).pop("_rounding", None)
                twin.layout = self.layout.direct()
                twin.store_rows(twin.layout, pool)
                self._refined = twin
        return self._refined

    def duplicate_rows(self, pool: Pool) -> Index | None:
        with self._lock:
            if not self._copies:
                self._copies.append(find_duplicates(self.X))
        return self._copies[0]

    def rounding(self, pool: Pool) -> Rounding:
        if "_rounding" not in vars(self):
            with np.errstate(all="ignore"):
                self._rounding = self._bound_rounding(pool)
        return self._rounding

    def _bound_rounding(self, pool: Pool) -> Rounding:
        """A value's error is that of the formula, and of its sum over the features, which grows as a random walk."""
        kernel, layout, norms = self.kernel, self.layout, self.norms
        eps = float(np.finfo(layout.dtype).eps)
        roundings = getattr(kernel, "degree", 1) * (2 + layout.entries**0.5 / 4)
        if not kernel.is_builtin:
            sizes = super().rounding(pool).sizes
            return Rounding(sizes, roundings * (eps + layout.error) * sizes)
        if kernel.family == "dot":  # Cauchy and Schwarz bound each value by the norms of its two rows.
            inner = getattr(kernel, "gamma", 1.0) * norms + abs(getattr(kernel, "coef0", 0.0))
            sizes = np.sqrt(inner ** getattr(kernel, "degree", 1)) + TINY
            return Rounding(sizes, roundings * eps * sizes)
        peak = float(kernel.diagonal(np.float64(1), self.X.shape[1]))
        sizes = np.full(self.size, peak**0.5)
        # What cancels, or is lost in storing a row, grows with its norm. It counts only where the other row is near.
        lost: Any = 0.0
        if layout.error:
            is_smooth = layout.expand and not layout.trace.formula.uses("sqrt")
            share = norms / norms.max()
            lost = layout.error * (share if is_smooth else np.sqrt(share))
        return Rounding(sizes, roundings * (eps + lost) * sizes)
