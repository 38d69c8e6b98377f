"""A file read whole for training: its useful columns as values, and its target."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from dualsvm.rows import Index, Matrix
from dualsvm.tables import limits
from dualsvm.tables.columns import Cells, Column, Kind, Values, as_text, categories
from dualsvm.tables.columns.meaning import IDENTIFIER, guess_columns, meaning_of_numbers, useless_text
from dualsvm.tables.columns.parsing import Parser, Sums
from dualsvm.tables.messages import Note, count, listing, quote
from dualsvm.tables.options import Options, Task
from dualsvm.tables.read import Data, Table, is_libsvm, name_of, read_libsvm
from dualsvm.tables.read.layout import ROW
from dualsvm.tables.spellings import key, name_key

MOST_NUMBERED_CLASSES = 20  # More whole numbers than this are a quantity, unless the column's name says otherwise.


@dataclass(frozen=True)
class Target:
    """The target's column, with its labels as the user spelled them, or the mean and scale of its numbers."""

    column: Column
    labels: tuple[Any, ...] = ()
    mean: float = 0.0
    scale: float = 1.0
    majority: int = 0  # The position of the commonest label in training.

    def values(self, cells: Cells, unseen: list[str]) -> Matrix:
        """Numbers in the user's units, or positions among `labels` and then `unseen`, which grows to hold new ones."""
        if not self.labels:
            return cells.x
        known = [*map(str, self.labels), *unseen]
        keys = set(map(key, known))
        new = [level for level in cells.levels if key(level) not in keys]
        unseen += new
        advice = "Is it the column that the model was trained on?"
        limits.check(
            len(unseen), limits.CLASSES, "The target has more than {} labels that the model never saw.", advice
        )
        return cells.positions_in(known + new, -1, -1)

    def scaled(self, y: Matrix) -> Matrix:
        """`values` as the estimator takes them: numbers become z-scores."""
        return y if self.labels else (y - self.mean) / self.scale


def task_of(cells: Cells) -> Task:
    """Classes for text and for a few numbers that repeat; otherwise a quantity.

    >>> [task_of(Cells(Column("y", "number"), y)) for y in (np.arange(9.0) % 3, np.arange(9.0))]
    ['classification', 'regression']
    """
    if cells.column.kind == "category":
        return "classification"
    x = cells.x[~cells.missing]
    distinct = np.unique(x)
    most = limits.CLASSES if re.search(r"class|label|category", key(cells.column.name)) else MOST_NUMBERED_CLASSES
    few = len(distinct) <= min(most, len(x) / 3) and not np.any(distinct % 1)
    return "classification" if few or len(distinct) <= 2 else "regression"


def check_classes(name: str, classes: int, rows: int) -> None:
    """Refuse a target whose labels no classifier can learn."""
    if classes > limits.CLASSES or classes > max(10, rows / 2):
        raise ValueError(
            f"The target {quote(name)} has {count(classes, 'different label')} in {count(rows, 'row')}; the limit is "
            f"{limits.CLASSES}, with two rows or more to a label. If it is a quantity, give --task regression; "
            "if it is an identifier, pick another target; otherwise group the rare labels."
        )


def typed_labels(levels: tuple[str, ...], dtype: pl.DataType) -> tuple[Any, ...]:
    """Labels in the type that the user's frame has them in.

    >>> typed_labels(("0", "1"), pl.Int8()), typed_labels(("false", "true"), pl.Boolean())
    ((0, 1), (False, True))
    """
    if dtype == pl.Boolean:
        return tuple(level == "true" for level in levels)
    return tuple(map(int if dtype.is_integer() else float if dtype.is_float() else str, levels))


@dataclass(frozen=True)
class Dataset:
    """Rows before any cleaning: `Values`, or a sparse matrix. `y` holds numbers, or positions among the labels."""

    task: Task
    values: Any
    target: Target | None
    y: Matrix | None
    rows: Index
    notes: list[Note]


def read_dataset(data: Data, target: str | None, options: Options) -> Dataset:
    """Read a table, or a LIBSVM file."""
    if not is_libsvm(data):
        return read_table(data, target, options)
    if target is not None or options.drop or options.numbers or options.categories:
        raise ValueError(f"{name_of(data)} is a LIBSVM file, which names no columns: each line starts with its target.")
    X, labels, rows = read_libsvm(data)
    if options.task == "outliers":
        return Dataset("outliers", X, None, None, rows, [])
    # As its name is "label", whole numbers are classes, as LIBSVM has it.
    cells = Cells(Column("label", "number"), labels.cast(pl.Float64).to_numpy())
    task, found, y = _target(cells, labels, np.ones(len(rows), bool), options.task, [])
    return Dataset(task, X, found, y, rows, [])


def read_table(data: Data, target: str | None, options: Options) -> Dataset:
    """Read `data`, work out what each column means, and keep the rows that have a target.

    >>> found = read_table(pl.DataFrame({"x": [0.5, 2.5, 1.5], "y": ["a", "B", "b"]}), "y", Options())
    >>> found.task, found.y.tolist(), list(found.values.columns)
    ('classification', [0, 1, 1], ['x'])
    """
    table = Table(data, [] if target is None else [target], options.spelling)
    header, notes = table.header, table.notes
    at, places, forced = _chosen(table, target, options)
    cells = table.whole()
    guesses = guess_columns(cells[[str(j) for j in places]], [header[j] for j in places])
    columns = {j: replace(column, kind=forced[j]) if j in forced else column for j, column in zip(places, guesses)}

    left_out = {j: "you asked" for j, name in enumerate(header) if name and j not in columns}
    left_out |= {j: "it has no name" for j, name in enumerate(header) if not name and cells[str(j)].count()}
    for j in [j for j, column in columns.items() if column.kind == "category"]:
        if j == at and options.task != "regression":
            spellings = as_text(cells[str(j)]).drop_nulls().n_unique()
            if spellings > 4 * limits.CLASSES:  # Too many to be a few labels spelt in many ways, and slow to compare.
                check_classes(header[j], spellings, len(cells))
        elif j != at and j not in forced and (why := useless_text(cells[str(j)], header[j])):
            left_out[j] = why
    kept = [j for j in places if j not in left_out]
    parsed = dict(zip(kept, Parser(table, cells, [columns[j] for j in kept], kept).parse()))
    for j in forced.keys() & parsed.keys():
        if parsed[j].strays and parsed[j].missing.all():
            raise ValueError(f"The column {quote(header[j])} holds no numbers, but {listing(dict(parsed[j].strays))}.")

    keep = np.ones(len(cells), bool)
    if Sums().end(list(parsed.values())):
        keep[-1] = False
        notes.append(Note("skipped", None, f"row {cells[ROW][-1]}: totals"))
    task: Task = "outliers"
    found = y = None
    if at is not None:
        task, found, y = _target(parsed.pop(at), cells[str(at)], keep, options.task, notes)
    rows = slice(None) if keep.all() else keep  # A slice copies nothing.

    for j in [j for j, numbers in parsed.items() if numbers.column.kind == "number" and j not in forced]:
        meaning = meaning_of_numbers(header[j], parsed[j].x[rows])
        if meaning == IDENTIFIER:
            left_out[j] = IDENTIFIER
        elif meaning == "category":
            parsed[j] = categories(Column(header[j], "category"), as_text(cells[str(j)]))
    notes += [Note("left out", header[j] or f"column {j + 1}", left_out[j]) for j in sorted(left_out)]
    # In order of name, so that the model does not depend on the order of the file's columns.
    useful = sorted((j for j in parsed if j not in left_out), key=lambda j: (name_key(header[j]), header[j]))
    if not useful:
        reasons = " ".join(str(note) for note in notes if note.action == "left out")
        raise ValueError(f"{table.name} has no column to learn from. {reasons}".strip())
    values = Values({header[j]: parsed[j][rows] for j in useful})
    return Dataset(task, values, found, y, cells[ROW].to_numpy().astype(np.intp)[rows], notes)


def _chosen(table: Table, target: str | None, options: Options) -> tuple[int | None, list[int], dict[int, Kind]]:
    """By position in the header: the target, the columns to read, and the kinds that the options force."""
    header = table.header
    if target is None and options.task != "outliers":
        raise ValueError(f"Name the column to predict with --target: {listing(filter(None, header), 'or', 20)}.")
    if target is not None and options.task == "outliers":
        raise ValueError(f"Outliers are found with no target. To leave {quote(target)} out, give it to --drop.")
    at = None if target is None else table.locate([target])[0]
    dropped = table.locate(options.drop)
    if at in dropped:
        raise ValueError(f"The target {quote(target)} cannot be left out too.")
    forced: dict[int, Kind] = dict.fromkeys(table.locate(options.numbers), "number")
    for j in table.locate(options.categories):
        if forced.setdefault(j, "category") == "number":
            raise ValueError(f"The column {quote(header[j])} cannot be both numbers and categories.")
    places = [j for j, name in enumerate(header) if name and j not in dropped]
    table.locate([header[j] for j in places])  # Two of one name could not be told apart later.
    return at, places, forced


def _target(
    parsed: Cells, cells: pl.Series, keep: Matrix, task: Task | None, notes: list[Note]
) -> tuple[Task, Target, Matrix]:
    """The task, the target and its values in the rows to `keep`, from which those with no target are removed."""
    name = parsed.column.name
    if parsed.column.kind == "date" and task != "classification":
        raise ValueError(f"The target {quote(name)} holds dates. Predict a number of days, or a class, instead.")
    if parsed.column.kind == "category" and task == "regression":
        raise ValueError(f"Regression needs numbers, but the target {quote(name)} holds {listing(parsed.levels)}.")
    spelt = ""
    if (absent := keep & parsed.missing).any():
        marks = as_text(cells.filter(absent)).str.strip_chars().drop_nulls().unique().sort().to_list()
        spelt = f" ({listing(filter(None, marks), 'or')})" if any(marks) else ""
        notes.append(Note("skipped", None, f"{count(absent.sum(), 'row')} with no {quote(name)}{spelt}"))
        keep &= ~absent
    if not keep.any():
        raise ValueError(f"The target {quote(name)} has no values.")
    parsed = parsed[keep]
    if (task or task_of(parsed)) == "regression":
        return "regression", Target(parsed.column), parsed.x
    if parsed.column.kind != "category":
        check_classes(name, len(np.unique(parsed.x)), len(parsed.x))
    texts = as_text(cells.filter(keep))
    labels = categories(Column(name, "category"), texts)
    check_classes(name, len(labels.levels), len(labels.x))
    if len(labels.levels) == 1 and spelt:
        raise ValueError(f"The target {quote(name)} has only the label {quote(labels.levels[0])}. {notes[-1]}")
    if others := sorted({text.strip() for text in texts.unique().to_list()}.difference(labels.levels)):
        usual = {key(label): label for label in labels.levels}
        more = f", and {count(len(others) - 1, 'more spelling')} likewise" if len(others) > 1 else ""
        notes.append(Note("read", name, f"{quote(others[0])} as {quote(usual[key(others[0])])}{more}"))
    return "classification", Target(labels.column, typed_labels(labels.levels, cells.dtype)), labels.x


TARGETS = {"breast-cancer": "diagnosis", "iris": "species", "wine": "cultivar", "digits": "digit"}


def example(name: str) -> tuple[pl.DataFrame, str]:
    """A bundled table and the name of its target.

    >>> table, target = example("iris")
    >>> table.shape, target
    ((150, 5), 'species')
    """
    if name not in TARGETS:
        raise ValueError(f"There is no example {quote(name)}. The examples are {listing(TARGETS)}.")
    from sklearn import datasets

    found = getattr(datasets, f"load_{name.replace('-', '_')}")()
    table = pl.DataFrame(found.data, schema=list(map(str, found.feature_names)), orient="row")
    return table.with_columns(pl.Series(TARGETS[name], found.target_names[found.target])), TARGETS[name]
