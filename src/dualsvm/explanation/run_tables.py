"""The report's account of a table: what was read, how it was cleaned, and how the model scored."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dualsvm.explanation.blocks import Block, Heading, Table
from dualsvm.explanation.wording import quoted
from dualsvm.plot.shorten import plain
from dualsvm.tables import Evaluation, Run
from dualsvm.tables.cleaning import Scaled
from dualsvm.tables.evaluation import class_rows, commonest_errors, score_rows
from dualsvm.tables.messages import count, listing

MOST_LINES, MOST_COLUMNS, WIDEST_CONFUSION = 30, 15, 15


def data(run: Run) -> Iterator[Block]:
    """The task, and how the target is spread over the training and test rows."""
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
    """What became of each column."""
    steps, width = getattr(run.model.cleaning, "steps", ()), run.model.cleaning.width
    source = f", made from {count(len(steps), 'column')}" if steps else ""
    yield f"The model sees {count(width, 'feature')}{source}."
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
        becomes = f"0 or 1 for each of {listing(step.categories, most=4)}"
    return [plain(step.column.name, 60), step.column.kind, becomes]


def evaluation(found: Evaluation) -> Iterator[Block]:
    """The scores beside the baseline's, and by class."""
    baseline = "asked for" if found.task == "outliers" else "baseline"
    yield Table("<>>>", ["score", "model", "95% interval", baseline], score_rows(found))
    if "classes" in found.metrics:
        yield from _classes(found.metrics["classes"], found.metrics["confusion"])


def _classes(classes: list[dict[str, Any]], confusion: list[list[int]]) -> Iterator[Block]:
    names = [plain(c["label"], 30) for c in classes]
    rows = class_rows(classes, names)
    yield Heading("By class")
    yield Table("<>>>>", ["class", "precision", "recall", "F1", "rows"], rows)
    yield from _more(len(classes) - len(rows), "better class", "better classes")
    if len(names) <= WIDEST_CONFUSION:
        yield Heading("Confusion matrix")
        yield "Each line is a true class, and each column an answer."
        yield Table("<" + ">" * len(names), ["", *names], [[name, *row] for name, row in zip(names, confusion)])
    elif errors := [[names[i], names[j], n] for (i, j), n in commonest_errors(confusion, 10)]:
        yield Heading("The commonest errors")
        yield Table("<<>", ["true class", "answer", "rows"], errors)


def _more(n: int, noun: str, plural: str = "") -> list[Block]:
    return [f"Not shown: {count(n, noun, plural)}."] if n > 0 else []
