"""Summaries for a terminal. Every string goes through `_text`, so a user's `[bold]` or escape code stays text."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from dualsvm.tables import Evaluation, Note, Run
from dualsvm.tables.evaluation import class_rows, commonest_errors, score_rows
from dualsvm.tables.messages import count, listing, quote

MOST_NOTES = 12  # Of one action. --json has them all,
MOST_COLUMNS = 6  # and all the columns that matter.
_KINDS = {"number": "numeric", "category": "categorical", "date": "date", "text": "text"}
_BASELINES = {"classification": "Majority baseline", "regression": "Mean baseline", "outliers": "Asked for"}


def working(title: str, show: bool) -> contextlib.AbstractContextManager[Any]:
    """A spinner on a terminal's stderr, for work whose length is not known."""
    return Console(stderr=True).status(title) if show and sys.stderr.isatty() else contextlib.nullcontext()


def show_run(run: Run, saved: Path | None) -> None:
    """What was read, what was fitted, and how good it is."""
    console = Console()
    result = run.to_json()
    _data(console, run, result)
    console.print()
    _model(console, run, result, saved)
    console.print()
    show_evaluation(run.evaluation, [run.split.description], run.warnings, run.linear)


def _data(console: Console, run: Run, result: dict[str, Any]) -> None:
    kinds = Counter(result["columns"].values())
    sides = result["rows"]
    target = run.model.target
    features = f"{run.model.cleaning.width:,}"
    task = run.model.task if target is None else f"{run.model.task} of {quote(target.column.name)}"
    if target and target.labels:
        task += f", {count(len(target.labels), 'class', 'classes')}"
    if kinds:
        used = ", ".join(f"{n:,} {_KINDS[kind]}" for kind, n in sorted(kinds.items()))
        features += f", from {count(kinds.total(), 'column')}: {used}"
    rows = f"{sides['train']:,} to train, {sides['test']:,} held out to test"
    if len(run.split.folds) > 1:
        rows = f"{sum(sides.values()):,}, each held out once to test"
    _heading(console, f"Data: {run.source}")
    _facts(console, ("Task", task), ("Rows", rows), ("Features", features))
    _notes(console, run.notes)


def _model(console: Console, run: Run, result: dict[str, Any], saved: Path | None) -> None:
    optimality = result["optimality"]
    parameters = result["parameters"]
    settings = [type(run.model.estimator).__name__, f"{parameters['kernel']} kernel"]
    for name in replace(run.options, kernel=parameters["kernel"]).in_effect(run.model.task):
        value = parameters[name]
        settings.append(f"{name}={value}" if isinstance(value, str) else f"{name}={value:.4g}")
    state = "optimal" if optimality["converged"] else "stopped early"
    check = "KKT violation", f"{optimality['kkt_violation']:.1e} ({state}; duality gap {optimality['duality_gap']:.1e})"
    if result["restricted"]:
        check = "Duality gap", f"{optimality['duality_gap']:.1e} ({state} for these vectors; not the exact model)"
    fitted = count(result["fitted_rows"], "row")
    size = "Fitted on", fitted
    if result["support_vectors"] is not None:
        size = "Support vectors", f"{result['support_vectors']:,} of {fitted}"
    _heading(console, f"Model: {', '.join(settings)}")
    _facts(
        console,
        *_tuning(result["tuning"], "Tuned" if run.options.tune else "Chosen"),
        *_importances(result["importances"]),
        size,
        check,
        ("Fit time", f"{run.seconds:.3f} s"),
        ("Saved to", str(saved)) if saved else ("Not saved", "give --model FILE to keep it"),
    )


def _tuning(found: dict[str, Any] | None, title: str) -> list[tuple[str, str]]:
    if found is None:
        return []
    if found["best_score"] is None:
        return [("Not tuned", "no setting was scored")]
    scored = sum(point["score"] is not None for point in found["points"])
    tried = f"the best of {count(scored, 'setting')}, by {count(found['folds'], 'fold')} of the training rows"
    return [(title, tried)]  # Its own score would flatter it.


def _importances(shares: dict[str, float] | None) -> list[tuple[str, str]]:
    if not shares:
        return []
    shown = [f"{quote(name)} {share:.0%}" for name, share in list(shares.items())[:MOST_COLUMNS] if share >= 0.005]
    return [("What matters", ", ".join(shown) or "many columns, each a little")]


def show_evaluation(
    evaluation: Evaluation, remarks: Sequence[Note | str], warnings: Iterable[str], linear: Evaluation | None = None
) -> None:
    """The scores beside the baseline's. The warnings and the verdict come last, where they stay on the screen."""
    console = Console()
    metrics = evaluation.metrics
    _heading(console, f"Evaluation on {count(evaluation.rows, 'row')}")
    for remark in remarks:
        _line(console, str(remark))
    rivals = ["Linear model"] * bool(linear) + [_BASELINES[evaluation.task]]
    _grid(console, ["", "Model", "95% interval", *rivals], score_rows(evaluation, linear))
    if "classes" in metrics:
        _classes(console, metrics["classes"], metrics["confusion"])
    for warning in warnings:
        console.print()
        console.print(_text(f"Warning: {warning}", "yellow"), soft_wrap=not console.is_terminal)
    console.print()
    colour = {True: "bold green", False: "bold red", None: "bold"}[evaluation.beats_baseline]
    console.print(_text(evaluation.verdict, colour), soft_wrap=not console.is_terminal)


def _classes(console: Console, classes: list[dict[str, Any]], confusion: list[list[int]]) -> None:
    names = [quote(c["label"])[1:-1] for c in classes]
    scores = class_rows(classes, names)
    console.print()
    title = "Class" if len(scores) == len(classes) else f"The {len(scores)} worst classes"
    _grid(console, [title, "Precision", "Recall", "F1", "Rows"], scores)
    console.print()
    digits = max(len(str(n)) for row in confusion for n in [*row, len(classes)])
    longest = max(map(len, names))
    counts = [list(map(str, row)) for row in confusion]
    if (len(names) + 1) * (max(longest, digits) + 2) + 12 <= console.width:
        _line(console, "Confusion matrix (truth down, answers across)")
        _grid(console, ["", *names], [[name, *row] for name, row in zip(names, counts)])
    elif len(names) * (digits + 3) + 16 <= console.width:  # Number the labels, which are too long to head a column.
        _line(console, "Confusion matrix (truth down, answers across)")
        marks = [f"#{i}" for i in range(1, len(names) + 1)]
        _grid(console, ["", *marks], [[f"{mark} {name}", *row] for mark, name, row in zip(marks, names, counts)])
    else:
        _line(console, "The confusion matrix is too wide to show; --json has it.")
        if errors := commonest_errors(confusion, 5):
            _line(console, "The commonest errors:")
        for (i, j), n in errors:
            _line(console, f"{quote(classes[i]['label'])} taken for {quote(classes[j]['label'])}: {count(n, 'row')}")


def _notes(console: Console, notes: Sequence[Note]) -> None:
    groups: dict[tuple[str, str], list[Note]] = {}
    for note in notes:  # Columns that share a fate share a line.
        groups.setdefault((note.action, note.reason), []).append(note)
    shown, hidden = Counter[str](), Counter[str]()
    for (action, reason), alike in sorted(groups.items(), key=lambda group: group[0][0] == "filled"):
        shown[action] += 1
        if shown[action] > MOST_NOTES:
            hidden[action] += len(alike)
        elif len(alike) == 1 or alike[0].column is None:
            _line(console, str(alike[0]))
        else:
            _line(console, f"{action.capitalize()} {listing([note.column for note in alike], most=8)}: {reason}.")
    for action, n in hidden.items():
        _line(console, f"{action.capitalize()} {n:,} more; --json lists them.")


def _text(text: str, style: str = "") -> Text:
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in text), style)


def _heading(console: Console, text: str) -> None:
    console.print(_text(text, "bold"), soft_wrap=not console.is_terminal)


def _line(console: Console, text: str) -> None:
    if console.is_terminal:
        console.print(Padding(_text(text), (0, 0, 0, 2), expand=False))
    else:  # In a file or a pipe, a sentence stays on one line.
        console.print(_text(f"  {text}"), soft_wrap=True)


def _facts(console: Console, *facts: tuple[str, str]) -> None:
    _grid(console, ["", ""], facts, "left")


def _grid(console: Console, header: Sequence[str], rows: Iterable[Sequence[str]], justify: Any = "right") -> None:
    table = Table(box=None, show_header=any(header), header_style="dim", padding=(0, 0, 0, 2))
    for j, name in enumerate(header):
        table.add_column(_text(name), justify=justify if j else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    console.print(table)
