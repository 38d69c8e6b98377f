"""Which rows are held out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dualsvm.rows import Index, Matrix, Rows, spans
from dualsvm.tables.columns import Values
from dualsvm.tables.messages import count, listing
from dualsvm.tables.options import Task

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


SAMPLE = 2000
GIVEN_AWAY = 0.97  # The share of the target's variation that one column accounts for.


def giveaways(values: Values, y: Matrix, classes: bool) -> Iterator[str]:
    """Warn of columns that settle the target alone: rows that are neighbours in them have the same target."""
    rows = np.random.default_rng(0).permutation(len(y))[:SAMPLE]  # Ties must not keep the file's order.
    y = y[rows]
    chance = 1 - np.sum((np.bincount(y) / len(y)) ** 2) if classes else 2 * np.var(y)
    borders = len(np.unique(y)) - 1 if classes else 0
    if len(y) < 20 or not chance:
        return
    found = []
    for name, cells in values.columns.items():
        x = np.nan_to_num(cells.x[rows], nan=np.inf)  # Being missing can give the target away too.
        order = np.argsort(x, kind="stable")
        steps = np.diff(y[order])
        errors = (steps != 0) if classes else steps**2
        tied = x[order][1:] == x[order][:-1]
        if cells.column.kind == "category" or tied.mean() > 0.9:
            error = errors[tied].mean() if tied.sum() >= 10 else chance
        else:  # From one class to the next, the neighbours must differ once.
            error = (errors.sum() - borders) / (len(errors) - borders)
        if error <= (1 - GIVEN_AWAY) * chance:
            found.append(name)
    if found:
        yield (
            f"{'The column' if len(found) == 1 else 'Each of the columns'} {listing(found)} gives the target away: it "
            "predicts it almost perfectly alone. If it will not be known when you predict, leave it out with --drop."
        )


def copies(train: Rows, test: Rows) -> Iterator[str]:
    """Warn if many test rows are training rows too."""
    direction = np.random.default_rng(0).normal(size=train.shape[1])

    def fingerprints(X: Rows) -> Matrix:
        # Rounded, since a product may differ in its last bits from one position in a block to another.
        return np.concatenate([X[rows] @ direction for rows in spans(X.shape[0], 1 << 16)]).round(11)

    known = np.unique(fingerprints(train))
    twins = int(np.isin(fingerprints(test), known).sum())
    # Rows of a few categories match by chance.
    varied = len(np.unique(train[:200].data if sp.issparse(train) else train[:200])) > 30
    if varied and twins > max(2, test.shape[0] / 5):
        yield (
            f"{count(twins, 'test row')} of {test.shape[0]:,} have the same features as a training row. "
            "If they are copies of one record, the scores are too good for new rows."
        )
