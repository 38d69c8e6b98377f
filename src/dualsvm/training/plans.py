"""Which points a search tries: a grid that climbs, for SVCCV and SVRCV, and a descent for the Auto models."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualsvm.kernels.formulas import NAMED
from dualsvm.rows import Index, Matrix, Rows, Vector, column_moments, narrow

Parameters = dict[str, Any]
Position = tuple[int, ...]  # On each axis. The first is C.

# Scores


def usable(table: Matrix) -> Matrix:
    """A table of points by folds, less the folds that no point could be scored on."""
    scored = ~np.isnan(table).all(axis=0)
    return table[:, scored] if scored.any() else table


def ranks(means: Vector) -> Index:
    """1 for the best. Means that differ by rounding alone share a rank, and NaN comes last."""
    losses = np.where(np.isnan(means), np.inf, -means)
    return np.sort(losses).searchsorted(losses * (1 - 1e-12 * np.sign(losses))) + 1


# The grid


class Axis(NamedTuple):
    values: Sequence[Any]  # The smoothest model's first.
    coarse: Sequence[int]  # The positions of the values to try first.
    far: Sequence[int]  # And next, if those all score alike.
    given: bool


class Powers(NamedTuple):
    """Exponents of two, counted from the centre."""

    limits: range
    coarse: Sequence[int]
    far: Sequence[int]
    usual: tuple[int, int]  # What a grid of so many values spans.


POWERS = {
    "C": Powers(range(-12, 19), (0, 2, 4, 6), (2, 8), (-3, 11)),
    "gamma": Powers(range(-16, 17), (-4, -2, 0, 2), (0, 4, 6, 8), (-7, 3)),
    "epsilon": Powers(range(3, -8, -1), (0,), (0,), (-3, 2)),
}
WORTHWHILE = 0.02  # A smaller gain than this, in standard deviations over the folds, is not followed further.


def make_axis(name: str, wanted: Any, centre: float) -> Axis:
    """`wanted` is None for an open search, a count, or the values."""
    limits, coarse, far, usual = POWERS[name]
    if wanted is None:
        values = [centre * 2.0**power for power in limits]
        return Axis(values, list(map(limits.index, coarse)), list(map(limits.index, far)), False)
    if isinstance(wanted, int):
        wanted = (centre * 2 ** np.linspace(*usual, wanted)).tolist() if wanted > 1 else [centre]
    values = sorted(dict.fromkeys(wanted), key=lambda x: centre if isinstance(x, str) else x, reverse=limits.step < 0)
    return Axis(values, range(len(values)), range(len(values)), True)


def has_gamma(kernel: Any) -> bool:
    return isinstance(kernel, str) and hasattr(NAMED.get(kernel), "gamma")


def central_gamma(kernel: str, X: Rows, weight: Vector) -> float:
    """One over the size of what the kernel's gamma multiplies."""
    used = X if isinstance(X, np.ndarray) else narrow(X)[0] if X.nnz else X[:, :1]
    typical = NAMED[kernel].gamma_unit(*column_moments(used, weight))
    return float(1 / typical) if 1e-300 < typical < np.inf else 1.0


def centres(kernel: Any, X: Rows, y: Matrix | None, weight: Vector) -> dict[str, float]:
    """Where each axis starts. The centres follow the units of the features, and of a regression target `y`."""
    spread = 1.0 if y is None else float(np.sqrt(column_moments(y.reshape(len(y), -1), weight)[0].mean())) or 1.0
    gamma = central_gamma(kernel, X, weight) if kernel == "linear" or has_gamma(kernel) else 1.0
    # With the linear kernel, C alone answers for the features' units.
    return {"C": spread * gamma if kernel == "linear" else spread, "gamma": gamma, "epsilon": spread / 10}


def climb(axes: Mapping[str, Axis], score: Callable[[list[Parameters]], Matrix]) -> list[Parameters]:
    """Return the points that were tried, the smoothest first. `score` gives a row for each, with NaN for a failure.

    After a coarse grid the search climbs, in long steps and then in short ones. It goes past an edge only where the
    best point lies on it, so it stays out of the corners where fits are slow and scores are poor.
    """
    scores: dict[Position, Vector] = {}
    middle = [axis.coarse[(len(axis.coarse) - 1) // 2] for axis in axes.values()]

    def parameters(position: Position) -> Parameters:
        return {name: axis.values[at] for (name, axis), at in zip(axes.items(), position)}

    def visit(positions: Any) -> dict[Position, Vector]:
        """Return the usable scores so far. The likeliest points go first, in case the time runs out."""
        new = sorted(set(positions) - set(scores), key=lambda at: (math.dist(at[1:], middle[1:]), at[1:], at[0]))
        scores.update(zip(new, score(list(map(parameters, new)))))
        tried = sorted(scores)
        return dict(zip(tried, usable(np.array([scores[at] for at in tried]))))

    found = visit(itertools.product(*(axis.coarse for axis in axes.values())))
    table = np.array(list(found.values()))
    if np.ptp(table.mean(axis=1)) <= 2 * (table - table.mean(axis=0)).std():  # There is no slope to climb, only noise.
        found = visit(itertools.product(*(axis.far for axis in axes.values())))
    for stride in (2, 1):
        while True:
            before = _best(found)
            found = visit(_neighbours(list(axes.values()), before, stride))
            best = found[_best(found)]
            if not best.mean() - found[before].mean() > WORTHWHILE * best.std():
                break
    return list(map(parameters, found))


def _best(scores: Mapping[Position, Vector]) -> Position:
    """Among ties it is the first, which is the smoothest."""
    return list(scores)[ranks(np.array([row.mean() for row in scores.values()])).argmin()]


def _neighbours(axes: Sequence[Axis], position: Position, stride: int) -> list[Position]:
    """C and gamma trade off, so they also move together; epsilon moves alone."""
    choices = [[0] if axis.given else [-stride, 0, stride] for axis in axes]
    moves = [move for move in itertools.product(*choices) if not (any(move[:2]) and any(move[2:]))]
    near = [tuple(at + by for at, by in zip(position, move)) for move in moves]
    return [other for other in near if all(0 <= at < len(axis.values) for at, axis in zip(other, axes))]


# The descent

# Each parameter's values, as multiples of its first, in the likelier direction and in the other. They move in turn.
CUTOFF_MOVES = {"cutoff": ((0.001,), ())}
KERNEL_MOVES = {
    "relevance": ((0.5, 0), ()),
    "C": ((3, 9, 27, 81), (1 / 3, 1 / 9, 1 / 27, 1 / 81)),
    "gamma": ((3, 9, 27), (1 / 3, 1 / 9, 1 / 27)),
    "epsilon": ((1 / 3, 1 / 9), (3, 9)),
}
LINEAR_MOVES = {"C": ((0.1, 0.01, 1e-3), (10, 100, 1e3, 1e4))}
GAIN = 0.004  # A move must lower the loss by this share.
BEHIND = (
    0.5  # The linear model keeps its first C if it has this share more loss than a kernel, for each unit of effort.
)


def choose(
    linear: Parameters,
    starts: Sequence[Parameters],
    score: Callable[[Parameters], float],
    effort: float,
    tie: float,
    sparing: bool = False,
) -> tuple[Parameters, Parameters]:
    """The best linear point, and the best of all. The linear one wins if it has at most the share `tie` more loss.

    Each unit of effort adds a kernel that descends, and a sweep. `score` remembers its answers.
    It is minus infinity for a point that failed, or came too late.
    If it is `sparing`, the features that were dropped come back only for more than a tie.
    """
    if "cutoff" in starts[0]:  # Settled first, since a missing feature would make all the kernels look alike.
        fuller = descend(starts[0], CUTOFF_MOVES, score, sweeps=1)
        if not sparing or score(starts[0]) < _with_loss(score(fuller), 1 + tie):
            starts = [start | {"cutoff": fuller["cutoff"]} for start in starts]
    starts = sorted(starts, key=score, reverse=True)
    if score(linear) >= _with_loss(score(starts[0]), 1 + BEHIND * effort):
        linear = descend(linear, LINEAR_MOVES, score, sweeps=1)
    sweeps = math.ceil(effort)
    best = max((descend(start, KERNEL_MOVES, score, sweeps) for start in starts[:sweeps]), key=score)
    return linear, linear if score(linear) >= _with_loss(score(best), 1 + tie) else best


def descend(
    start: Parameters, moves: Mapping[str, Any], score: Callable[[Parameters], float], sweeps: int
) -> Parameters:
    """Move one parameter at a time for as long as that pays, and go through them all `sweeps` times."""
    point = start
    for name in [name for name in moves if name in start] * sweeps:
        likelier, other = moves[name]
        values = [start[name] * factor for factor in (*other[::-1], 1, *likelier)]
        at = values.index(point[name])
        for onward in (values[at + 1 :], values[:at][::-1]):
            for value in onward:
                if _with_loss(score(point), 1 - GAIN) >= score(point | {name: value}):
                    break
                point = point | {name: value}
            if point[name] != values[at]:
                break
    return point


def _with_loss(score: float, factor: float) -> float:
    """The score that has `factor` times as much loss. A perfect score is 1, or 0 for those that negate an error."""
    loss = abs(1 - score) if score > 0 else -score
    return score - (factor - 1) * loss if math.isfinite(score) else score
