"""The table's columns: which matter and in which direction, and how each was cleaned."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dualsvm.explanation.fitted import Fitted, sample
from dualsvm.explanation.reason import cost_of, shown_value
from dualsvm.explanation.text import Block, Folded, Heading, Table, folded, number, plain, quoted
from dualsvm.model.numpy_gram import dense
from dualsvm.plot.canvas import caption, colour, literal, literal_legend
from dualsvm.rows import Index, Matrix, Rows
from dualsvm.tables import Run
from dualsvm.tables.messages import count, listing
from dualsvm.tables.model import swapped
from dualsvm.tables.spellings import vector_of

WORK = 1e10  # Multiply-adds, for the effects. It decides how many rows are averaged over,
FEWEST_ROWS = 20  # from this many
MOST_ROWS = 150  # to this.
MOST_LISTED = 200  # Columns, classes or notes in one list.
MOST_EFFECTS = 10  # Columns whose direction is worked out.
QUANTILES = np.linspace(0.05, 0.95, 10)  # Of a column of numbers, at which its effect is found.
MOST_CATEGORIES = 8  # Likewise, the commonest.
MOST_LINES = 4  # Classes in the figure of an effect.
OWN_SHARE = 0.1  # If the mean effect is less of the effects on single rows, these differ in direction.
ONE_WAY = 0.7  # An effect has one direction if its net change is this share of all its ups and downs.


class Effect(NamedTuple):
    """The mean outcome when every row is given one value of a column: its partial dependence (Friedman, 2001)."""

    names: list[str]  # Of the values.
    places: Matrix | None  # The values as numbers or dates, unless they are categories.
    outcomes: Matrix  # A row for each value, and a column for each class or just one.
    is_shared: bool  # Whether single rows follow it.


class Column(NamedTuple):
    name: str
    share: float
    direction: str = ""
    effect: Effect | None = None


def ranking(run: Run, fitted: Fitted) -> list[Column]:
    """The columns that matter most, in order. The first few have their direction."""
    sources = np.array([vector_of(source) for source in run.sources])
    columns = [Column(*item) for item in run.importances.items()]
    rows = _some_rows(fitted, MOST_EFFECTS * len(QUANTILES))
    for at, column in enumerate(columns[:MOST_EFFECTS]):
        is_own = sources == column.name
        cells = fitted.values.columns.get(column.name) if run.model.columns else None
        if not column.share or (cells is None and is_own.sum() > 1):  # A vector has no one direction.
            continue
        if cells is not None and cells.column.kind == "text":
            columns[at] = column._replace(direction=_telling_words(fitted, is_own))
        elif effect := _effect(fitted, rows, is_own, cells):
            columns[at] = column._replace(direction=_direction(fitted, effect), effect=effect)
    return columns


def _some_rows(fitted: Fitted, uses: int) -> Rows:
    """As many rows as `WORK` can answer this many times."""
    return fitted.given[
        sample(len(fitted.y), int(np.clip(WORK / cost_of(fitted.model) / uses, FEWEST_ROWS, MOST_ROWS)))
    ]


def _outcomes(fitted: Fitted, X: Rows) -> Matrix:
    """For each row: the prediction, a probability or the decision value; or with many classes, a column for each."""
    if fitted.labels and hasattr(fitted.outer, "predict_proba"):
        return fitted.outer.predict_proba(X)[:, 1 if len(fitted.labels) == 2 else 0 :]
    if len(fitted.labels) > 2:
        return 1.0 * np.equal.outer(fitted.answers(X), np.arange(len(fitted.labels)))
    return fitted.f(fitted.model, fitted.features_of(X))[:, None]


def _effect(fitted: Fitted, rows: Rows, is_own: Matrix, cells: Any) -> Effect | None:
    """`cells` is None for a feature of a LIBSVM file."""
    places = None
    if cells is None:
        scaling: Any = fitted.table and fitted.table.cleaning
        x = dense(fitted.given[:, is_own])[:, 0] * scaling.scale[is_own]
        donors = _spaced(x)
        places = x[donors]
    elif cells.column.kind == "category":
        _, firsts, sizes = np.unique(cells.x, return_index=True, return_counts=True)
        donors = firsts[np.argsort(-sizes, kind="stable")[:MOST_CATEGORIES]]
    else:
        donors = _spaced(cells.x)
        places = cells.x[donors]
    if len(donors) < 2:
        return None
    values = [float(x[row]) if cells is None else shown_value(cells, row) for row in donors]
    if cells is not None and cells.column.kind == "date":
        places = np.array(values, "datetime64[D]")
    changed = (swapped(rows, fitted.given[np.full(rows.shape[0], row)], is_own) for row in donors)
    by_row = np.array([_outcomes(fitted, X) for X in changed])
    outcomes = by_row.mean(axis=1)
    is_shared = outcomes.shape[1] > 1 or outcomes.var() >= OWN_SHARE * by_row.var(axis=0).mean()
    return Effect([number(x) if isinstance(x, float) else plain(x, 18) for x in values], places, outcomes, is_shared)


def _spaced(x: Matrix) -> Index:
    """A row at each of `QUANTILES`, with no value twice. If nearly all rows have one value, the extremes too."""
    order = np.argsort(x, kind="stable")[: np.count_nonzero(~np.isnan(x))]
    rows = order[(QUANTILES * (len(order) - 1)).round().astype(int)]
    rows = rows if np.ptp(x[rows]) else np.append(rows, order[[0, -1]])
    return rows[np.unique(x[rows], return_index=True)[1]]


def _ends(fitted: Fitted) -> tuple[str, str]:
    """What a low outcome means, and a high one."""
    if fitted.task == "regression":
        return f"lower {quoted(fitted.targets[0])}", f"higher {quoted(fitted.targets[0])}"
    return (_likelier(fitted, 0), _likelier(fitted, 1)) if fitted.labels else ("more unusual", "more usual")


def _likelier(fitted: Fitted, code: Any) -> str:
    return f"likelier {quoted(fitted.labels[code])}"


def _direction(fitted: Fitted, effect: Effect) -> str:
    names, places, outcomes, is_shared = effect
    if not is_shared:
        return "depends on the other columns"
    if not np.ptp(outcomes, axis=0).any():
        return "little on its own"
    near = "" if places is None else "near "
    if outcomes.shape[1] > 1:
        gains = outcomes - outcomes.mean(axis=0)
        where = {"high": -1, "low": 0}
        if places is None or gains[0].argmax() == gains[-1].argmax():
            where = {near + names[at]: at for at in np.argsort(-gains.max(axis=1), kind="stable")[:2]}
        return "; ".join(f"{name} → {_likelier(fitted, gains[at].argmax())}" for name, at in where.items())
    low, high = _ends(fitted)
    steps = np.diff(outcomes[:, 0])
    if places is not None and abs(steps.sum()) >= ONE_WAY * np.abs(steps).sum():
        return f"{'late dates' if places.dtype.kind == 'M' else 'high values'} → {high if steps.sum() > 0 else low}"
    return f"{near}{names[outcomes.argmax()]} → {high}; {near}{names[outcomes.argmin()]} → {low}"


def _telling_words(fitted: Fitted, is_own: Matrix) -> str:
    """The words that go most with each outcome."""
    rows = fitted.given[sample(len(fitted.y), 10 * MOST_ROWS)]
    outcomes = _outcomes(fitted, rows)
    covariances = rows[:, is_own].T @ (outcomes - outcomes.mean(axis=0))
    words = np.array([name.rpartition(" has ")[2] for name in np.array(fitted.features)[is_own]])
    if outcomes.shape[1] == 1:
        sides = dict(zip(_ends(fitted), (-covariances[:, 0], covariances[:, 0])))
    else:
        sides = {_likelier(fitted, code): pull for code, pull in enumerate(covariances.T[:MOST_LINES])}
    return "; ".join(f"{listing(words[np.argsort(-pull)[:3]])} → {side}" for side, pull in sides.items())


def outcome_name(fitted: Fitted) -> str:
    """What the figures of the effects have up the side."""
    if fitted.task == "regression":
        return f"mean predicted {plain(fitted.targets[0])}"
    if hasattr(fitted.outer, "predict_proba"):
        return "mean probability" + f" of {quoted(fitted.labels[1])}" * (len(fitted.labels) == 2)
    if len(fitted.labels) > 2:
        return "share of the rows given each class"
    return f"mean decision value, where positive means {quoted(fitted.labels[1]) if fitted.labels else 'normal'}"


def draw_effect(fitted: Fitted, column: Column, limits: tuple[float, float], ax: Any) -> None:
    """All the effects share `limits`, so that their sizes can be compared."""
    assert column.effect is not None
    names, places, outcomes, _ = column.effect
    xs = np.arange(len(names)) if places is None else places
    keys = []
    for code in np.sort(np.argsort(-np.ptp(outcomes, axis=0), kind="stable")[:MOST_LINES]):
        style = {"linewidth": 0, "markersize": 8} if places is None else {"linewidth": 2, "markersize": 4}
        (line,) = ax.plot(xs, outcomes[:, code], color=colour(code), marker="o", **style)
        keys += [(line, plain(fitted.labels[code], 14))] if outcomes.shape[1] > 1 else []
    if places is None:
        ax.set_xticks(xs, names, rotation=35, ha="right", rotation_mode="anchor", fontsize="small", **literal(*names))
        ax.set_xlim(-0.5, len(xs) - 0.5)
    elif places.dtype.kind == "M":
        ax.set_xticks(places[[0, -1]], [names[0], names[-1]])
    ax.set_ylim(limits)
    ax.grid(axis="y", color="#e6e8ee")
    caption(ax, plain(column.name, 30))
    ax.locator_params("y", nbins=4)
    if places is not None and places.dtype.kind != "M":
        ax.locator_params("x", nbins=4)
    if keys:
        literal_legend(ax.figure, *zip(*keys), loc="outside lower center", ncols=2, frameon=False, fontsize="small")


def target(fitted: Fitted) -> Iterator[Block]:
    """How the target is spread."""
    if fitted.task == "regression":
        ranges = np.quantile(fitted.y, [0, 0.25, 0.5, 0.75, 1])
        names = ["smallest", "first quartile", "median", "third quartile", "largest"]
        yield Table("<>", ["", plain(fitted.targets[0])], list(zip(names, ranges)))
    elif fitted.labels:
        sizes = np.bincount(fitted.y[fitted.y >= 0], minlength=len(fitted.labels))
        shown = np.argsort(-sizes, kind="stable")[:MOST_LISTED]
        rows = [[plain(fitted.labels[code], 60), sizes[code], f"{sizes[code] / sizes.sum():.1%}"] for code in shown]
        yield from folded(Table("<>>", ["class", "rows", "share"], rows), "class", "classes")


def cleaning(run: Run) -> Iterator[Block]:
    """What was done to the table, and what became of each column."""
    if run.notes:
        notes = sorted(run.notes, key=lambda note: note.action == "filled")[:MOST_LISTED]
        rows = [[note.action, plain(note.column or "", 60), note.reason] for note in notes]
        yield Heading("What was skipped, left out or filled")
        yield from folded(Table("<<<", ["what", "column", "why or how"], rows), "note")
    if steps := getattr(run.model.cleaning, "steps", ()):
        rows = [[plain(step.column.name, 60), step.column.kind, step.formula] for step in steps[:MOST_LISTED]]
        title = f"How {count(len(steps), 'column')} became {count(run.model.cleaning.width, 'feature')}"
        yield Folded(title, [Table("<<<", ["column", "kind", "becomes"], rows)])
