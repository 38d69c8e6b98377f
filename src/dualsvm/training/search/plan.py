"""Which points to try next. A point is a position on each axis; the first axis is C."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dualsvm.rows import Index, Matrix, Vector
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
    table = _table(scores)[1]
    if np.ptp(table.mean(axis=1)) <= 2 * (table - table.mean(axis=0)).std():  # There is no slope to climb, only noise.
        yield [point for point in itertools.product(*(axis.far for axis in axes)) if point not in scores]
    for stride in (2, 1):
        here = best(scores)
        while batch := _around(axes, scores, here, stride):
            yield batch
            before, here, rows = here, best(scores), dict(zip(*_table(scores)))
            if rows[here].mean() - rows[before].mean() <= WORTHWHILE * rows[here].std():
                break


def _around(axes: Sequence[Axis], scores: Scores, point: Point, stride: int) -> list[Point]:
    """The untried neighbours. C and gamma trade off, so they also move together; epsilon moves alone."""
    choices = [[0] if axis.given else [-stride, 0, stride] for axis in axes]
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
