"""Figures that need no plane: decision values, the KKT conditions, and the columns behind one prediction."""

from typing import Any

import numpy as np

from dualsvm.explanation.fitted import Fitted, fitted_of, sample
from dualsvm.explanation.text import plain
from dualsvm.explanation.wording import NO_MULTIPLIERS
from dualsvm.plot.canvas import (
    ALPHA,
    INK,
    ROLE_COLOURS,
    Display,
    axes,
    caption,
    colour,
    key,
    legend,
    literal,
    palette,
    scatter,
    thinned,
)
from dualsvm.plot.regions import levels
from dualsvm.rows import take

MEASURES = {"margin": "margin y f(x)", "error": "error y \N{MINUS SIGN} f(x)", "f": "f(x)"}
MOST_VALUES = 5000


def decision_values(
    model: Any, X: Any = None, y: Any = None, *, pair: Any = None, target: Any = None, ax: Any = None
) -> Display:
    """A histogram of f(x) for each class, or of a regression's errors. `pair` is the hardest one by default.

    >>> from matplotlib.figure import Figure
    >>> from dualsvm import SVC
    >>> X, y = np.eye(4), [0, 0, 1, 1]
    >>> len(decision_values(SVC().fit(X, y), X, y, ax=Figure().subplots()).bars_)
    2
    """
    fitted = fitted_of(model, X, y)
    return draw_values(fitted, axes(ax), fitted.number(pair, target))


def draw_values(fitted: Fitted, ax: Any, machine: int, most: int = MOST_VALUES) -> Display:
    members = fitted.members(machine)
    pair = sorted(fitted.sides(machine))
    if not len(members):
        raise ValueError("None of the rows belongs to either class of the pair.")
    shown = members[sample(len(members), most)]
    f = fitted.f(fitted.machine(machine), take(fitted.X, shown))
    y = fitted.y[shown]
    some = f" ({len(shown):,} of {len(members):,} rows)" if len(shown) < len(members) else ""
    groups = {code: f[y == code] for code in pair} if fitted.labels else {0: f}
    if fitted.task == "regression":
        groups[0] = f = y[:, machine] - f
        caption(ax, "Errors" + some, f"{plain(fitted.targets[machine])} \N{MINUS SIGN} f(x)", "rows")
        edge = fitted.epsilon
        lines = [ax.axvline(level, color=INK, linewidth=0.9, linestyle="--") for level in {-edge, edge}]
        keys = [(lines[0], "edges of the tube" if edge else "no error")]
    else:
        caption(ax, "Decision values" + some, "decision value f(x)", "rows")
        lines, keys = levels(fitted, ax)
    varies = np.ptp(f) > 1e-4 * np.abs(f).max()
    edges = np.histogram_bin_edges(f.astype(np.float32), int(np.clip(2 * len(f) ** 0.5, 10, 50)) if varies else 1)
    shades = palette(fitted.sides(machine))
    bars = [
        ax.stairs(
            np.histogram(np.clip(values, edges[0], edges[-1]), edges)[0],
            edges,
            fill=True,
            facecolor=(colour(code, shades), 0.5),
            edgecolor=colour(code, shades),
            linewidth=0.8,
            hatch="///" * at,  # So that the classes can be told apart without colour.
        )
        for at, (code, values) in enumerate(groups.items())
    ]
    ax.yaxis.get_major_locator().set_params(integer=True)
    legend(ax, [(bar, plain(fitted.labels[code], 28)) for bar, code in zip(bars, groups) if fitted.labels] + keys)
    return Display(ax, bars_=bars, lines_=lines)


def kkt(explanation: Any, *, ax: Any = None) -> Display:
    """Each row's multiplier against its margin. At the optimum every row lies on one line: the KKT conditions.

    `explanation` comes from `dualsvm.explain`. With many classes, the hardest pair is drawn.

    >>> from matplotlib.figure import Figure
    >>> from dualsvm import SVC, explain
    >>> X, y = np.eye(4), [0, 0, 1, 1]
    >>> kkt(explain(SVC().fit(X, y), X, y), ax=Figure().subplots()).ax_.get_xlabel()
    'margin y f(x)'
    """
    if not explanation.fitted.has_multipliers:
        raise ValueError(f"There are no multipliers to draw. {NO_MULTIPLIERS[explanation.fitted.kind]}")
    machine = max(explanation.machines, key=lambda machine: machine.n_support)
    ax = axes(ax)
    kept = np.flatnonzero(machine.bound > 0)
    roles = np.argmax(machine.role[kept, None] == np.array(machine.roles), axis=1)
    shown, some = thinned(roles)
    rows = kept[shown]
    hard = np.isinf(machine.C)
    x = getattr(machine, machine.measure)[rows]
    signed = machine.a if machine.measure == "error" else machine.alpha
    height = signed[rows] if hard else signed[rows] / machine.bound[rows]
    corners = machine.kkt_line(x.min(), x.max(), np.abs(height).max() * 1.1 if hard else 1.0)
    line = ax.plot(*corners, color=INK, linewidth=1, zorder=2)
    drawn, keys = scatter(ax, np.column_stack([x, height]), roles[shown], machine.roles, ROLE_COLOURS)
    symbol = "a" if machine.measure == "error" else ALPHA
    multiplier = f"multiplier {symbol}" if hard else f"multiplier {symbol} / C"
    caption(ax, "The KKT conditions" + some, MEASURES[machine.measure], multiplier)
    legend(ax, [*keys, (key(linewidth=1), "where KKT holds")])
    return Display(ax, points_=drawn, lines_=line)


def influence(reason: Any, *, most: int = 10, ax: Any = None) -> Display:
    """The columns that moved one prediction most. `reason` comes from `dualsvm.explain(...).why(row)`.

    >>> from matplotlib.figure import Figure
    >>> from dualsvm import SVC, explain
    >>> X, y = np.eye(4), [0, 0, 1, 1]
    >>> len(influence(explain(SVC().fit(X, y), X, y).why(X[0]), ax=Figure().subplots()).bars_)
    4
    """
    top = reason.columns.head(most).reverse()
    names = [plain(name, 26) for name in top["column"]]
    effects = top["influence"].to_numpy()
    ax = axes(ax)
    codes = reason.fitted.sides(reason.number)
    shades = [colour(code, palette(codes)) for code in codes]
    shades = shades[::-1] if reason.fitted.task == "outliers" else shades  # As the outliers are coloured elsewhere.
    bars = ax.barh(range(len(names)), effects, color=np.where(effects > 0, shades[1], shades[0]))
    ax.set_yticks(range(len(names)), names, **literal(*names))
    ax.axvline(0, color=INK, linewidth=0.9)
    caption(ax, "What moved this prediction", "change in f(x)" if reason.sides else "change in the result")
    ax.locator_params("x", nbins=4)  # The names leave this axis little room.
    if reason.fitted.task != "regression":
        sides = zip(shades, reason.sides or ["outlier", "normal"])
        legend(ax, [(key(color=shade, linewidth=7), f"towards {plain(label, 22)}") for shade, label in sides], room=50)
    return Display(ax, bars_=bars)
