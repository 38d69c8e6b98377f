"""The data, and the model among the data: its boundary, regions, tube or frontier."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.ndimage import uniform_filter
from sklearn.utils import check_array
from sklearn.utils.extmath import randomized_svd

from dualsvm.estimators.validation import check_labels, check_targets
from dualsvm.explanation.fitted import Fitted, fitted_of
from dualsvm.explanation.text import number, plain
from dualsvm.model.numpy_gram import dense
from dualsvm.plot import canvas
from dualsvm.plot.canvas import INK, Display, axes, caption, colour, key, legend, rings, scatter, thinned
from dualsvm.rows import Index, Matrix, Rows, Vector, narrow, take
from dualsvm.tables.columns import Cells, Values

COMPONENTS = "first principal component", "second principal component"
MOST_SPARSE_COLUMNS = 1000  # In a projection. Centring would fill a sparse matrix, so only its fullest columns count.


class Plane(NamedTuple):
    """One or two columns in the user's units, and the way from there to rows that the model takes."""

    points: Matrix
    names: list[str]
    rows_of: Callable[[Matrix], Any]


def data(X: Any, y: Any = None, *, ax: Any = None) -> Display:
    """The rows, by class or by the size of `y`. More than two columns are projected, and labelled so.

    >>> from matplotlib.figure import Figure
    >>> data(np.eye(3), ["a", "b", "b"], ax=Figure().subplots()).ax_.get_title()
    'A projection of 3 features'
    """
    rows = check_array(X, accept_sparse="csr")
    names = _column_names(X if hasattr(X, "columns") else rows)
    target = getattr(y, "name", None) or "target"
    if y is None:
        return draw_data(axes(ax), rows, names, None, [], target)
    if np.asarray(y).dtype.kind in "fiu" and (len(found := np.unique(y)) > canvas.MOST_NAMES or (found % 1).any()):
        return draw_data(axes(ax), rows, names, check_targets(y, rows.shape[0]), [], target)
    labels, codes = check_labels(y, rows.shape[0])
    return draw_data(axes(ax), rows, names, codes, labels.tolist(), target)


def draw_data(ax: Any, X: Rows, names: list[str], y: Matrix | None, labels: list[Any], target: str) -> Display:
    """`y` holds positions among `labels` or, if there are none, a quantity."""
    n, d = X.shape
    target = plain(target)
    codes = y if y is not None and labels else np.zeros(n, np.intp)
    quantity = None if labels else y
    shown, some = thinned(codes)
    if d > 2:
        points = _components(X[shown])
        caption(ax, f"A projection of {d:,} features{some}", *COMPONENTS)
    elif d == 2:
        points = dense(X[shown])
        caption(ax, "The data" + some, *names)
    else:
        points = np.column_stack([dense(X[shown]), shown if quantity is None else quantity[shown]])
        caption(ax, "The data" + some, names[0], "row" if quantity is None else target)
    if quantity is not None and d > 1:
        dots = ax.scatter(*points.T, s=canvas.dot_size(len(shown)), c=quantity[shown], cmap="cividis", linewidths=0)
        bar = ax.figure.colorbar(dots, ax=ax)
        bar.set_label(target, **canvas.literal(target))
        canvas.shorten_ticks(bar.ax.yaxis)
        return Display(ax, points_=[dots])
    drawn, keys = scatter(ax, points, codes[shown], labels or ["row"])
    legend(ax, keys if labels else [])
    return Display(ax, points_=drawn)


def boundary(
    model: Any, X: Any = None, y: Any = None, *, target: Any = None, ax: Any = None, resolution: int = 200
) -> Display:
    """The model over its rows: a boundary with margins, regions for many classes, a tube, or a frontier.

    Support vectors are ringed if these are the training rows. A model with more columns than a page can show gets
    its `projection`. `target` chooses among several, by name or position.

    >>> from matplotlib.figure import Figure
    >>> from dualsvm import SVC
    >>> X, y = [[0, 0], [1, 1], [3, 3], [4, 4]], [0, 0, 1, 1]
    >>> boundary(SVC(kernel="linear").fit(X, y), X, y, ax=Figure().subplots()).support_vectors_.get_offsets().tolist()
    [[1.0, 1.0], [3.0, 3.0]]
    """
    fitted = fitted_of(model, X, y)
    return draw_boundary(fitted, axes(ax), _chosen(fitted, None, target), resolution)


def projection(
    model: Any, X: Any = None, y: Any = None, *, pair: Any = None, target: Any = None, ax: Any = None
) -> Display:
    """Any number of columns, flattened so that nothing drawn is untrue.

    For one machine the horizontal axis is f(x) itself, so the boundary and the margins are exact. Many classes are
    drawn on their principal components, with no boundary, unless `pair` names two.

    >>> from matplotlib.figure import Figure
    >>> from dualsvm import SVC
    >>> X, y = np.eye(4), [0, 0, 1, 1]
    >>> projection(SVC().fit(X, y), X, y, ax=Figure().subplots()).ax_.get_xlabel()
    'decision value f(x)'
    """
    fitted = fitted_of(model, X, y)
    return draw_projection(fitted, axes(ax), _chosen(fitted, pair, target))


def _chosen(fitted: Fitted, pair: Any, target: Any) -> int | None:
    """The number of the machine to draw, or None for all of many classes."""
    return None if pair is None and target is None and len(fitted.labels) > 2 else fitted.number(pair, target)


def draw_boundary(fitted: Fitted, ax: Any, machine: int | None, resolution: int) -> Display:
    flat = plane(fitted)
    if flat is None or not fits_the_page(fitted, flat):
        return draw_projection(fitted, ax, machine)
    shown, some = thinned(_codes(fitted))
    points = flat.points[shown]
    if fitted.task == "regression":
        xs = _spread(flat.points, 2 * resolution)
        f = fitted.f(fitted.machine(machine or 0), fitted.features_of(flat.rows_of(xs[:, None])))
        artists, keys = _tube(fitted, ax, xs, f, "f(x)")
        title = "The fit and its tube" if fitted.epsilon else "The fit"
        caption(ax, title + some, flat.names[0], plain(fitted.targets[machine or 0]))
        points = np.column_stack([points, fitted.y[shown, machine]])
        return _finish(fitted, ax, machine, points, shown, keys, artists)
    xs, ys, nodes = grid(flat.points, resolution)
    if machine is None:
        title = "The region of each class"
        artists = _regions(ax, xs, ys, fitted.answers(flat.rows_of(nodes)).reshape(resolution, resolution))
        keys = []
    else:
        title = "The boundary and its margins" if fitted.labels else "The frontier"
        f = fitted.f(fitted.model, fitted.features_of(flat.rows_of(nodes)))
        artists, keys = contours(ax, xs, ys, f, margins=bool(fitted.labels))
    caption(ax, title + some, *flat.names)
    return _finish(fitted, ax, machine, points, shown, keys, artists)


def contours(ax: Any, xs: Vector, ys: Vector, f: Vector, margins: bool) -> tuple[dict[str, Any], list[Any]]:
    """Shade the two sides of f = 0, and draw it and the margins."""
    f = f.reshape(len(ys), len(xs))
    far = np.abs(f).max() + 2
    levels = [-1, 0, 1] if margins else [0]
    shades = [(INK, 0.0), (colour(0), 0.15)]
    if margins:
        shades = [(colour(0), 0.2), (colour(0), 0.07), (colour(1), 0.08), (colour(1), 0.24)]
    surface = ax.contourf(xs, ys, f, [-far, *levels, far], colors=shades, antialiased=True)
    styles = ["--" if level else "-" for level in levels]
    lines = ax.contour(xs, ys, f, levels, colors=INK, linestyles=styles, linewidths=[1.4 - abs(v) / 2 for v in levels])
    lines.set_zorder(5)
    return {"surface_": surface, "lines_": lines}, _line_keys("boundary" if margins else "frontier", margins)


def _line_keys(name: str, margins: bool) -> list[Any]:
    dashed = [(key(linestyle="--"), "margins, f = \N{PLUS-MINUS SIGN}1")] if margins else []
    return [(key(), f"{name}, f = 0"), *dashed]


def _regions(ax: Any, xs: Vector, ys: Vector, answers: Matrix) -> dict[str, Any]:
    artists: dict[str, Any] = {"surface_": [], "lines_": []}
    for code in np.unique(answers):
        inside = uniform_filter(1.0 * (answers == code), 3)  # Or the edge would follow the grid's steps.
        artists["surface_"].append(
            ax.contourf(xs, ys, inside, [0.5, 2], colors=[(colour(code), 0.16)], antialiased=True)
        )
        artists["lines_"].append(ax.contour(xs, ys, inside, [0.5], colors=INK, linewidths=0.6))
    return artists


def _tube(fitted: Fitted, ax: Any, xs: Vector, f: Vector, name: str) -> tuple[dict[str, Any], list[Any]]:
    artists = {"lines_": ax.plot(xs, f, color=INK, linewidth=1.4, zorder=5)}
    keys = [(key(), name)]
    if epsilon := fitted.epsilon:
        artists["surface_"] = ax.fill_between(xs, f - epsilon, f + epsilon, color=colour(1), alpha=0.35, linewidth=0)
        keys.append((artists["surface_"], f"tube, \N{PLUS-MINUS SIGN}{number(epsilon)}"))
    return artists, keys


def draw_projection(fitted: Fitted, ax: Any, machine: int | None, most: int = canvas.MOST_POINTS) -> Display:
    members = np.arange(len(fitted.y)) if machine is None else fitted.members(machine)
    shown, some = thinned(_codes(fitted)[members], most)
    shown = members[shown]
    rows = take(fitted.X, shown)
    title = f"A projection of {len(fitted.features):,} features"
    has_shape = len(fitted.kept) > 1 and (sp.issparse(rows) or np.asarray(rows[:1]).dtype != object)
    if machine is None and not has_shape:
        return draw_projection(fitted, ax, fitted.number())
    if machine is None:
        points = _components(rows)
        caption(ax, title + some, *COMPONENTS)
        wrong = points[fitted.answers(take(fitted.given, shown)) != fitted.y[shown]]
        crosses = ax.scatter(*wrong.T, s=2 * canvas.dot_size(len(shown)), c=INK, marker="x", linewidths=0.7, zorder=5)
        drawn, keys = scatter(ax, points, fitted.y[shown], fitted.labels)
        if len(wrong):
            keys.append((key(marker="x", linewidth=0), "misclassified"))
        legend(ax, keys)
        return Display(ax, points_=drawn, errors_=crosses)
    f = fitted.f(fitted.machine(machine), rows)
    if fitted.task == "regression":
        points = np.column_stack([f, fitted.y[shown, machine]])
        ends = np.array([points.min(), points.max()])
        artists, keys = _tube(fitted, ax, ends, ends, "no error")
        caption(ax, "A projection: truth against f(x)" + some, "prediction f(x)", plain(fitted.targets[machine]))
        return _finish(fitted, ax, machine, points, shown, keys, artists)
    points = np.column_stack([f, _components(rows)[:, 0] if has_shape else fitted.row_numbers[shown]])
    caption(
        ax,
        (title if has_shape else "A projection") + some,
        "decision value f(x)",
        COMPONENTS[0] if has_shape else "row",
    )
    lines, keys = levels(fitted, ax)
    return _finish(fitted, ax, machine, points, shown, keys, {"lines_": lines})


def levels(fitted: Fitted, ax: Any) -> tuple[list[Any], list[Any]]:
    """The boundary and the margins, where the horizontal axis is f(x)."""
    lines = [ax.axvline(0, color=INK, linewidth=1.4, zorder=5)]
    if fitted.has_margins:
        lines += [ax.axvline(level, color=INK, linewidth=0.9, linestyle="--", zorder=5) for level in (-1, 1)]
    return lines, _line_keys("boundary" if fitted.labels else "frontier", fitted.has_margins)


def _codes(fitted: Fitted) -> Index:
    """Each row's class. With no classes, all rows are alike."""
    return fitted.y if fitted.labels else np.zeros(len(fitted.y), np.intp)


def _finish(
    fitted: Fitted, ax: Any, machine: int | None, points: Matrix, shown: Index, keys: list[Any], artists: dict[str, Any]
) -> Display:
    """Add the rows, the rings and the legend."""
    model = fitted.model if machine is None else fitted.machine(machine)
    if fitted.task == "outliers":
        drawn, names = scatter(ax, points, 1 * (fitted.f(model, take(fitted.X, shown)) <= 0), ["normal", "outlier"])
    else:
        shades = canvas.palette(None if machine is None else fitted.sides(machine))
        drawn, names = scatter(ax, points, _codes(fitted)[shown], fitted.labels or ["row"], shades)
    artists["support_vectors_"] = None
    if fitted.is_training and fitted.kind != "linear":
        sizes = np.zeros(len(fitted.y))
        sizes[model.support] = np.abs(model.dual_coef).max(axis=0, initial=0)
        used = sizes[shown] > 0
        artists["support_vectors_"], ring = rings(ax, points[used], sizes[shown][used], len(shown))
        keys = keys + (ring if fitted.has_multipliers else [(ring[0][0], "kept vector")])
    legend(ax, names + keys)
    return Display(ax, points_=drawn, **artists)


def plane(fitted: Fitted) -> Plane | None:
    """None unless the model reads just one or two columns of numbers."""
    if table := fitted.table:
        columns = table.columns or []
        if not 1 <= len(columns) <= 2 or any(column.kind != "number" for column in columns):
            return None

        def cleaned(nodes: Matrix) -> Rows:
            return table.cleaning.transform(Values({c.name: Cells(c, x.copy()) for c, x in zip(columns, nodes.T)}))

        points = np.column_stack([fitted.values.columns[column.name].x for column in columns])
        filled = np.where(np.isnan(points), np.nanmedian(points, axis=0), points)
        return Plane(filled, [plain(column.name) for column in columns], cleaned)
    given: Any = fitted.given if hasattr(fitted.given, "shape") or not fitted.features else np.asarray(fitted.given)
    if not fitted.features or len(getattr(given, "shape", ())) != 2 or given.shape[1] > 2:
        return None
    points = given.toarray() if sp.issparse(given) else np.asarray(given)
    if points.dtype.kind not in "biuf" or not np.isfinite(points).all():
        return None

    def like_given(nodes: Matrix) -> Any:
        return type(given)(dict(zip(given.columns, nodes.T))) if hasattr(given, "columns") else nodes

    return Plane(points.astype(float), _column_names(given), like_given)


def fits_the_page(fitted: Fitted, flat: Plane) -> bool:
    """A regression needs one of the two axes for its target."""
    return len(flat.names) == (1 if fitted.task == "regression" else 2)


def grid(points: Matrix, count: int) -> tuple[Vector, Vector, Matrix]:
    """The two axes of a grid around the points, and its nodes as rows."""
    xs, ys = (_spread(column, count) for column in points.T)
    return xs, ys, np.column_stack([np.tile(xs, count), ys.repeat(count)])


def _spread(values: Vector, count: int) -> Vector:
    """Evenly spaced numbers that cover the values, with some room at each end."""
    room = 0.1 * np.ptp(values) or 1.0
    return np.linspace(values.min() - room, values.max() + room, count)


def _column_names(X: Any) -> list[str]:
    return [plain(name) for name in getattr(X, "columns", [f"x{j}" for j in range(min(2, X.shape[1]))])]


def _components(X: Rows) -> Matrix:
    """The rows along their first two principal components."""
    if sp.issparse(X):
        X = narrow(sp.csr_array(X))[0]
        X = X[:, np.argsort(-np.bincount(X.indices, X.data**2, X.shape[1]))[:MOST_SPARSE_COLUMNS]]
    X = dense(X)
    centred = np.pad(X - X.mean(axis=0), ((0, 2), (0, 2)))  # Room for two, however few rows or columns.
    U, lengths, _ = randomized_svd(centred, 2, n_iter=4, random_state=0)
    return (U * lengths)[:-2]
