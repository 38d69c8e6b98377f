"""Which rows are held out."""

from typing import NamedTuple

import numpy as np

from dualsvm.rows import Index, Matrix
from dualsvm.tables.target import Task
from dualsvm.tables.words import count

FEWEST = 5


class Holdout(NamedTuple):
    """How a table was split. A saved model keeps this, so that its training rows can be found again."""

    test_size: float
    seed: int

    def split(self, task: Task, y: Matrix | None, rows: int) -> tuple[Index, Index]:
        """Training and test rows, stratified by the target `y` if there is one."""
        strata = np.zeros(rows, np.intp) if y is None else bands(y) if task == "regression" else y
        return split(strata, self.test_size, self.seed)


def split(strata: Matrix, test_size: float, seed: int) -> tuple[Index, Index]:
    """Training and test rows, each stratum in proportion. Every stratum keeps a row for training.

    >>> classes = np.array([0] * 8 + [1] * 4)
    >>> classes[split(classes, 0.25, seed=0)[1]].tolist()
    [0, 0, 1]
    """
    rng, sizes = np.random.default_rng(seed), np.bincount(strata)
    shares = sizes * test_size
    held = np.minimum(shares.astype(np.intp), np.maximum(sizes - 1, 0))
    # The rows that rounding down left over go to the strata that lost most by it.
    room = np.flatnonzero(held < sizes - 1)
    spare = max(1, round(len(strata) * test_size)) - held.sum()
    held[room[np.lexsort((rng.random(len(room)), (held - shares)[room]))[: max(0, spare)]]] += 1
    if len(strata) < FEWEST or not held.any() or held.sum() > len(strata) - 2:
        raise ValueError(f"{count(len(strata), 'row')} cannot be split into training and test rows. Bring more rows.")
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order].astype(np.int16), kind="stable")]
    test = np.zeros(len(strata), bool)
    for start, size in zip(np.cumsum(sizes) - sizes, held):
        test[order[start : start + size]] = True
    return np.flatnonzero(~test), np.flatnonzero(test)


def bands(y: Matrix) -> Index:
    """Strata for a quantity: up to ten bands of equal size.

    >>> bands(np.arange(20.0)).tolist() == [0] * 10 + [1] * 10
    True
    """
    cuts = np.linspace(0, 1, min(10, max(1, len(y) // 10)) + 1)[1:-1]
    return np.searchsorted(np.quantile(y, cuts), y)
