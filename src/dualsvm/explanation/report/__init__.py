"""One self-contained page on a run of `tables.train`: how good the model is, what matters, and how it was found."""

import base64
import io
import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dualsvm import __version__, plot
from dualsvm.explanation import wording
from dualsvm.explanation.fitted import Fitted, fitted_of
from dualsvm.explanation.machines import Dual
from dualsvm.explanation.reason import cost_of
from dualsvm.explanation.report import columns, scores
from dualsvm.explanation.summary import Explanation
from dualsvm.explanation.text import Block, Table, Verdict, amount, as_html, plain, quoted
from dualsvm.plot.canvas import MOST_POINTS, require
from dualsvm.plot.regions import draw_boundary, draw_data, draw_projection, fits_the_page, plane
from dualsvm.plot.values import draw_values
from dualsvm.runtime.files import atomic
from dualsvm.tables import Part, Run

# A report must not cost another fit. Past these it checks a sample, and says so.
WORK = 2.5e10  # Multiply-adds.
MOST_MACHINES = 400
SIZE = (5.0, 3.9)  # Of a figure, in inches.
EFFECT_SIZE = (3.5, 2.7)
EFFECTS = 6  # Columns that get a figure.


class Picture(NamedTuple):
    source: str  # A data URL.
    title: str


def check_installed() -> None:
    """Raise ImportError, with what to install, if no report can be drawn. Call it before the work, not after."""
    require("matplotlib", "jinja2")


def write_report(run: Run, path: str | os.PathLike[str]) -> None:
    """Write the page for a run: the scores, the columns that matter, the data, and the way to the multipliers.

    >>> import tempfile
    >>> from dualsvm.tables import example, train
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_report(train(*example("iris"), C=1.0), f"{folder}/iris.html")
    ...     os.path.getsize(f"{folder}/iris.html") < 1e6
    True
    """
    page = render(run).encode(errors="backslashreplace")  # A file's name need not be valid Unicode.
    with atomic(path) as file:
        file.write(page)


def render(run: Run) -> str:
    """The page's HTML."""
    check_installed()
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from markupsafe import Markup

    pages = Environment(loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined)
    pages.filters["blocks"] = lambda blocks: Markup(as_html(blocks))  # as_html escapes all its text.
    pages.filters["plain"] = plain
    pages.filters["quoted"] = quoted
    fitted = fitted_of(run)
    whole = _within_budget(fitted)
    machine = whole.machines[whole.numbers.index(fitted.number())]
    hardest = whole.only([machine.number])
    reason = whole.why(Part(run.test.rows[:1], run.test.values[[0]], run.test.X[:1], None))
    ranking = columns.ranking(run, fitted)
    drawers = scores.figures(run) | _figures(run, hardest) | {"influence": lambda ax: plot.influence(reason, ax=ax)}
    return pages.get_template("report.html").render(
        run=run,
        version=__version__,
        source=plain(os.path.basename(run.source), 80),
        fitted=fitted,
        model=wording.title(fitted),
        kernel=wording.kernel_formula(fitted.model.kernel),
        pair=[fitted.labels[code] for code in sorted(fitted.sides(machine.number))] if fitted.count > 1 else None,
        scores=scores.table(run),
        confusion=scores.confusion(run),
        thresholds=scores.thresholds(run) if scores.has_threshold(run) else None,
        ranking=ranking,
        outcome=columns.outcome_name(fitted),
        effects=_effects(fitted, ranking),
        pictures={name: _picture(draw, SIZE) for name, draw in drawers.items()},
        parts={
            "verdict": [Verdict(run.evaluation.verdict, run.evaluation.beats_baseline)],
            "classes": scores.classes(run),
            "reason": [_truth(run), reason.verdict()],
            "by_column": reason.by_column(),
            "by_support_vector": list(reason.by_support_vector())[1:],
            "target": columns.target(fitted),
            "cleaning": columns.cleaning(run),
            "nature": wording.nature(fitted),
            "search": _best_of_each_kernel(run),
            "machines": wording.machines(whole.machines, fitted.count),
            "rows": wording.training_rows(machine),
            "function": wording.decision_function(machine),
            "optimal": [_optimality(whole)],
            "conditions": wording.optimality(machine) if isinstance(machine, Dual) else [],
        },
    )


def _within_budget(fitted: Fitted) -> Explanation:
    """The hardest machines, on as many of their rows as `WORK` pays for."""
    counts = fitted.support_counts
    hardest = np.sort(np.argsort(-counts, kind="stable")[:MOST_MACHINES]).tolist()
    kernel_values = sum(int(counts[number]) * len(fitted.members(number)) for number in hardest)
    work = cost_of(fitted.model) / max(1, len(fitted.support)) * kernel_values
    return Explanation(fitted, share=min(1.0, WORK / max(work, 1))).only(hardest)


def _optimality(whole: Explanation) -> Verdict:
    is_complete = len(whole.numbers) == whole.fitted.count and all(machine.complete for machine in whole.machines)
    if is_complete or not whole.optimal or not whole.fitted.has_multipliers:
        return whole.verdict()
    text, converged = wording.own_verdict(whole.fitted)
    return Verdict(f"{text} This page checks a sample of them again.", converged)


def _truth(run: Run) -> str:
    target = run.model.target
    opening = f"Take row {run.test.rows[0]}."
    if target is None or run.test.y is None:
        return opening
    y = run.test.y[0]
    if target.labels and not 0 <= y < len(target.labels):
        return opening
    value = quoted(target.labels[y]) if target.labels else amount(y * target.scale + target.mean)
    seen = ", which the final model has seen" if run.test.rows[0] in run.fitted.rows and run.split.folds else ""
    return f"{opening} Its true {quoted(target.column.name)} is {value}{seen}."


def _best_of_each_kernel(run: Run) -> Iterator[Block]:
    """The automatic search, in short."""
    search = run.model.estimator
    if not hasattr(search, "feature_map_"):
        return
    tried: dict[str, list[float]] = {}
    for point, score in zip(search.cv_results_["params"], search.cv_results_["mean_test_score"]):
        tried.setdefault(point["kernel"], []).append(score)
    chosen = search.best_params_["kernel"]
    rows = [[name + " (chosen)" * (name == chosen), len(found), np.fmax.reduce(found)] for name, found in tried.items()]
    yield "The search tried these kernels. It chose among its own scores, so they flatter a little."
    yield Table("<>>", ["kernel", "settings", "best score"], rows)


def _figures(run: Run, hardest: Explanation) -> dict[str, Callable[[Any], Any]]:
    """Those of the data, and of one machine."""
    fitted = hardest.fitted
    number = hardest.machine.number
    affordable = WORK / 8 / cost_of(fitted.model)  # Rows that a figure may predict.
    most = int(np.clip(affordable, MOST_POINTS / 5, MOST_POINTS))
    flat = plane(fitted)
    X, names = (flat.points, flat.names) if flat else (fitted.given, list(map(plain, fitted.features[:2])))
    y = {"classification": fitted.y, "regression": fitted.y.ravel(), "outliers": None}[fitted.task]
    drawers: dict[str, Callable[[Any], Any]] = {
        "data": lambda ax: draw_data(ax, X, names, y, fitted.labels, fitted.targets[0]),
        "model": lambda ax: draw_projection(fitted, ax, number, most),
        "values": lambda ax: draw_values(fitted, ax, number, 3 * most),
    }
    if flat and fits_the_page(fitted, flat):
        resolution = int(np.clip(affordable**0.5, 50, 150))
        drawers["model"] = lambda ax: draw_boundary(fitted, ax, None if fitted.count > 1 else 0, resolution)
    if fitted.has_multipliers:
        drawers["kkt"] = lambda ax: plot.kkt(hardest, ax=ax)
    if hasattr(run.model.estimator, "cv_results_") and not fitted.feature_map:
        drawers["search"] = lambda ax: plot.search(run, ax=ax)
    return drawers


def _effects(fitted: Fitted, ranking: list[columns.Column]) -> list[Picture]:
    drawn = [column for column in ranking if column.effect][:EFFECTS]
    if not drawn:
        return []
    outcomes = np.concatenate([column.effect.outcomes for column in drawn if column.effect])
    room = 0.08 * np.ptp(outcomes) or 1.0
    limits = outcomes.min() - room, outcomes.max() + room
    return [_picture(partial(columns.draw_effect, fitted, column, limits), EFFECT_SIZE) for column in drawn]


def _picture(draw: Callable[[Any], Any], size: tuple[float, float]) -> Picture:
    import matplotlib.style
    from matplotlib.figure import Figure

    # Text stays text in the SVG, so the browser finds a font for any script, and Matplotlib's lack of one is no matter.
    settings = {"svg.fonttype": "none", "svg.hashsalt": "dualsvm", "font.size": 11, "axes.edgecolor": "#8a93a3"}
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        canvas = Figure(size, layout="constrained")
        draw(ax := canvas.subplots())
        canvas.savefig(svg := io.BytesIO(), format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Picture("data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode(), ax.get_title())
