"""The report's account of a table: what was read, how it was cleaned, and how the model scored."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dualsvm.explanation.blocks import Block, Heading, Table
from dualsvm.explanation.wording import quoted
from dualsvm.plot.fitted import plain
from dualsvm.tables import Evaluation, Run
from dualsvm.tables.cleaning import Scaled
from dualsvm.tables.words import count, listing

MOST_LINES, MOST_COLUMNS, WIDEST_CONFUSION = 30, 15, 15
SHARES = {"accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy", "outlier_share": "Flagged as outliers"}
NUMBERS = {"auc": "AUC", "r2": "R\N{SUPERSCRIPT TWO}", "mae": "Mean absolute error", "rmse": "Root mean squared error"}


def data(run: Run) -> Iterator[Block]:
    target, train, test = run.model.target, run.train, run.test
    task = "find the rows that are unlike the rest" if target is None else f"predict {quoted(target.column.name)}"
    yield (
        f"The task is to {task}. The model learns from {count(len(train.rows), 'row')}, and is judged on"
        f" {len(test.rows):,} others that it has not seen."
    )
    if target is None or train.y is None or test.y is None:
        return
    if not target.labels:
        parts = {"training": train.y, "test": test.y}
        ranges = {name: np.quantile(y, [0, 0.5, 1]) * target.scale + target.mean for name, y in parts.items()}
        yield Table("<>>>", ["rows", "smallest", "median", "largest"], [[name, *x] for name, x in ranges.items()])
        return
    sizes, held = (np.bincount(y, minlength=len(target.labels)) for y in (train.y, test.y))
    shown = np.sort(np.argsort(-sizes, kind="stable")[:MOST_LINES])
    rows = [[plain(target.labels[c], 60), sizes[c], f"{sizes[c] / sizes.sum():.1%}", held[c]] for c in shown]
    yield Table("<>>>", ["class", "training rows", "share", "test rows"], rows)
    yield from _more(len(sizes) - len(shown), "smaller class", "smaller classes")


def cleaning(run: Run) -> Iterator[Block]:
    steps, width = getattr(run.model.cleaning, "steps", ()), run.model.cleaning.width
    yield f"The model sees {count(width, 'feature')}" + f", made from {count(len(steps), 'column')}" * bool(steps) + "."
    if steps:
        yield Table("<<<", ["column", "kind", "becomes"], [_step(step) for step in steps[:MOST_COLUMNS]])
        yield from _more(len(steps) - MOST_COLUMNS, "column")
    if run.notes:
        yield Heading("What was skipped, left out or filled")
        notes = sorted(run.notes, key=lambda note: note.action == "filled")
        rows = [[note.action, plain(note.column or "", 60), note.reason] for note in notes[:MOST_LINES]]
        yield Table("<<<", ["what", "column", "why or how"], rows)
        yield from _more(len(notes) - MOST_LINES, "note")


def _step(step: Any) -> list[str]:
    if isinstance(step, Scaled):
        x, sign = "day number" if step.column.kind == "date" else "x", "+" if step.mean < 0 else "\N{MINUS SIGN}"
        becomes = f"({x} {sign} {abs(step.mean):.5g}) / {step.scale:.5g}"
    else:
        becomes = f"0 or 1 for each of {listing([*step.levels, *['(missing)'] * step.missing], most=4)}"
    return [plain(step.column.name, 60), step.column.kind, becomes]


def evaluation(found: Evaluation) -> Iterator[Block]:
    rows = []
    for score, name in (SHARES | NUMBERS).items():
        if score in found.metrics:
            interval = " to ".join(_figure(score, end) for end in found.metrics.get(f"{score}_interval") or ())
            rows.append([name, _figure(score, found.metrics[score]), interval, _figure(score, found.baseline[score])])
    yield Table(
        "<>>>", ["score", "model", "95% interval", "asked for" if found.task == "outliers" else "baseline"], rows
    )
    if "classes" in found.metrics:
        yield from _classes(found.metrics["classes"], np.array(found.metrics["confusion"]))


def _classes(classes: list[dict[str, Any]], confusion: Any) -> Iterator[Block]:
    names, scores = [plain(c["label"], 30) for c in classes], ("precision", "recall", "f1")
    worst = sorted(sorted(range(len(classes)), key=lambda c: classes[c]["f1"] or 0)[:MOST_LINES])
    rows = [[names[c], *(_figure(score, classes[c][score]) for score in scores), classes[c]["rows"]] for c in worst]
    yield Heading("By class")
    yield Table("<>>>>", ["class", "precision", "recall", "F1", "rows"], rows)
    yield from _more(len(classes) - len(worst), "better class", "better classes")
    if len(names) <= WIDEST_CONFUSION:
        yield Heading("Confusion matrix")
        yield "Each line is a true class, and each column an answer."
        yield Table("<" + ">" * len(names), ["", *names], [[name, *row] for name, row in zip(names, confusion)])
        return
    np.fill_diagonal(confusion, 0)
    errors = zip(*np.unravel_index(np.argsort(-confusion, axis=None, kind="stable")[:10], confusion.shape))
    if rows := [[names[i], names[j], confusion[i, j]] for i, j in errors if confusion[i, j]]:
        yield Heading("The commonest errors")
        yield Table("<<>", ["true class", "answer", "rows"], rows)


def _figure(score: str, x: float | None) -> str:
    return "-" if x is None else format(x, "z.3f" if score in ("auc", "r2") else ",.6g" if score in NUMBERS else ".1%")


def _more(n: int, noun: str, plural: str = "") -> list[Block]:
    return [f"Not shown: {count(n, noun, plural)}."] * (n > 0)
