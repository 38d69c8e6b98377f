"""The data, and the model among the data: its boundary, regions, tube or frontier."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array

from dualsvm.estimators.validation import check_labels, check_targets
from dualsvm.plot import canvas
from dualsvm.plot.canvas import INK, Display, axes, caption, colour, key, legend, rings, scatter, thinned
from dualsvm.plot.fitted import Fitted
from dualsvm.plot.plane import Plane, column_names, components, grid, plane, spread
from dualsvm.plot.shorten import plain
from dualsvm.rows import Index, Matrix, Rows, Vector, float_rows, take

COMPONENTS = "first principal component", "second principal component"


def data(X: Any, y: Any = None, *, ax: Any = None) -> Display:
    """The rows, by class or by the size of `y`. More than two columns are projected, and labelled so.

    >>> from matplotlib.figure import Figure
    >>> data(np.eye(3), ["a", "b", "b"], ax=Figure().subplots()).ax_.get_title()
    'A projection of 3 features'
    """
    rows = check_array(X, accept_sparse="csr")
    names, target = column_names(X if hasattr(X, "columns") else rows), getattr(y, "name", None) or "target"
    if y is None:
        return draw_data(axes(ax), rows, names, None, [], target)
    if np.asarray(y).dtype.kind in "fiu" and (len(found := np.unique(y)) > 60 or (found % 1).any()):
        return draw_data(axes(ax), rows, names, check_targets(y, rows.shape[0]), [], target)
    labels, codes = check_labels(y, rows.shape[0])
    return draw_data(axes(ax), rows, names, codes, labels.tolist(), target)


def draw_data(ax: Any, X: Rows, names: list[str], y: Matrix | None, labels: list[Any], target: str) -> Display:
    """`y` holds positions among `labels` or, if there are none, a quantity."""
    (n, d), target = X.shape, plain(target)
    codes, quantity = (y, None) if y is not None and labels else (np.zeros(n, np.intp), y)
    shown, some = thinned(codes)
    if d > 2:
        points, names, title = components(X[shown]), list(COMPONENTS), f"A projection of {d:,} features"
    else:
        points, title = float_rows(X[shown]), "The data"
    if d == 1:
        points = np.column_stack([points, shown if quantity is None else quantity[shown]])
        names = [*names, "row" if quantity is None else target]
    caption(ax, title + some, *names)
    if quantity is not None and d > 1:
        dots = ax.scatter(*points.T, s=canvas.dot_size(len(shown)), c=quantity[shown], cmap="cividis", linewidths=0)
        ax.figure.colorbar(dots, ax=ax).set_label(target, **canvas.literal(target))
        return Display(ax, points_=[dots])
    drawn, keys = scatter(ax, points, codes[shown], labels or ["row"])
    legend(ax, keys if labels else [])
    return Display(ax, points_=drawn)


def boundary(model: Any, X: Any = None, y: Any = None, *, ax: Any = None, resolution: int = 200) -> Display:
    """The model over its rows: a boundary with margins, regions for many classes, a tube, or a frontier.

    Support vectors are ringed if these are the training rows. A model with more columns than a page can show gets
    its `projection`.

    >>> from matplotlib.figure import Figure
    >>> from dualsvm import SVC
    >>> X, y = [[0, 0], [1, 1], [3, 3], [4, 4]], [0, 0, 1, 1]
    >>> boundary(SVC(kernel="linear").fit(X, y), X, y, ax=Figure().subplots()).support_vectors_.get_offsets().tolist()
    [[1.0, 1.0], [3.0, 3.0]]
    """
    return draw_boundary(Fitted(model, X, y), axes(ax), resolution)


def projection(model: Any, X: Any = None, y: Any = None, *, pair: Any = None, ax: Any = None) -> Display:
    """Any number of columns, flattened so that nothing drawn is untrue.

    For one machine the horizontal axis is f(x) itself, so the boundary and the margins are exact. Many classes are
    drawn on their principal components, with no boundary, unless `pair` names two.

    >>> from matplotlib.figure import Figure
    >>> from dualsvm import SVC
    >>> X, y = np.eye(4), [0, 0, 1, 1]
    >>> projection(SVC().fit(X, y), X, y, ax=Figure().subplots()).ax_.get_xlabel()
    'decision value f(x)'
    """
    fitted = Fitted(model, X, y)
    return draw_projection(fitted, axes(ax), None if pair is None else fitted.pair(pair))


def draw_boundary(fitted: Fitted, ax: Any, resolution: int) -> Display:
    flat, regression = plane(fitted), fitted.task == "regression"
    if flat is None or len(flat.names) != (1 if regression else 2):
        return draw_projection(fitted, ax, None)
    if regression:
        return _tube(fitted, flat, ax, 2 * resolution)
    shown, some = thinned(_codes(fitted))
    xs, ys, nodes = grid(flat.points, resolution)
    nodes, points = flat.features_of(nodes), flat.points[shown]
    if len(fitted.labels) > 2:
        answers = fitted.answers(nodes).reshape(resolution, resolution)
        title, artists, keys = "The region of each class", _regions(ax, xs, ys, answers), list[Any]()
    else:
        title = "The boundary and its margins" if fitted.labels else "The frontier"
        artists, keys = contours(ax, xs, ys, fitted.values(fitted.model, nodes), margins=bool(fitted.labels))
    caption(ax, title + some, *flat.names)
    return _finish(fitted, ax, points, shown, keys, artists)


def contours(ax: Any, xs: Vector, ys: Vector, f: Vector, margins: bool) -> tuple[dict[str, Any], list[Any]]:
    """Shade the two sides of f = 0, and draw it and the margins."""
    f, far = f.reshape(len(ys), len(xs)), np.abs(f).max() + 2
    if margins:
        shades = [(colour(0), 0.2), (colour(0), 0.07), (colour(1), 0.08), (colour(1), 0.24)]
        levels, styles = [-1, 0, 1], ["--", "-", "--"]
        keys = [(key(), "boundary, f = 0"), (key(linestyle="--"), "margins, f = \N{PLUS-MINUS SIGN}1")]
    else:
        shades, levels, styles, keys = [(INK, 0.0), (colour(0), 0.15)], [0], ["-"], [(key(), "frontier, f = 0")]
    surface = ax.contourf(xs, ys, f, [-far, *levels, far], colors=shades, antialiased=True)
    lines = ax.contour(xs, ys, f, levels, colors=INK, linestyles=styles, linewidths=[1.4 - abs(v) / 2 for v in levels])
    lines.set_zorder(5)
    return {"surface_": surface, "lines_": lines}, keys


def _regions(ax: Any, xs: Vector, ys: Vector, answers: Matrix) -> dict[str, Any]:
    from scipy.ndimage import uniform_filter

    surface, lines = [], []
    for code in np.unique(answers):
        inside = uniform_filter(1.0 * (answers == code), 3)  # Or the edge would follow the grid's steps.
        surface.append(ax.contourf(xs, ys, inside, [0.5, 2], colors=[(colour(code), 0.16)], antialiased=True))
        lines.append(ax.contour(xs, ys, inside, [0.5], colors=INK, linewidths=0.6))
    return {"surface_": surface, "lines_": lines}


def _tube(fitted: Fitted, flat: Plane, ax: Any, count: int) -> Display:
    shown, some = thinned(_codes(fitted))
    xs = spread(flat.points, count)
    f = fitted.values(fitted.model, flat.features_of(xs[:, None])) * fitted.scale + fitted.mean
    points = np.column_stack([flat.points[shown], fitted.y[shown] * fitted.scale + fitted.mean])
    artists, keys = _band(fitted, ax, xs, f, "f(x)")
    caption(ax, ("The fit and its tube" if fitted.epsilon else "The fit") + some, flat.names[0], plain(fitted.target))
    return _finish(fitted, ax, points, shown, keys, artists)


def _band(fitted: Fitted, ax: Any, xs: Vector, f: Vector, name: str) -> tuple[dict[str, Any], list[Any]]:
    artists, keys = {"lines_": ax.plot(xs, f, color=INK, linewidth=1.4, zorder=5)}, [(key(), name)]
    if epsilon := (fitted.epsilon or 0) * fitted.scale:
        artists["surface_"] = ax.fill_between(xs, f - epsilon, f + epsilon, color=colour(1), alpha=0.35, linewidth=0)
        keys.append((artists["surface_"], f"tube, \N{PLUS-MINUS SIGN}{epsilon:,.4g}"))
    return artists, keys


def draw_projection(fitted: Fitted, ax: Any, pair: tuple[int, int] | None, most: int = canvas.MOST_POINTS) -> Display:
    members = np.arange(len(fitted.y)) if pair is None else fitted.members(pair)
    shown, some = thinned(_codes(fitted)[members], most)
    shown, machine = members[shown], fitted.model if pair is None else fitted.machine(pair)
    rows, title = take(fitted.X, shown), f"A projection of {len(fitted.features):,} features"
    if fitted.task == "regression":
        points = np.column_stack([fitted.values(machine, rows), fitted.y[shown]]) * fitted.scale + fitted.mean
        ends = np.array([points.min(), points.max()])
        artists, keys = _band(fitted, ax, ends, ends, "no error")
        caption(ax, "A projection: truth against f(x)" + some, "prediction f(x)", plain(fitted.target))
        return _finish(fitted, ax, points, shown, keys, artists)
    has_shape = len(fitted.features) > 1 and (sp.issparse(rows) or np.asarray(rows[:1]).dtype != object)
    points = components(rows) if has_shape else np.column_stack([fitted.row_numbers[shown]] * 2)
    if len(machine.intercept) > 1 and has_shape:
        caption(ax, title + some, *COMPONENTS)
        wrong = points[fitted.answers(rows) != fitted.y[shown]]
        crosses = ax.scatter(*wrong.T, s=2 * canvas.dot_size(len(shown)), c=INK, marker="x", linewidths=0.7, zorder=5)
        drawn, keys = scatter(ax, points, fitted.y[shown], fitted.labels)
        if len(wrong):
            keys.append((key(marker="x", linewidth=0), "misclassified"))
        legend(ax, keys)
        return Display(ax, points_=drawn, errors_=crosses)
    if len(machine.intercept) > 1:
        return draw_projection(fitted, ax, fitted.pair())
    title, across = (title, COMPONENTS[0]) if has_shape else ("A projection", "row")
    caption(ax, title + some, "decision value f(x)", across)
    lines, keys = levels(ax, margins=bool(fitted.labels))
    points = np.column_stack([fitted.values(machine, rows), points[:, 0]])
    return _finish(fitted, ax, points, shown, keys, {"lines_": lines}, pair)


def levels(ax: Any, margins: bool) -> tuple[list[Any], list[Any]]:
    """The boundary and the margins, where the horizontal axis is f(x)."""
    lines = [ax.axvline(0, color=INK, linewidth=1.4, zorder=5)]
    if not margins:
        return lines, [(lines[0], "frontier, f = 0")]
    lines += [ax.axvline(level, color=INK, linewidth=0.9, linestyle="--", zorder=5) for level in (-1, 1)]
    return lines, [(lines[0], "boundary, f = 0"), (lines[1], "margins, f = \N{PLUS-MINUS SIGN}1")]


def _codes(fitted: Fitted) -> Index:
    """Each row's class. With no classes, all rows are alike."""
    return fitted.y if fitted.labels else np.zeros(len(fitted.y), np.intp)


def _finish(
    fitted: Fitted, ax: Any, points: Matrix, shown: Index, keys: list[Any], artists: dict[str, Any], pair: Any = None
) -> Display:
    """Add the rows, the rings and the legend."""
    machine = fitted.machine(pair) if pair else fitted.model
    codes, labels = _codes(fitted)[shown], fitted.labels
    if fitted.task == "outliers":
        codes, labels = 1 * (fitted.values(machine, take(fitted.X, shown)) <= 0), ["normal", "outlier"]
    drawn, names = scatter(ax, points, codes, labels or ["row"], canvas.palette(pair))
    artists["support_vectors_"] = None
    if fitted.is_training:
        alpha = np.zeros(len(fitted.y))
        alpha[machine.support] = np.abs(machine.dual_coef).max(axis=0, initial=0)
        used = alpha[shown] > 0
        artists["support_vectors_"], ring = rings(ax, points[used], alpha[shown][used], len(shown))
        keys = keys + ring
    legend(ax, names + keys)
    return Display(ax, points_=drawn, **artists)
