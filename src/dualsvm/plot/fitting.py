"""Figures of how a model is found: the solver at work, kernels side by side, and the scores of a search."""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from dualsvm import textbook
from dualsvm.estimators.svm import SVC
from dualsvm.explanation.fitted import Fitted, fitted_of
from dualsvm.explanation.text import plain
from dualsvm.plot.canvas import (
    INK,
    Display,
    axes,
    caption,
    colour,
    key,
    legend,
    literal,
    literal_legend,
    rings,
    scatter,
)
from dualsvm.plot.regions import boundary, contours, grid
from dualsvm.rows import Index
from dualsvm.tables import Run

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
    refit = clone(fitted.estimator)
    refit.set_params(**{name: False for name in ("probability", "verbose", "warm_start") if hasattr(refit, name)})
    if fitted.labels:
        y = fitted.estimator.classes_[fitted.y]
    else:
        y = (fitted.y if fitted.count > 1 else fitted.y[:, 0]) / fitted.scale
    limit = 1
    while True:
        with warnings.catch_warnings(action="ignore"):
            refit.set_params(max_iter=limit).fit(fitted.X, y, sample_weight)
        count = int(np.max(refit.n_iter_))
        violation, gap, converged = refit.optimality_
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


def kernels(
    X: Any,
    y: Any = None,
    kernels: Sequence[Any] = ("linear", "poly", "rbf", "laplace"),
    *,
    estimator: Any = None,
    ax: Any = None,
) -> Display:
    """Fit a copy of `estimator`, by default `SVC(coef0=1)`, with each kernel, and draw them side by side.

    `ax` has axes for each kernel. The result has the fitted `estimators_` and their `displays_`.

    >>> from matplotlib.figure import Figure
    >>> X, y = [[0, 0], [1, 1], [3, 3], [4, 4]], [0, 0, 1, 1]
    >>> kernels(X, y, ["linear", "rbf"], ax=Figure().subplots(1, 2)).ax_[0].get_title()
    'linear: 2 support vectors'
    """
    columns = 2 if len(kernels) == 4 else min(3, len(kernels))
    panels = np.ravel(axes(ax, math.ceil(len(kernels) / max(1, columns)), columns, (3.6, 3.1)))
    if len(panels) < len(kernels):
        raise ValueError(f"{len(kernels)} kernels need as many axes, but ax has {len(panels)}.")
    template = SVC(coef0=1) if estimator is None else estimator
    fits = [clone(template).set_params(kernel=kernel).fit(X, y) for kernel in kernels]
    displays = [boundary(fit, X, y, ax=panel, resolution=150) for fit, panel in zip(fits, panels)]
    for kernel, fit, panel in zip(kernels, fits, panels):
        title = f"{plain(getattr(kernel, '__name__', kernel), 50)}: {len(fit.support_):,} support vectors"
        if "projection" in panel.get_title():
            title += f"\n{panel.get_title()}"
        panel.set_title(title, fontsize="medium", **literal(title))
        box = panel.get_legend()
        box.remove()
    names = [text.get_text() for text in box.get_texts()]  # The panels share one legend.
    place = "outside lower center" if panels[0].figure.get_layout_engine() else "lower center"
    literal_legend(panels[0].figure, box.legend_handles, names, loc=place, ncols=3, frameon=False)
    for spare in panels[len(kernels) :] if ax is None else ():
        spare.set_axis_off()
    return Display(panels, estimators_=fits, displays_=displays)


def search(model: Any, *, ax: Any = None) -> Display:
    """A heat map of the scores of `SVCCV`, `SVRCV`, an Auto model or a `GridSearchCV` over C and gamma.

    A cell has the best score over any other parameter. It is blank if it was not tried, and crossed if its fit failed.

    >>> from matplotlib.figure import Figure
    >>> from sklearn.model_selection import GridSearchCV
    >>> found = GridSearchCV(SVC(), {"C": [1, 10], "gamma": [0.1, 1, 10]}, cv=2).fit(np.eye(4), [0, 1, 0, 1])
    >>> search(found, ax=Figure().subplots()).scores_.shape
    (2, 3)
    """
    if isinstance(model, Pipeline):
        model = model[-1]
    elif isinstance(model, Run):
        model = model.model.estimator
    results = getattr(model, "cv_results_", None)
    if results is None or "mean_test_score" not in results:
        raise TypeError("This needs a fitted search with one score, such as SVCCV, SVRCV or GridSearchCV.")
    scores = np.asarray(results["mean_test_score"], float)
    ax = axes(ax)
    Cs, row = _axis(results, "C")
    gammas, column = _axis(results, "gamma")
    table = np.full((len(Cs), len(gammas)), np.nan)
    tried = np.zeros(table.shape, bool)
    np.fmax.at(table, (row, column), np.where(np.isfinite(scores), scores, np.nan))
    tried[row, column] = True
    known = table[np.isfinite(table)]
    low = np.quantile(known, 0.25) if len(known) else 0  # Or a few hopeless cells would take the whole scale.
    clipped = bool(len(known) and known.min() < low < known.max())
    style = {"cmap": "viridis", "origin": "lower", "aspect": "auto", "interpolation": "none"}
    image = ax.imshow(table, vmin=low if clipped else None, **style)
    ax.figure.colorbar(image, ax=ax, extend="min" if clipped else "neither", label="mean validation score")
    for set_ticks, names in ((ax.set_xticks, gammas), (ax.set_yticks, Cs)):
        room = 40 // (max(map(len, names)) + 2) if names is gammas else 14  # Labels that fit along the axis.
        every = math.ceil(len(names) / max(1, room))
        set_ticks(range(len(names))[::every], names[::every], fontsize="small", **literal(*names))
    best = getattr(model, "best_index_", np.nan_to_num(scores, nan=-np.inf).argmax())
    star = {"marker": "*", "markersize": 14, "markerfacecolor": "white", "markeredgecolor": INK, "linewidth": 0}
    chosen = ax.plot(column[best], row[best], **star)
    keys = [(key(**star), f"chosen: {scores[best]:.4g}")]
    if (failed := tried & np.isnan(table)).any():
        keys.append((ax.plot(*failed.nonzero()[::-1], "x", color=INK)[0], "no score"))
    if not tried.all():
        keys.append((key(marker="s", markersize=9, markerfacecolor="white", linewidth=0), "not tried"))
    caption(ax, "The search", "gamma" if any(gammas) else "", "C" if any(Cs) else "")
    legend(ax, keys)
    return Display(ax, image_=image, best_=chosen[0], scores_=table)


def _axis(results: Any, name: str) -> tuple[list[str], Index]:
    """The values that one parameter took, in order and as text, and each candidate's position among them."""
    found = [next((x for k, x in point.items() if k.split("__")[-1] == name), None) for point in results["params"]]
    values = [x if isinstance(x, str) else "" if x is None else float(x) for x in found]
    order = sorted(set(values), key=lambda x: (isinstance(x, str), x))
    names = [plain(x) if isinstance(x, str) else f"{x:,.0f}" if 100 <= x < 1e6 else f"{x:.3g}" for x in order]
    return names, np.array([order.index(x) for x in values])
