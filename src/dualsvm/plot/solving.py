"""The solver at work."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone

from dualsvm import textbook
from dualsvm.plot.canvas import INK, Display, axes, caption, colour, key, legend, rings, scatter
from dualsvm.plot.fitted import Fitted
from dualsvm.plot.plane import grid
from dualsvm.plot.regions import contours
from dualsvm.rows import Index, Vector


def convergence(model: Any, X: Any = None, y: Any = None, *, sample_weight: Any = None, ax: Any = None) -> Display:
    """The KKT violation and the duality gap as the steps go by.

    `model` is the result of `textbook.train`, or a fitted estimator with its training rows. An estimator keeps no
    history, so a copy is fitted again with growing `max_iter`, which costs a few fits.

    >>> from matplotlib.figure import Figure
    >>> found = textbook.train([[0], [1], [3], [4]], [-1, -1, 1, 1])
    >>> convergence(found, ax=Figure().subplots()).lines_[0].get_ydata()[0].item()
    2.0
    """
    if isinstance(model, textbook.Solution):
        tol, history = model.tol, list(_textbook_history(model))
    else:
        fitted = Fitted(model, X, y)
        tol, history = getattr(fitted.estimator, "tol", 0), list(_engine_history(fitted, sample_weight))
    (count, violation, gap), ax = np.array(history).T, axes(ax)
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
    y, K, C = found.y, found.kernel(found.X, found.X), found.C
    for count, alpha in _replay(found, np.unique(np.linspace(0, len(found.steps), 300).astype(int))):
        b_i, dual = textbook.offsets(alpha, y, K), textbook.dual_objective(alpha, y, K)
        slack = np.maximum(0, y * (b_i - textbook.intercept(alpha, y, b_i, C)))
        primal = alpha.sum() - dual + (C if np.isfinite(C) else found.alpha.max()) * slack.sum()
        yield count, found.steps[count].violation if count < len(found.steps) else found.violation, 1 - dual / primal


def _engine_history(fitted: Fitted, sample_weight: Any) -> Iterator[tuple[int, float, float]]:
    copy = clone(fitted.estimator)
    if "max_iter" not in copy.get_params():
        raise TypeError(f"{type(copy).__name__} solves one linear system, so it has no steps to show.")
    copy.set_params(**{name: False for name in ("probability", "verbose", "warm_start") if hasattr(copy, name)})
    y, limit = fitted.estimator.classes_[fitted.y] if fitted.labels else fitted.y, 1
    while True:
        with warnings.catch_warnings(action="ignore"):
            copy.set_params(max_iter=limit).fit(fitted.X, y, sample_weight)
        count, (violation, gap, converged) = int(np.max(copy.n_iter_)), copy.optimality_
        yield count, violation, gap
        if converged or count < limit or 0 <= fitted.estimator.max_iter <= limit:
            return
        limit += limit // 2 + 1


def _replay(found: textbook.Solution, counts: Index) -> Iterator[tuple[int, Vector]]:
    """The multipliers after each of these numbers of steps, which ascend."""
    alpha, done = np.zeros(len(found.y)), 0
    for count in counts:
        for step in found.steps[done:count]:
            alpha[step.i], alpha[step.j] = step.alpha_i, step.alpha_j
        done = int(count)
        yield done, alpha.copy()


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
    ax, total = axes(ax), len(found.steps)
    from matplotlib.animation import FuncAnimation

    X, y, (xs, ys, nodes) = found.X, found.y, grid(found.X, 80)
    K, to_nodes = found.kernel(X, X), found.kernel(nodes, X)
    counts = np.arange(1, total + 1)
    if total > frames:
        counts = np.unique(np.geomspace(total, 1, frames).round().astype(int))
    states, moving = list(_replay(found, counts)), list[Any]()
    keys = scatter(ax, X, 1 * (y > 0), ["y = \N{MINUS SIGN}1", "y = +1"])[1]
    link = {"color": colour(5), "linewidth": 2, "marker": "o", "markersize": 5}

    def draw(frame: int) -> list[Any]:
        count, alpha = states[frame]
        while moving:
            moving.pop().remove()
        b, step = textbook.intercept(alpha, y, textbook.offsets(alpha, y, K), found.C), found.steps[count - 1]
        artists, lines = contours(ax, xs, ys, to_nodes @ (alpha * y) + b, margins=True)
        ringed, ring = rings(ax, X[alpha > 0], alpha[alpha > 0], len(X))
        moving.extend([*artists.values(), ringed, *ax.plot(*X[[step.i, step.j]].T, zorder=6, **link)])
        caption(ax, f"Step {count:,} of {total:,}: W = {textbook.dual_objective(alpha, y, K):.5g}", "x0", "x1")
        legend(ax, [*keys, *lines, *ring, (key(**link), "the pair that moved")])
        return moving

    return FuncAnimation(ax.figure, draw, len(states), interval=interval, repeat_delay=2000)
