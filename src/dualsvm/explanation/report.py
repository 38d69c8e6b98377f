"""One self-contained page that walks through a run of `tables.train`."""

import base64
import io
import os
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualsvm import __version__, plot
from dualsvm.explanation import run_tables, wording
from dualsvm.explanation.blocks import Verdict, as_html
from dualsvm.explanation.summary import Explanation
from dualsvm.kernels.formulas import Linear
from dualsvm.plot.canvas import SIZE, require
from dualsvm.plot.fitted import Fitted
from dualsvm.plot.plane import plane
from dualsvm.plot.regions import draw_boundary, draw_data, draw_projection
from dualsvm.plot.shorten import plain
from dualsvm.plot.values import draw_values
from dualsvm.runtime.files import atomic
from dualsvm.tables import Part, Run

# A report must not cost another fit. Past these it checks a sample, and says so.
WORK = 2.5e10  # Multiply-adds.
MOST_PAIRS = 400


class Picture(NamedTuple):
    source: str  # A data URL.
    title: str


def check_installed() -> None:
    """Raise ImportError, with what to install, if no report can be drawn. Call it before the work, not after."""
    require("matplotlib", "jinja2")


def write_report(run: Run, path: str | os.PathLike[str]) -> None:
    """Write the page for a run: the data, the cleaning, the multipliers, the optimality check and the evaluation.

    >>> import tempfile
    >>> from dualsvm.tables import example, train
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_report(train(*example("iris")), f"{folder}/iris.html")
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

    pages = Environment(loader=PackageLoader("dualsvm.explanation"), autoescape=True, undefined=StrictUndefined)
    pages.filters["blocks"] = lambda blocks: Markup(as_html(blocks))  # as_html escapes all its text.
    fitted = Fitted(run)
    whole, pair = _within_budget(fitted), fitted.pair()
    machine = whole.machines[whole.pairs.index(pair)]
    reason = whole.why(Part(run.test.rows[:1], run.test.values[[0]], run.test.X[:1], None))
    return pages.get_template("report.html").render(
        run=run,
        version=__version__,
        source=plain(os.path.basename(run.source), 80),
        model=wording.title(fitted),
        kernel=wording.kernel_formula(fitted.model.kernel),
        fitted=fitted,
        machine=machine,
        pair=[wording.quoted(fitted.labels[code]) for code in pair] if len(fitted.labels) > 2 else None,
        reason=reason,
        pictures=_pictures(run, whole.only([pair]), reason),
        parts={
            "verdicts": [Verdict(run.evaluation.verdict, run.evaluation.beats_baseline), _optimality(whole)],
            "data": run_tables.data(run),
            "cleaning": run_tables.cleaning(run),
            "pairs": wording.pairs(whole.machines, len(fitted.pairs)),
            "multipliers": wording.multipliers(machine),
            "function": wording.decision_function(machine),
            "optimality": wording.optimality(machine),
            "evaluation": run_tables.evaluation(run.evaluation),
            "reason": [_truth(run), reason.verdict()],
            "by_column": reason.by_column(),
            "by_support_vector": reason.by_support_vector(),
        },
    )


def _cost(fitted: Fitted) -> float:
    """Of one kernel value."""
    if isinstance(fitted.model.kernel, Linear) or not len(fitted.model.support):
        return 0.0
    return fitted.model.gram.cost + 40


def _within_budget(fitted: Fitted) -> Explanation:
    """The hardest pairs of classes, on as many of their rows as `WORK` pays for."""
    pairs, counts = fitted.pairs, fitted.support_counts
    hardest = np.sort(np.argsort(-counts, kind="stable")[:MOST_PAIRS])
    sizes = np.bincount(fitted.y, minlength=2) if fitted.labels else np.array([len(fitted.y), 0])
    work = _cost(fitted) * float(counts[hardest] @ sizes[np.array(pairs)[hardest]].sum(axis=1))
    return Explanation(fitted, share=min(1.0, WORK / max(work, 1))).only([pairs[at] for at in hardest])


def _optimality(whole: Explanation) -> Verdict:
    if not whole.optimal or (len(whole.pairs) == len(whole.fitted.pairs) and all(m.complete for m in whole.machines)):
        return whole.verdict()
    violation, gap, converged = whole.fitted.estimator.optimality_
    return Verdict(
        f"{'Optimal' if converged else 'Not optimal'}: over all the rows, the fit found a KKT violation of"
        f" {violation:.1e} and a relative duality gap of {gap:.1e}. This page checks a sample of them again.",
        bool(converged),
    )


def _truth(run: Run) -> str:
    target, y = run.model.target, run.test.y
    opening = f"Row {run.test.rows[0]} is the first of the test rows."
    if target is None or y is None:
        return opening
    if target.labels:
        value = wording.quoted(run.evaluation.labels[y[0]])
    else:
        value = f"{y[0] * target.scale + target.mean:,.6g}"
    return f"{opening} Its true {wording.quoted(target.column.name)} is {value}."


def _pictures(run: Run, hardest: Explanation, reason: Any) -> dict[str, Picture]:
    fitted, (machine,) = hardest.fitted, hardest.machines
    rows = WORK / 8 / max(1.0, _cost(fitted) * len(fitted.model.support))  # That a figure may predict.
    pair, flat, most = machine.pair, plane(fitted), int(np.clip(rows, 300, 1500))
    drawers: dict[str, Callable[[Any], Any]] = {
        "model": lambda ax: draw_projection(fitted, ax, pair, most),
        "values": lambda ax: draw_values(fitted, ax, pair, 3 * most),
        "kkt": lambda ax: plot.kkt(hardest, ax=ax),
        "influence": lambda ax: plot.influence(reason, ax=ax),
    }
    if flat and len(flat.names) == (1 if fitted.task == "regression" else 2):
        drawers["model"] = lambda ax: draw_boundary(fitted, ax, int(np.clip(rows**0.5, 50, 150)))
    y = None if fitted.task == "outliers" else fitted.y if fitted.labels else fitted.y * fitted.scale + fitted.mean
    X, names = (flat.points, flat.names) if flat else (fitted.X, list(map(plain, fitted.features[:2])))
    drawers["data"] = lambda ax: draw_data(ax, X, names, y, fitted.labels, fitted.target)
    if len((tested := Fitted(run, run.test)).members(machine.pair)):
        drawers["test"] = lambda ax: draw_values(tested, ax, pair, 3 * most)
    if hasattr(run.model.estimator, "cv_results_"):
        drawers["search"] = lambda ax: plot.search(run, ax=ax)
    return {name: _picture(draw) for name, draw in drawers.items()}


def _picture(draw: Callable[[Any], Any]) -> Picture:
    import matplotlib.style
    from matplotlib.figure import Figure

    # Text stays text in the SVG, so the browser finds a font for any script, and Matplotlib's lack of one is no matter.
    settings = {"svg.fonttype": "none", "svg.hashsalt": "dualsvm", "font.size": 11}
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure, svg = Figure(SIZE, layout="constrained"), io.BytesIO()
        draw(ax := figure.subplots())
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Picture("data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode(), ax.get_title())
