"""The solver at work."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone

from dualsvm import textbook
from dualsvm.explanation.fitted import Fitted, fitted_of
from dualsvm.plot.canvas import INK, Display, axes, caption, colour, key, legend, rings, scatter
from dualsvm.plot.regions import contours, grid

HISTORY_POINTS = 300  # On each curve of a textbook fit.


def convergence(model: Any, X: Any = None, y: Any = None, *, sample_weight: Any = None, ax: Any = None) -> Display:
    """The KKT violation and the duality gap as the steps go by.

    `model` is the result of `textbook.train`, or a fitted estimator with its training rows. An estimator keeps no
    history, so a copy is fitted again with growing `max_iter`, which costs a few fits.

    >>> from matplotlib.figure import Figure
    >>> found = textbook.train([[0], [1], [3], [4]], [-1, -1, 1, 1])
    >>> convergence(found, ax=Figure().subplots()).lines_[0].get_ydata()[0].item()
    2.0
    """
    fitted = fitted_of(model, X, y)
    history = _textbook_history(model) if isinstance(model, textbook.Solution) else _refits(fitted, sample_weight)
    count, violation, gap = np.array(list(history)).T
    tol = fitted.parameters["tol"]
    ax = axes(ax)
    floor = tol / 1000  # A logarithmic axis has no place for zero.
    marker = "o" if len(count) < 40 else ""
    lines = ax.plot(count, np.maximum(violation, floor), color=colour(0), marker=marker, markersize=3)
    lines += ax.plot(count, np.maximum(gap, floor), color=colour(1), linestyle="--")
    ax.set_yscale("log")
    ax.xaxis.get_major_locator().set_params(integer=True)
    caption(ax, "Convergence", "steps")
    target = ax.axhline(tol, color=INK, linewidth=0.8, linestyle=":")
    legend(ax, [(lines[0], "KKT violation"), (lines[1], "relative duality gap"), (target, "tol")])
    return Display(ax, lines_=lines)


def _textbook_history(found: textbook.Solution) -> Iterator[tuple[int, float, float]]:
    price = found.C if np.isfinite(found.C) else found.alpha.max()  # A hard margin has the same optimum.
    problem = textbook.classification(found.kernel(found.X, found.X), found.y, price)
    violations = [*(step.violation for step in found.steps), found.violation]
    counts = np.unique(np.linspace(0, len(found.steps), HISTORY_POINTS).astype(int))
    for count, alpha in zip(counts, textbook.replay(problem.start, found.steps, counts)):
        primal, dual = problem.objectives(alpha, textbook.intercept(alpha, found.y, problem.offsets(alpha), found.C))
        yield count, violations[count], 1 - dual / primal


def _refits(fitted: Fitted, sample_weight: Any) -> Iterator[tuple[int, float, float]]:
    if "max_iter" not in fitted.parameters:
        raise TypeError(f"{fitted.name} solves one linear system, so it has no steps to show.")
    copy = clone(fitted.estimator)
    copy.set_params(**{name: False for name in ("probability", "verbose", "warm_start") if hasattr(copy, name)})
    if fitted.labels:
        y = fitted.estimator.classes_[fitted.y]
    else:
        y = (fitted.y if fitted.count > 1 else fitted.y[:, 0]) / fitted.scale
    limit = 1
    while True:
        with warnings.catch_warnings(action="ignore"):
            copy.set_params(max_iter=limit).fit(fitted.X, y, sample_weight)
        count = int(np.max(copy.n_iter_))
        violation, gap, converged = copy.optimality_
        yield count, violation, gap
        if converged or count < limit or 0 <= fitted.parameters["max_iter"] <= limit:
            return
        limit += limit // 2 + 1


def steps(found: textbook.Solution, *, ax: Any = None, frames: int = 40, interval: float = 400) -> Any:
    """An animation of `textbook.train` on two columns: the pair that moves, and the boundary that follows.

    Early steps change most, so the frames thin out towards the end. Keep the result while it plays; `.save("smo.gif")`
    writes a file, and a notebook plays `IPython.display.HTML(result.to_jshtml())`.

    >>> from matplotlib.figure import Figure
    >>> found = textbook.train([[0, 0], [1, 1], [3, 3], [4, 4]], [-1, -1, 1, 1])
    >>> "<img" in steps(found, ax=Figure(figsize=(2, 2)).subplots(), frames=1).to_jshtml()
    True
    """
    if not isinstance(found, textbook.Solution) or found.X.shape[1:] != (2,) or not found.steps:
        raise ValueError("The animation takes the result of textbook.train on rows of two columns.")
    ax = axes(ax)
    from matplotlib.animation import FuncAnimation

    X, y = found.X, found.y
    xs, ys, nodes = grid(X, 80)
    K = found.kernel(X, X)
    to_nodes = found.kernel(nodes, X)
    total = len(found.steps)
    counts = np.arange(1, total + 1)
    if total > frames:
        counts = np.unique(np.geomspace(total, 1, frames).round().astype(int))
    states = list(zip(counts, textbook.replay(np.zeros(len(y)), found.steps, counts)))
    moving: list[Any] = []
    keys = scatter(ax, X, 1 * (y > 0), ["y = \N{MINUS SIGN}1", "y = +1"])[1]
    link = {"color": colour(5), "linewidth": 2, "marker": "o", "markersize": 5}

    def draw(frame: int) -> list[Any]:
        count, alpha = states[frame]
        while moving:
            moving.pop().remove()
        b = textbook.intercept(alpha, y, textbook.offsets(alpha, y, K), found.C)
        step = found.steps[count - 1]
        artists, lines = contours(ax, xs, ys, to_nodes @ (alpha * y) + b, margins=True)
        ringed, ring = rings(ax, X[alpha > 0], alpha[alpha > 0], len(X))
        moving.extend([*artists.values(), ringed, *ax.plot(*X[[step.i, step.j]].T, zorder=6, **link)])
        caption(ax, f"Step {count:,} of {total:,}: W = {textbook.dual_objective(alpha, y, K):.5g}", "x0", "x1")
        legend(ax, [*keys, *lines, *ring, (key(**link), "the pair that moved")])
        return moving

    return FuncAnimation(ax.figure, draw, len(states), interval=interval, repeat_delay=2000)
