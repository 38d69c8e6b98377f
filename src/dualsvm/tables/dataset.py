"""A file read whole for training: its useful columns as values, and its target."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from dualsvm.rows import Index, Matrix
from dualsvm.tables import limits
from dualsvm.tables.columns import Cells, Column, Kind, Values, as_text, categories, sample, words
from dualsvm.tables.columns.dates import from_numbers
from dualsvm.tables.columns.meaning import FREE_TEXT, IDENTIFIER, guess_columns, meaning_of_numbers, useless_text
from dualsvm.tables.columns.numbers import missing_codes
from dualsvm.tables.columns.parsing import Parser, without_codes
from dualsvm.tables.evidence import (
    CLEAR_GAP,
    FULL_GAP,
    WITNESSES,
    are_told_apart,
    are_unordered,
    is_quantity,
    words_tell,
)
from dualsvm.tables.messages import Note, count, listing, quote
from dualsvm.tables.options import Options, Task
from dualsvm.tables.read import Data, Table, check_fork, is_libsvm, name_of, read_libsvm
from dualsvm.tables.read.layout import ROW, Totals, skipped_rows
from dualsvm.tables.spellings import MISSING, key, name_key, number_key, places_of

MOST_NUMBERED_CLASSES = 20  # More whole numbers than this are a quantity, unless their name or rows say otherwise.
CLASS_SIZED = 0.1  # A mark for no value in this share of the rows may as well be a class.
MOST_CODES = 50  # More numbers than this measure something, however they are spelt.
_CLASS_NAME = re.compile(r"(class(es?|ification)?|labels?|category)[\W_]*(id|no|num(ber)?|index|(en)?coded?|\d*)$")
EXAMPLES = {"breast-cancer": "diagnosis", "iris": "species", "wine": "cultivar", "digits": "digit"}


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
        places = cells.places_in([*map(str, self.labels), *unseen])
        unseen += {key(level): level for level, at in zip(cells.levels, places) if at is None}.values()
        fault = "The target has more than {} labels that the model never saw."
        limits.check(len(unseen), limits.CLASSES, fault, "Is it the column that the model was trained on?")
        return cells.positions_in([*map(str, self.labels), *unseen], -1, -1)

    def cells(self, y: Matrix) -> Cells:
        """The inverse of `values`."""
        return Cells(self.column, y, tuple(map(str, self.labels)))

    def scaled(self, y: Matrix) -> Matrix:
        """`values` as the estimator takes them: numbers become z-scores."""
        return y if self.labels else (y - self.mean) / self.scale


@dataclass(frozen=True)
class Dataset:
    """Rows before any cleaning: `Values`, or a sparse matrix. `y` holds numbers, or positions among the labels."""

    task: Task
    values: Any
    target: Target | None
    y: Matrix | None
    rows: Index  # Their numbers in the file.
    notes: list[Note]
    aside: dict[str, pl.Series] = field(default_factory=dict)  # Columns that are no features, but may guide the split.

    @property
    def target_cells(self) -> Cells | None:
        return None if self.target is None or self.y is None else self.target.cells(self.y)

    def without(self, name: str | None, reason: str) -> "Dataset":
        """The rows without a feature, if they have one of this name."""
        if not isinstance(self.values, Values) or name not in self.values.columns:
            return self
        if not (others := {other: cells for other, cells in self.values.columns.items() if other != name}):
            raise ValueError(f"There is no column to learn from but {quote(name)}, and {reason}.")
        return replace(self, values=Values(others), notes=[*self.notes, Note("left out", name, reason)])

    def __getitem__(self, at: Index) -> "Dataset":
        return Dataset(
            self.task, self.values[at], self.target, None if self.y is None else self.y[at], self.rows[at], []
        )


def read_dataset(data: Data, target: str | None, options: Options) -> Dataset:
    """Read a table, or a LIBSVM file.

    >>> found = read_dataset(pl.DataFrame({"x": [0.5, 2.5, 1.5], "y": ["a", "B", "b"]}), "y", Options())
    >>> found.task, found.y.tolist(), list(found.values.columns)
    ('classification', [0, 1, 1], ['x'])
    """
    if not is_libsvm(data):
        return _Reading(data, target, options).dataset()
    named = options.drop, options.numbers, options.categories, options.texts, options.group, options.time
    if target is not None or any(named):
        raise ValueError(f"{name_of(data)} is a LIBSVM file, which names no columns: each line starts with its target.")
    X, labels, rows = read_libsvm(data)
    if options.task == "outliers":
        return Dataset("outliers", X, None, None, rows, [])
    # As its name is "label", whole numbers are classes, as LIBSVM has it.
    cells = Cells(Column("label", "number"), labels.cast(pl.Float64).to_numpy())
    task = options.task or task_of(cells, [])
    return Dataset(task, X, *_target(task, cells, labels), rows, [])


class _Reading:
    """A table on its way from cells to values. Each step settles one question, and notes what it found."""

    def __init__(self, data: Data, target: str | None, options: Options) -> None:
        self.options = options
        self.table = table = Table(data, [] if target is None else [target], options.spelling)
        self.notes = table.notes
        if target is None and options.task != "outliers":
            names = listing(filter(None, table.header), "or", 20)
            raise ValueError(f"Name the column to predict with --target: {names}.")
        if target is not None and options.task == "outliers":
            raise ValueError(f"Outliers are found with no target. To leave {quote(target)} out, give it to --drop.")
        self.target = None if target is None else table.header[table.locate([target])[0]]
        self.left_out = dict.fromkeys(self._named(options.drop), "you asked")
        if self.target in self.left_out:
            raise ValueError(f"The target {quote(target)} cannot be left out too.")
        if self.target in self._named([name for name in (options.group, options.time) if name]):
            raise ValueError(f"The target {quote(target)} cannot decide the split too.")
        self.forced = self._forced_kinds()
        table.locate([name for name in table.header if name and name not in self.left_out])  # No name may repeat.
        self.cells = table.whole()
        self.places = {name: j for j, name in enumerate(table.header)}
        self.parsed: dict[str, Cells] = {}

    def dataset(self) -> Dataset:
        self._parse()
        self._skip_totals()
        for name in [name for name, cells in self.parsed.items() if cells.column.kind == "number"]:
            self._judge_numbers(name)
        self._judge_spellings()
        task: Task = "outliers"
        target = y = None
        if self.target is not None:
            self._skip_rows_without(self.target)
            task = self._task(self.target)
            target, y = _target(task, self.parsed.pop(self.target), self._raw(self.target))
        self._read_texts(None if target is None or y is None else target.cells(y))
        self._note_columns_left_out()
        if not self.parsed:
            reasons = " ".join(str(note) for note in self.notes if note.action == "left out")
            raise ValueError(f"{self.table.name} has no column to learn from. {reasons}".strip())
        # In order of name, so that the model does not depend on the order of the file's columns.
        values = Values({name: self.parsed[name] for name in sorted(self.parsed, key=lambda n: (name_key(n), n))})
        rows = self.cells[ROW].to_numpy().astype(np.intp)
        return Dataset(task, values, target, y, rows, self.notes, {name: self._raw(name) for name in self.left_out})

    def _named(self, names: Sequence[str]) -> list[str]:
        """The header's spelling of each name. A name may stand for several columns."""
        header = self.table.header
        return [header[j] for name in names for j in places_of(name, header) or self.table.locate([name])]

    def _forced_kinds(self) -> dict[str, Kind]:
        options = self.options
        forced = dict[str, Kind]()
        asked: dict[Kind, Any] = {"number": options.numbers, "category": options.categories, "text": options.texts}
        for kind, names in asked.items():
            for name in self._named(names):
                if forced.setdefault(name, kind) != kind:
                    plural = {"number": "numbers", "category": "categories", "text": "text"}
                    raise ValueError(
                        f"The column {quote(name)} cannot be both {plural[forced[name]]} and {plural[kind]}."
                    )
        if forced.get(self.target or "") == "text":
            raise ValueError(f"The target {quote(self.target)} cannot be free text.")
        return forced

    def _raw(self, name: str) -> pl.Series:
        return self.cells[str(self.places[name])]

    def _others(self, name: str) -> list[Cells]:
        return [cells for other, cells in self.parsed.items() if other != name]

    def _keep(self, rows: Matrix) -> None:
        self.cells = self.cells.filter(rows)
        self.parsed = {name: cells[rows] for name, cells in self.parsed.items()}

    def _parse(self) -> None:
        names = [name for name in self.places if name and name not in self.left_out]
        columns = []
        for column in guess_columns(self.cells[[str(self.places[name]) for name in names]], names):
            name = column.name
            column = replace(column, kind=self.forced[name]) if name in self.forced else column
            if column.kind == "category" and name == self.target and self.options.task != "regression":
                spellings = as_text(self._raw(name)).drop_nulls().n_unique()
                if spellings > 4 * limits.CLASSES:  # Too many to be a few labels spelt in many ways, and slow to code.
                    _check_classes(name, spellings, len(self.cells))
            is_guessed = column.kind == "category" and name != self.target and name not in self.forced
            if is_guessed and (why := useless_text(self._raw(name), name)):
                self.left_out[name] = why
                continue
            columns.append(column if self.options.missing is None else self._with_given_marks(column))
        places = [self.places[column.name] for column in columns]
        self.parsed = {cells.column.name: cells for cells in Parser(self.table, self.cells, columns, places).parse()}
        for name in self.forced.keys() & self.parsed.keys():
            if (cells := self.parsed[name]).unparsed and cells.missing.all():
                raise ValueError(f"The column {quote(name)} holds no numbers, but {listing(dict(cells.unparsed))}.")

    def _with_given_marks(self, column: Column) -> Column:
        given = tuple(map(key, self.options.missing or ()))
        marks = self._marks(column.name) if column.kind == "category" else []
        return replace(column, missing_codes=given, literals=tuple(mark for mark in marks if mark not in given))

    def _marks(self, name: str) -> list[str]:
        """The usual marks for a missing value that a column holds."""
        keys = set(map(key, as_text(self._raw(name)).drop_nulls().unique()))
        return sorted(filter(MISSING.fullmatch, keys - {""}))

    def _skip_totals(self) -> None:
        if self.options.spelling.all_rows:
            return
        numbers = [cells.x for cells in self.parsed.values() if cells.column.kind == "number"]
        if found := Totals().find(numbers, self.cells):
            self.notes.append(skipped_rows(self.cells[ROW].gather(found).to_list(), "totals"))
            self._keep(~np.isin(np.arange(len(self.cells)), found))

    def _judge_numbers(self, name: str) -> None:
        """Numbers may hold codes for no value; or be codes themselves, serial numbers or dates."""
        cells = self.parsed[name]
        if self.options.missing is None and (codes := [f"{code:.15g}" for code in missing_codes(cells.x)]):
            cells = without_codes(replace(cells, column=replace(cells.column, missing_codes=tuple(codes))))
            self.parsed[name] = cells
            self.notes.append(Note("read", name, f"{listing(codes)} as no value (--missing lists the marks yourself)"))
        if cells.inexact:
            some = f"{count(sum(dict(cells.inexact).values()), 'value')} such as {quote(cells.inexact[0][0])}"
            self.notes.append(Note("read", name, f"{some} as the number named"))
        if name in self.forced:
            return
        meaning = "number" if name == self.target else meaning_of_numbers(name, cells.x)
        if meaning == IDENTIFIER:
            self.left_out[name] = IDENTIFIER
            del self.parsed[name]
        elif meaning == "date":
            self.parsed[name] = Cells(Column(name, "date"), from_numbers(cells.x))
            self.notes.append(Note("read", name, "dates (--number keeps the numbers)"))
        elif meaning == "category" or self._are_codes(name):
            column = Column(name, "category", missing_codes=cells.column.missing_codes)
            self.parsed[name] = categories(column, as_text(self._raw(name)))

    def _are_codes(self, name: str) -> bool:
        """Whether one number has two spellings that the rows tell apart, as clauses 2.1 and 2.10 have."""
        if len(self.parsed) > WITNESSES or (name == self.target and self.options.task == "regression"):
            return False
        raw = self._raw(name)
        distinct = len(set(self.parsed[name].x[:300].tolist()))
        if distinct >= MOST_CODES or raw.dtype != pl.String or distinct >= raw.head(300).n_unique():
            return False
        cells = categories(Column(name, "category"), raw)
        pairs = _spelt_alike(cells, number_key) if len(cells.levels) <= MOST_CODES else ()
        for spelt, first, second in pairs:
            if are_told_apart(first, second, self._others(name)):
                self.notes.append(Note("read", name, f"categories, since the rows of {listing(spelt)} differ"))
                return True
        return False

    def _judge_spellings(self) -> None:
        """Merge the spellings that differ in case, unless the rows tell them apart."""
        spelt = {name: cells for name, cells in self.parsed.items() if cells.column.kind == "category"}
        self.parsed |= {name: cells.merged() for name, cells in spelt.items()}
        if self.target in spelt and self.options.missing is None:
            spelt[self.target] = self._with_literal_labels(spelt[self.target])
        for name, cells in spelt.items():
            pairs = {spellings: self._are_two(name, spellings, *rows) for spellings, *rows in _spelt_alike(cells, key)}
            if pairs or name == self.target:
                self.parsed[name] = cells.merged({key(usual) for (usual, _), two in pairs.items() if two})
            if two := [spellings for spellings in pairs if pairs[spellings]]:
                self.notes.append(Note("read", name, f"{listing(two[0])} as two categories (--ignore-case makes one)"))
            if one := [spellings for spellings in pairs if spellings[1] not in self.parsed[name].levels]:
                more = f", and {count(len(one) - 1, 'more spelling')} likewise" if len(one) > 1 else ""
                self.notes.append(Note("read", name, f"{quote(one[0][1])} as {quote(one[0][0])}{more}"))

    def _are_two(self, name: str, spellings: tuple[str, str], first: Index, second: Index) -> bool:
        if self.options.match_case is not None:
            return self.options.match_case
        if name == self.target and len(self.parsed[name].levels) == 1 and len(spellings[0]) <= 3:
            return True  # Or there would be only one class.
        # A word that changes its case partway down the file was typed by someone else from there on.
        is_retyped = len(spellings[0]) > 2 and (first[-1] < second[0] or second[-1] < first[0])
        gap = CLEAR_GAP if len(spellings[0]) <= 3 else FULL_GAP  # Case matters in codes, and seldom in words.
        return not is_retyped and are_told_apart(first, second, self._others(name), gap)

    def _with_literal_labels(self, cells: Cells) -> Cells:
        """A target's NA is a class, such as North America, if its rows are unlike those of every other class."""
        name = cells.column.name
        marks = [mark for mark in self._marks(name) if mark.isalpha()] if cells.missing.any() else []
        # Among other abbreviations it is likely. Elsewhere it takes more.
        gap = CLEAR_GAP if all(re.fullmatch("[A-Z]{2,5}|[A-Z][a-z]?", level) for level in cells.levels) else FULL_GAP
        for mark in marks:
            literal = categories(replace(cells.column, literals=(mark,)), as_text(self._raw(name)))
            own = np.flatnonzero(cells.missing & ~literal.missing)
            commonest = np.argsort(-np.bincount(cells.x + 1)[1:])[:5]
            # A class may lie between the others, so it need not stand as clear of them all as of each.
            rivals = [(~cells.missing, CLEAR_GAP), *((cells.x == level, gap) for level in commonest)]
            if all(are_told_apart(own, np.flatnonzero(rows), self._others(name), by) for rows, by in rivals):
                spelt = quote(literal.levels[literal.x[own[0]]])
                self.notes.append(Note("read", name, f"{spelt} as a class (--missing {spelt} skips its rows)"))
                return literal
        return cells

    def _skip_rows_without(self, name: str) -> None:
        absent = self.parsed[name].missing
        if absent.all():
            raise ValueError(f"The target {quote(name)} has no values.")
        if absent.any():
            marks = as_text(self._raw(name).filter(absent)).str.strip_chars().drop_nulls().unique().sort().to_list()
            spelt = f" ({listing(filter(None, marks), 'or')})" if any(marks) else ""
            rows = f"{count(absent.sum(), 'row')} with no {quote(name)}{spelt}"
            levels = self.parsed[name].levels
            if spelt and (len(levels) == 1 or (levels and absent.mean() >= CLASS_SIZED)):
                rows += ". If that is a class, give --missing ''"
            self.notes.append(note := Note("skipped", None, rows))
            self._keep(~absent)
            if len(levels) == 1 and spelt:
                raise ValueError(f"The target {quote(name)} has only the label {quote(levels[0])}. {note}")

    def _task(self, name: str) -> Task:
        cells = self.parsed[name]
        task = self.options.task or task_of(cells, self._others(name))
        if not self.options.task and task != task_of(cells, []):
            why = "a quantity, not numbered classes (--task classification makes classes)"
            if task == "classification":
                why = "classes, since near values have unlike rows (--task regression makes a quantity)"
            self.notes.append(Note("read", name, why))
        return task

    def _read_texts(self, target: Cells | None) -> None:
        """Free text is used if there is nothing else, or if its words tell of the target. Names would only be noise."""
        rows = sample(len(self.cells))
        is_needed = not self.parsed
        for name in [name for name, why in self.left_out.items() if why == FREE_TEXT]:
            column = Column(name, "text")
            text = as_text(self._raw(name))
            if is_needed or (target and words_tell(words(column, text.gather(rows)), target[rows])):
                self.parsed[name] = words(column, text)
                del self.left_out[name]

    def _note_columns_left_out(self) -> None:
        for j, name in enumerate(self.table.header):
            if name in self.left_out:
                self.notes.append(Note("left out", name, self.left_out[name]))
            elif not name and self.cells[str(j)].count():
                self.notes.append(Note("left out", f"column {j + 1}", "it has no name"))


def _spelt_alike(cells: Cells, form: Any) -> Iterator[tuple[tuple[str, str], Index, Index]]:
    """Each level that shares its `form` with a commoner one: the two spellings, and the rows of each."""
    if len(set(map(form, cells.levels))) == len(cells.levels):
        return
    order = np.argsort(cells.x, kind="stable")
    rows = np.split(order, cells.x[order].searchsorted(np.arange(len(cells.levels))))[1:]
    commonest: dict[str, int] = {}
    for i in sorted(range(len(rows)), key=lambda i: (-len(rows[i]), cells.levels[i])):
        if (usual := commonest.setdefault(form(cells.levels[i]), i)) != i and len(rows[i]):
            yield (cells.levels[usual], cells.levels[i]), rows[usual], rows[i]


def task_of(cells: Cells, features: Sequence[Cells]) -> Task:
    """Classes for text, and for a few numbers that repeat unless the `features` show a quantity.

    >>> [task_of(Cells(Column("y", "number"), y), []) for y in (np.arange(9.0) % 3, np.arange(9.0))]
    ['classification', 'regression']
    """
    if cells.column.kind == "category" or len(distinct := np.unique(cells.x)) <= 2:
        return "classification"
    if len(distinct) > min(limits.CLASSES, len(cells.x) / 3) or np.any(distinct % 1):
        return "regression"
    if _CLASS_NAME.search(key(cells.column.name)):
        return "classification"
    if len(distinct) > MOST_NUMBERED_CLASSES:
        is_numbered = distinct[0] in (0, 1) and distinct[-1] - distinct[0] < len(distinct)
        return "classification" if is_numbered and are_unordered(cells.x, features) else "regression"
    return "regression" if is_quantity(cells.x, features) else "classification"


def _target(task: Task, cells: Cells, raw: pl.Series) -> tuple[Target, Matrix]:
    """The target of a task, and its values."""
    name = cells.column.name
    kind = cells.column.kind
    if kind == "date" and task != "classification":
        raise ValueError(f"The target {quote(name)} holds dates. Predict a number of days, or a class, instead.")
    if task == "regression":
        if kind == "category":
            raise ValueError(f"Regression needs numbers, but the target {quote(name)} holds {listing(cells.levels)}.")
        return Target(cells.column), cells.x
    if kind != "category":
        _check_classes(name, len(np.unique(cells.x)), len(cells.x))
        cells = categories(Column(name, "category", missing_codes=cells.column.missing_codes), as_text(raw)).merged()
    used = np.bincount(cells.x, minlength=len(cells.levels)) > 0  # A row of totals may have had a label of its own.
    levels = [level for level, is_used in zip(cells.levels, used) if is_used]
    _check_classes(name, len(levels), len(cells.x))
    return Target(cells.column, _typed(levels, raw.dtype)), cells.x if used.all() else (used.cumsum() - 1)[cells.x]


def _check_classes(name: str, classes: int, rows: int) -> None:
    """Refuse a target whose labels no classifier can learn."""
    if classes > limits.CLASSES or classes > max(10, rows / 2):
        raise ValueError(
            f"The target {quote(name)} has {count(classes, 'different label')} in {count(rows, 'row')}; the limit is "
            f"{limits.CLASSES}, with two rows or more to a label. If it is a quantity, give --task regression; "
            "if it is an identifier, pick another target; otherwise group the rare labels."
        )


def _typed(levels: Sequence[str], dtype: pl.DataType) -> tuple[Any, ...]:
    """Labels in the type that the user's frame has them in."""
    if dtype == pl.Boolean:
        return tuple(level == "true" for level in levels)
    return tuple(map(int if dtype.is_integer() else float if dtype.is_float() else str, levels))


def example(name: str) -> tuple[pl.DataFrame, str]:
    """A bundled table and the name of its target.

    >>> table, target = example("iris")
    >>> table.shape, target
    ((150, 5), 'species')
    """
    if name not in EXAMPLES:
        raise ValueError(f"There is no example {quote(name)}. The examples are {listing(EXAMPLES)}.")
    check_fork()
    from sklearn import datasets

    found = getattr(datasets, f"load_{name.replace('-', '_')}")()
    table = pl.DataFrame(found.data, schema=list(map(str, found.feature_names)), orient="row")
    return table.with_columns(pl.Series(EXAMPLES[name], found.target_names[found.target])), EXAMPLES[name]
