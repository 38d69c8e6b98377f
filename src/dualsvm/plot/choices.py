"""Figures that compare models: kernels side by side, and the scores of a search."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from dualsvm.estimators.svm import SVC
from dualsvm.explanation.text import plain
from dualsvm.plot.canvas import INK, Display, axes, caption, key, legend, literal, literal_legend
from dualsvm.plot.regions import boundary
from dualsvm.rows import Index
from dualsvm.tables import Run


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
