"""Questions about a column that its own cells cannot settle, and that the rest of each row can."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from dualsvm.rows import Index, Matrix, Vector
from dualsvm.tables.columns import Cells, sample
from dualsvm.tables.messages import listing

WITNESSES = 200  # Columns that are asked.
FALSE_ALARMS = 0.002  # How often two sets of like rows may be told apart by chance.
CLEAR_GAP = 0.25  # Between the distributions of two kinds of row, from 0 for alike to 1 for no overlap.
FULL_GAP = 0.9  # What it takes to accept a reading that is unlikely in itself.
ORDERED = 0.7  # The correlation of how far apart two values are with how far apart their rows are.
SIGNIFICANT = 3  # An F ratio that chance seldom gives,
DISTINCT = 10  # and one at which the means are mostly signal.
VALLEY = 50  # No quantity has a value that is so many times rarer than values on both sides of it.
HEAP = 7  # Values. The sizes of fewer classes often rise and fall by chance.
GIVEN_AWAY = 0.97  # The share of the target's variation that one column accounts for.


def indicators(cells: Cells, most: int = 10) -> Matrix:
    """A column as centred numbers: its ranks, or a 0/1 flag for each of its `most` commonest categories."""
    if cells.column.kind == "category":
        commonest = np.argsort(-np.bincount(cells.x + 1), kind="stable")[:most] - 1
        X = (cells.x[:, None] == commonest).astype(float)
    else:
        _, position, counts = np.unique(cells.x, return_inverse=True, return_counts=True)
        X = (counts.cumsum() - counts / 2)[position, None]
    return X - X.mean(axis=0)


def are_told_apart(first: Index, second: Index, columns: Iterable[Cells], gap: float = CLEAR_GAP) -> bool:
    """Whether some column has a clearly different distribution in two sets of rows (Kolmogorov and Smirnov).

    Dates are not asked: they tell when a row was typed, and habits of typing change.
    """
    first, second = first[sample(len(first), 500)], second[sample(len(second), 500)]
    asked = [cells for cells in columns if cells.column.kind in ("number", "category")][:WITNESSES]
    for cells in asked:
        a, b = (np.sort(part.x[~part.missing]) for part in (cells[first], cells[second]))
        if min(len(a), len(b)) >= 6:
            values = np.union1d(a, b)
            gaps = a.searchsorted(values, "right") / len(a) - b.searchsorted(values, "right") / len(b)
            gaps = np.diff(gaps, prepend=0) if cells.column.kind == "category" else gaps
            chance = np.sqrt(np.log(2 * len(asked) / FALSE_ALARMS) / 2 * (1 / len(a) + 1 / len(b)))
            if np.abs(gaps).max() >= np.clip(chance, gap, 0.999):
                return True
    return False


def is_quantity(y: Vector, columns: Sequence[Cells]) -> bool:
    """Whether `y` is like days in hospital, not digits: near values have like rows, or the values form one heap."""
    rows = sample(len(y))
    _, level, sizes = np.unique(y[rows], return_inverse=True, return_counts=True)
    sides = np.minimum(np.maximum.accumulate(sizes), np.maximum.accumulate(sizes[::-1])[::-1])
    if len(sizes) < 5 or np.any(sides > VALLEY * sizes):  # A few classes often lie in a row by chance.
        return False
    if not columns or _are_islands(level, columns, rows):
        return False
    # Counts thin out from one peak. So do classes that are numbered from the commonest, but their rows are distinct.
    is_heap = len(sizes) >= HEAP and np.all(sides - sizes <= 2 * np.sqrt(sides)) and sizes[-1] < sizes.max() / 10
    if is_heap and not len(_level_means(level, columns, rows, DISTINCT)):
        return True
    if not len(means := _level_means(level, columns, rows, SIGNIFICANT)):
        return False
    i, j = np.triu_indices(len(sizes), 1)
    distance = np.linalg.norm(means[:, i] - means[:, j], axis=0)
    covariance = np.cov(distance, j - i, aweights=np.minimum(sizes[i], sizes[j]))
    return bool(covariance[0, 1] > ORDERED * np.sqrt(covariance[0, 0] * covariance[1, 1]))


def are_unordered(y: Vector, columns: Sequence[Cells]) -> bool:
    """Whether the values of `y` have distinct rows, no more alike for neighbours than for any two: as with letters."""
    rows = sample(len(y))
    _, level, sizes = np.unique(y[rows], return_inverse=True, return_counts=True)
    if sizes.min() < 5:  # The mean of so few rows is mostly noise, and a quantity's ends are as thin.
        return False
    means = _level_means(level, columns, rows, DISTINCT)
    # For values in no order, a step to the next has twice their variance.
    return len(means) > 1 and bool(np.mean(np.diff(means) ** 2) > 1.4 * means.var(axis=1).mean())


def _level_means(level: Index, columns: Iterable[Cells], rows: Index, ratio: float) -> Matrix:
    """For each feature whose F ratio between the levels is above `ratio`, a row of its means in standard deviations."""
    sizes = np.bincount(level)
    means = []
    for cells in islice((c for c in columns if c.column.kind != "text"), WITNESSES):
        for x in indicators(cells[rows]).T:
            mean = np.bincount(level, x) / sizes
            between = sizes @ mean**2 / (len(sizes) - 1)
            if between > ratio * np.mean((x - mean[level]) ** 2):
                means.append(mean / x.std())
    return np.array(means)


def _are_islands(level: Index, columns: Iterable[Cells], rows: Index) -> bool:
    """Whether some column leaves wide gaps between the classes, so that no row lies between two of them."""
    sizes = np.bincount(level)
    for cells in islice((c for c in columns if c.column.kind == "number"), WITNESSES):
        x = cells.x[rows]
        mean = np.bincount(level, x) / sizes
        # Cutting an even spread into classes puts their means 3.5 standard deviations apart.
        if np.median(np.diff(np.sort(mean))) > 5 * np.std(x - mean[level]) > 0:
            return True
    return False


def words_tell(text: Cells, target: Cells) -> bool:
    """Whether a row's target follows that of the other rows which have its words."""
    has = (text.x > 0).astype(float)
    y = indicators(target)
    weight = 1 / (has.sum(axis=0) + 5)  # A rare word's mean is shrunk towards 0.
    guess = has @ (weight[:, None] * (has.T @ y)) - (has @ weight)[:, None] * y
    agreement, scale = np.sum(guess * y, axis=0), np.sqrt(np.sum((guess * y) ** 2, axis=0))
    return bool(np.any(agreement > 4.5 * scale))


def target_leaks(columns: Iterable[Cells], y: Matrix, classes: bool) -> Iterator[str]:
    """Warn of columns that settle the target alone: rows that are neighbours in them have the same target."""
    rows = np.random.default_rng(0).permutation(sample(len(y), 2000))  # Ties must not keep the file's order.
    y = y[rows]
    chance = 1 - np.sum((np.bincount(y) / len(y)) ** 2) if classes else 2 * np.var(y)
    borders = len(np.unique(y)) - 1 if classes else 0
    if len(y) < 20 or not chance:
        return
    found = []
    for cells in (c for c in columns if c.column.kind != "text"):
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
            found.append(cells.column.name)
    if found:
        yield (
            f"{'The column' if len(found) == 1 else 'Each of the columns'} {listing(found)} gives the target away: it "
            "predicts it almost perfectly alone. If it will not be known when you predict, leave it out with --drop."
        )
