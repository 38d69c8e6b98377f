"""Is the model any good? Tables and figures of its answers for rows that it had not seen."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn import metrics

from dualsvm.explanation.fitted import sample
from dualsvm.explanation.text import Block, Table, folded, plain, quoted
from dualsvm.plot import canvas
from dualsvm.plot.canvas import INK, caption, colour, key, legend
from dualsvm.rows import Vector
from dualsvm.tables import Run
from dualsvm.tables.evaluation import class_rows, commonest_errors, figure, score_rows

WIDEST_CONFUSION = 12  # Classes. With more, the commonest errors are listed instead.
MOST_CURVES = 7  # Classes: as many as there are colours.
RECALLS = (0.99, 0.95, 0.9, 0.75, 0.5, 0.25)  # The table of thresholds has a line for about each of these.


def table(run: Run) -> Table:
    """The scores, beside those of a linear model and of the baseline."""
    baseline = "asked for" if run.model.task == "outliers" else "baseline"
    header = ["score", "model", "95% interval", *(["linear model"] if run.linear else []), baseline]
    return Table("<" + ">" * (len(header) - 1), header, score_rows(run.evaluation, run.linear))


def confusion(run: Run) -> list[tuple[str, list[tuple[int, float]]]]:
    """Each true class, with the rows that got each answer and their share. Empty if there are too many to show."""
    counts = run.evaluation.metrics.get("confusion", [])
    if len(counts) > WIDEST_CONFUSION:
        return []
    names = [plain(label, 20) for label in run.evaluation.labels]
    return [(name, [(n, n / max(1, sum(row))) for n in row]) for name, row in zip(names, counts)]


def classes(run: Run) -> Iterator[Block]:
    """The scores of each class, or of the worst among many."""
    if not (found := run.evaluation.metrics.get("classes")):
        return
    names = [plain(one["label"], 30) for one in found]
    rows = class_rows(found, names)
    yield from folded(Table("<>>>>", ["class", "precision", "recall", "F1", "rows"], rows), "class", "classes")
    if len(rows) < len(found):
        yield f"These are the worst {len(rows)} of the {len(found):,} classes."
    errors = [[names[i], names[j], n] for (i, j), n in commonest_errors(run.evaluation.metrics["confusion"], 8)]
    if errors and len(found) > WIDEST_CONFUSION:
        yield "The commonest errors:"
        yield Table("<<>", ["true class", "answer", "rows"], errors)


def has_threshold(run: Run) -> bool:
    """Whether there are two classes, and held-out rows of both."""
    held = run.held_out
    return held.scores is not None and held.scores.ndim == 1 and 0 < np.sum(held.truth == 1) < len(held.truth)


def thresholds(run: Run) -> Table:
    """What `predict --threshold` would have made of the held-out rows."""
    _, truth, answers, scores = run.held_out
    assert scores is not None
    is_positive = truth == 1
    usual = 0.5 if _has_probabilities(run) else 0.0
    choices = {usual, *(float(f"{x:.2g}") for x in np.quantile(scores[is_positive], 1 - np.array(RECALLS)))}
    rows = []
    for threshold in sorted(choices):
        is_flagged = scores >= threshold
        found = np.sum(is_flagged & is_positive)
        shares = [found / is_positive.sum(), found / is_flagged.sum() if is_flagged.any() else None]
        mistakes = [is_positive.sum() - found, is_flagged.sum() - found]
        name = f"{threshold:zg}" + " (default)" * bool(threshold == usual and (is_flagged == answers).all())
        rows.append([name, *map(figure, shares), *mistakes, figure(np.mean(is_flagged == is_positive))])
    return Table("<>>>>>", ["threshold", "recall", "precision", "missed", "false alarms", "accuracy"], rows)


def figures(run: Run) -> dict[str, Callable[[Any], None]]:
    """By name, functions that draw on the axes that they are given."""
    _, truth, answers, scores = run.held_out
    if run.model.target is None:
        return {}
    if run.model.task == "regression":
        name = plain(run.model.target.column.name)
        return {"truth": partial(_truth, truth, answers, name), "errors": partial(_errors, answers - truth, name)}
    assert scores is not None
    by_class = {1: scores} if scores.ndim == 1 else dict(enumerate(scores.T))
    sizes = np.bincount(truth, minlength=len(run.evaluation.labels))
    usable = [code for code in by_class if 0 < sizes[code] < len(truth)]
    shown = sorted(sorted(usable, key=lambda code: -sizes[code])[:MOST_CURVES])
    curves = [(run.evaluation.labels[code], truth == code, by_class[code]) for code in shown]
    if not curves:
        return {}
    drawers: dict[str, Any] = {"roc": partial(_roc, curves), "precision": partial(_precision_recall, curves)}
    if has_threshold(run):
        drawers["threshold"] = partial(_threshold, *curves[0], _has_probabilities(run))
    return drawers


def _has_probabilities(run: Run) -> bool:
    return hasattr(run.model.estimator, "predict_proba")


def _truth(truth: Vector, answers: Vector, name: str, ax: Any) -> None:
    shown, some = canvas.thinned(np.zeros(len(truth), np.intp))
    ax.scatter(answers[shown], truth[shown], s=canvas.dot_size(len(shown)), c=colour(0), alpha=0.55, linewidths=0)
    ends = [min(truth[shown].min(), answers[shown].min()), max(truth[shown].max(), answers[shown].max())]
    ax.plot(ends, ends, color=INK, linewidth=1.2)
    caption(ax, "Truth against prediction" + some, f"predicted {name}", f"true {name}")


def _errors(errors: Vector, name: str, ax: Any) -> None:
    reach = np.quantile(np.abs(errors), 0.99) or 1.0  # Or a few wild errors would squeeze the rest into one bar.
    ax.hist(errors.clip(-reach, reach), np.linspace(-reach, reach, 32), color=colour(0), alpha=0.75)
    ax.axvline(0, color=INK, linewidth=1.2)
    caption(ax, "Errors", f"predicted \N{MINUS SIGN} true {name}", "rows")


def _roc(curves: list[Any], ax: Any) -> None:
    keys = []
    for at, (label, is_member, scores) in enumerate(curves):
        alarms, recall, _ = metrics.roc_curve(is_member, scores)
        keys.append((ax.plot(alarms, recall, color=colour(at))[0], plain(label, 24)))
    ax.plot([0, 1], [0, 1], color=INK, linewidth=0.8, linestyle=":")
    caption(ax, "ROC curve", "share of the other rows flagged", "recall")
    legend(ax, [*keys, (key(linewidth=0.8, linestyle=":"), "guessing")], room=55)


def _precision_recall(curves: list[Any], ax: Any) -> None:
    keys = []
    for at, (label, is_member, scores) in enumerate(curves):
        precision, recall, _ = metrics.precision_recall_curve(is_member, scores, drop_intermediate=True)
        keys.append((ax.step(recall, precision, where="post", color=colour(at))[0], plain(label, 24)))
        ax.axhline(is_member.mean(), color=colour(at), linewidth=0.8, linestyle=":")
    ax.set_ylim(-0.05, 1.05)
    caption(ax, "Precision against recall", "recall", "precision")
    legend(ax, [*keys, (key(linewidth=0.8, linestyle=":"), "guessing")], room=55)


def _threshold(label: Any, is_member: Vector, scores: Vector, are_probabilities: bool, ax: Any) -> None:
    precision, recall, cuts = metrics.precision_recall_curve(is_member, scores)
    shown = sample(len(cuts), canvas.MOST_POINTS)
    lines = ax.step(cuts[shown], recall[shown], color=colour(0))
    lines += ax.step(cuts[shown], precision[shown], color=colour(1), linestyle="--")
    scale = f"probability of {quoted(label)}" if are_probabilities else "decision value"
    caption(ax, "The effect of a threshold", f"threshold on the {scale}")
    legend(ax, list(zip(lines, ("recall", "precision"))))
