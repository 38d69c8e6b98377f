"""Which points to try next. A point is a position on each axis; the first axis is C."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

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


Parameters = dict[str, Any]
Loss = Callable[[Parameters], float]  # It remembers its answers. Infinite for a point that failed, or came too late.

GAIN = 0.004  # A move must lower the loss by this share.
BEHIND = 0.06  # A kernel whose start has this share more loss than the best one's, for each unit of effort, is dropped.
LIMITS = {"C": (1e-3, 1e4), "gamma": (1e-2, 1e2), "epsilon": (1e-2, 1e1)}  # As multiples of the start's values.
FACTORS = {"C": 3.0, "gamma": 3.0, "epsilon": 1 / 3}  # The likelier direction of each.


def descend(start: Parameters, loss: Loss, sweeps: int, stride: float = 1.0) -> Parameters:
    """Move one parameter at a time for as long as the loss falls, and go through them all up to `sweeps` times."""

    def moved(point: Parameters, name: str, direction: int) -> Parameters | None:
        if name == "relevance":
            value, (low, high) = point[name] - direction / 2, (0, 1)
        else:
            value = float(f"{point[name] * FACTORS[name] ** (direction * stride):.12g}")
            low, high = (start[name] * limit for limit in LIMITS[name])
        return point | {name: value} if low <= value <= high else None

    point = start
    for _ in range(sweeps):
        before = point
        for name in [name for name in ("relevance", *FACTORS) if name in start]:
            origin = point
            for direction in (1, -1):
                while (step := moved(point, name, direction)) and loss(step) < (1 - GAIN) * loss(point):
                    point = step
                if point is not origin:
                    break
        if point is before:
            break
    return point


def choose(linear: Parameters, starts: Sequence[Parameters], loss: Loss, effort: float, tie: float) -> list[Parameters]:
    """The best linear point, and the best of all. The linear one wins if its loss is within the share `tie`."""
    linear = descend(linear, loss, sweeps=1, stride=2)
    least = min(map(loss, starts))
    leaders = sorted(starts, key=loss)[: math.ceil(effort) + 1]
    ends = [
        descend(start, loss, math.ceil(effort)) for start in leaders if loss(start) <= least * (1 + BEHIND * effort)
    ]
    best = min(ends, key=loss)
    return [linear, linear if loss(linear) <= loss(best) * (1 + tie) else best]
