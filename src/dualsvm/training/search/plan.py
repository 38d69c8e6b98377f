"""Which points to try next. A point is a position on each axis; the first axis is C."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dualsvm.data import Index, Matrix, Vector
from dualsvm.training.search.axes import Axis

Point = tuple[int, ...]
Scores = Mapping[Point, Vector]  # One for each fold; NaN where it failed.


def plan(axes: Sequence[Axis], scores: Scores) -> Iterator[list[Point]]:
    """Yield batches of points. The caller enters each batch in `scores` before it asks for the next."""
    yield list(itertools.product(*(axis.coarse for axis in axes)))
    for stride in (2, 1):
        while batch := [point for point in _neighbours(axes, best(scores), stride) if point not in scores]:
            yield batch


def _neighbours(axes: Sequence[Axis], point: Point, stride: int) -> Iterator[Point]:
    steps = [[0] if axis.given else [-stride, 0, stride] for axis in axes]
    for step in itertools.product(*steps):
        moved = tuple(at + by for at, by in zip(point, step))
        if all(0 <= at < len(axis.values) for at, axis in zip(moved, axes)):
            yield moved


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
    points = sorted(scores)
    return points[ranks(usable(np.array([scores[point] for point in points])).mean(axis=1)).argmin()]
