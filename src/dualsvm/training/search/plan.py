"""Which points to try next. A point is a position on each axis; the first axis is C."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dualsvm.data import Index, Matrix, Vector
from dualsvm.training.search.axes import Axis

Point = tuple[int, ...]
Scores = Mapping[Point, Vector]  # One for each fold; NaN where it failed.

WORTHWHILE = 0.02  # A smaller gain than this, in standard deviations over the folds, is not followed further.


def plan(axes: Sequence[Axis], scores: Scores) -> Iterator[list[Point]]:
    """Yield batches of points. The caller enters each batch in `scores` before it asks for the next.

    After a coarse grid the search climbs, in long steps and then in short ones. It goes past an edge only where the
    best point lies on it, so it stays out of the corners where fits are slow and scores are poor.
    """
    yield list(itertools.product(*(axis.coarse for axis in axes)))
    if not np.ptp(np.nan_to_num(_table(scores)[1].mean(axis=1))):  # All alike: there is no slope to climb yet.
        yield _around(axes, scores, best(scores), (-8, -4, 0, 4, 8))
    for stride in (2, 1):
        here = best(scores)
        while batch := _around(axes, scores, here, (-stride, 0, stride)):
            yield batch
            before, here, table = here, best(scores), dict(zip(*_table(scores)))
            if table[here].mean() - table[before].mean() <= WORTHWHILE * table[here].std():
                break


def _around(axes: Sequence[Axis], scores: Scores, point: Point, steps: Sequence[int]) -> list[Point]:
    """The untried neighbours. C and gamma trade off, so they also move together; epsilon moves alone."""
    choices = [[0] if axis.given else steps for axis in axes]
    moves = [move for move in itertools.product(*choices) if not (any(move[:2]) and any(move[2:]))]
    near = [tuple(at + by for at, by in zip(point, move)) for move in moves]
    return [p for p in near if p not in scores and all(0 <= at < len(axis.values) for at, axis in zip(p, axes))]


def _table(scores: Scores) -> tuple[list[Point], Matrix]:
    points = sorted(scores)
    return points, usable(np.array([scores[point] for point in points]))


def usable(table: Matrix) -> Matrix:
    """The columns of a table of scores, less the folds that no point could be scored on."""
    scored = ~np.isnan(table).all(axis=0)
    return table[:, scored] if scored.any() else table


def ranks(means: Vector) -> Index:
    """1 for the best. Means that differ by rounding alone share a rank, and NaN comes last."""
    losses = np.where(np.isnan(means), np.inf, -means)
    return np.sort(losses).searchsorted(losses * (1 - 1e-12 * np.sign(losses))) + 1


def best(scores: Scores) -> Point:
    """The point with the best mean score. Among ties it is the smoothest, since each axis starts with that."""
    points, table = _table(scores)
    return points[ranks(table.mean(axis=1)).argmin()]
