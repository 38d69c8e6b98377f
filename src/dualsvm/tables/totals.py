"""A row of totals that only its arithmetic gives away. `layout` finds those that a word names."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from dualsvm.tables.values import Cells


class Sums:
    """The running sums of a table's numbers, to know a row of totals by its arithmetic, whatever it is called."""

    def __init__(self) -> None:
        self.sums, self.terms = Counter[str](), Counter[str]()

    def end(self, batch: Sequence[Cells]) -> bool:
        """Whether the last row of `batch` holds the sums of all the rows above it."""
        matches = []
        for cells in [c for c in batch if c.column.kind == "number"][:20]:
            x, name = np.nan_to_num(cells.x), cells.column.name
            self.sums[name] += x.sum()
            self.terms[name] += int(np.count_nonzero(x))
            # Centred columns sum to nothing, and one lone value is its own sum: neither is evidence.
            if x[-1] and self.terms[name] > 5:
                matches.append(abs(self.sums[name] - 2 * x[-1]) <= 1e-4 * abs(x[-1]))
        return bool(sum(matches) >= max(2, len(matches) / 2))
