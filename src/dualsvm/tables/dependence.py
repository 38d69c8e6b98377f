"""Which rows depend on each other: those of one subject, copies of one row, and neighbours in time."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from dualsvm.rows import Index, Matrix, Vector
from dualsvm.tables.columns import Cells, Column, Values, as_text, sample
from dualsvm.tables.columns.dates import YEARS, days, read_dates
from dualsvm.tables.columns.meaning import guess_columns, is_code
from dualsvm.tables.dataset import Dataset
from dualsvm.tables.evidence import indicators
from dualsvm.tables.messages import count, listing, quote
from dualsvm.tables.options import Options
from dualsvm.tables.spellings import key, locate, number_key

SAMPLE = 20_000  # Rows among which subjects are looked for. Of a million, that leaves hundreds of pairs.
WITNESSES = 40  # Columns that are asked whether a code is a subject.
CONSTANT = 0.98  # Shares of a column's variance that lie between subjects, if it is constant within each,
ALIKE = 0.6  # if it is far more alike within each,
RELATED = 0.2  # and if it is related at all.
CROWDED = 0.3  # A value in so large a share of the rows is a default, such as a count of 0, and no one subject.
FEWEST = 5  # Subjects: one for each fold.
SEVERAL = 10  # Values. Fewer may as well be species or sites, however alike the rows of each are.
MANY = 20  # Values. Fewer are an ordinary category, unless a name or a constant number says otherwise.
IN_ORDER = 0.9  # The share of the changes of time that go one way. A file may start again for each shop.
SORTED = 2 / 3  # The same share, for a measurement by which each batch of rows was sorted.
WANDERING = 0.6  # The step to the next row, as a share of that to a far one. It is 1 for independent rows.
SHORTEST_SERIES = 60  # Rows. Fewer wander by chance.
FEW_COPIES = 0.03  # A share of the rows that cannot flatter a score by more than it is uncertain.
NEAR_COPY_CELLS = 2_000_000  # To look for copies but for one column takes a sort for each column.
SKETCH = 4096  # Fingerprints of its training rows that a model keeps.

_SUBJECT_NAME = re.compile(
    r"^(?!.*[\W_](per|in|by)[\W_])"  # "Orders per customer" is an amount.
    r"(.*[\W_])?(patient|subj(ect)?|participant|person|individual|respondent|user|customer|client|student|speaker"
    r"|author|writer|player|animal|donor|household|family|pid)([\W_]?(id|no|nr|num|number|code|name|#))?$|^name$"
)
_TIME_NAME = re.compile(
    r"(^|[\W_])(year|date|timestamp)$|^(yr|time|day|week|month|quarter|period|t)([\W_]?(no|number|id|index|step|\(.*\)))?$"
)


@dataclass(frozen=True, eq=False)
class Dependence:
    """Rows with one number in `groups` stay on one side of a split. Given a `time`, the latest are tested."""

    kind: Literal["random", "group", "copies", "time"] = "random"
    column: str | None = None
    reason: str = ""
    groups: Index | None = None
    time: Vector | None = None
    subject: str | None = None  # The column of the groups. It is no feature.
    has_copies: bool = False
    doubt: str = ""  # What hints at a dependence that the split ignores.

    def __getitem__(self, rows: Index) -> "Dependence":
        groups, time = (None if x is None else x[rows] for x in (self.groups, self.time))
        return replace(self, groups=groups, time=time)


def find_dependence(dataset: Dataset, options: Options, is_tested_apart: bool = False) -> Dependence:
    """What the options say, or else what the rows show.

    If the test rows have a file of their own, only a search's folds are at stake, and only plain evidence counts.
    """
    if options.split == "random":
        return Dependence(reason="you asked")
    found = Dependence() if is_tested_apart else _copies(dataset)
    wants_time = options.time is not None or options.split == "time"
    if options.group is not None:
        name = _spelt(options.group, dataset)
        found = Dependence("group", name, "you asked", _groups(_column(name, dataset)), subject=name)
    elif not wants_time and (subject := _subject(dataset, lenient=options.split == "group")):
        name = subject.name
        if subject.is_sure:
            groups = _joined(_groups(_column(name, dataset)), found.groups)
            return replace(found, kind="group", column=name, reason=subject.reason, groups=groups, subject=name)
        advice = f"if new rows will have other values of it, give --group {quote(name)}"
        found = replace(found, doubt=f"those of each {quote(name)} are alike ({advice})")
    elif options.split == "group":
        raise ValueError("No column shows which rows belong together. Name one with --group.")
    if options.time is not None:
        cells = _column(_spelt(options.time, dataset), dataset)
        if cells.column.kind not in ("number", "date"):
            raise ValueError(f"--time needs dates or numbers, but {quote(options.time)} holds {listing(cells.levels)}.")
        return replace(found, kind="time", column=cells.column.name, reason="you asked", time=cells.x)
    if wants_time or found.kind != "group":
        for cells in _times(dataset):
            if why := _shows_time(cells, None if is_tested_apart else dataset.y, wants_time):
                return replace(found, kind="time", column=cells.column.name, reason=why, time=cells.x)
    if wants_time:
        return replace(found, kind="time", column=None, reason="you asked", time=dataset.rows.astype(float))
    if found.kind == "group" or is_tested_apart or not _target_wanders(dataset):
        return found
    do_wander = _features_wander(dataset)
    if do_wander and not found.doubt and not any(map(_is_sorted, _features(dataset).values())):
        return replace(found, kind="time", reason="each row is like the one before", time=dataset.rows.astype(float))
    if dataset.task == "classification" and not do_wander:  # Ordinary tables often have their classes in runs.
        return found
    doubt = "each one's target is near the last one's (if they are in order of time, give --split time)"
    return replace(found, doubt=found.doubt or doubt)


def without_subject(dataset: Dataset, subject: str | None) -> Dataset:
    """The rows without the subject's code, or any other name for it: new subjects will have new ones."""
    if subject is None:
        return dataset
    groups = _groups(_column(subject, dataset))
    for name, cells in _features(dataset).items():
        is_label = cells.column.kind == "category" and not cells.missing.any()
        if name == subject or (is_label and _is_alias(cells, groups)):
            dataset = dataset.without(name, "it tells whose each row is")
    return dataset


def _is_alias(cells: Cells, groups: Index) -> bool:
    """Whether a column of categories names the groups, but for a few namesakes."""
    size = groups.max() + 1
    if min(size, len(cells.levels)) < 0.9 * max(size, len(cells.levels)):
        return False
    of_group = np.empty(size, cells.x.dtype)
    of_group[groups] = cells.x
    return bool(np.mean(of_group[groups] == cells.x) >= CONSTANT)


def _features(dataset: Dataset) -> dict[str, Cells]:
    return dataset.values.columns if isinstance(dataset.values, Values) else {}


def _spelt(name: str, dataset: Dataset) -> str:
    names = [*_features(dataset), *dataset.aside]
    return names[locate([name], names, "The table")[0]]


def _column(name: str, dataset: Dataset, rows: Any = slice(None)) -> Cells:
    """A feature's values. A column that was left out is read without complaint, since only its order matters."""
    if name in _features(dataset):
        return _features(dataset)[name][rows]
    raw = dataset.aside[name][rows]
    (column,) = guess_columns(raw.to_frame(), [name])
    if column.kind == "date":
        typed = raw.dtype != pl.String
        return Cells(column, days(raw) if typed else read_dates(raw, lambda cell, seen: seen or "day-first"))
    text = as_text(raw).str.strip_chars().str.to_lowercase()
    x = text.cast(pl.Float64, strict=False).to_numpy()
    if column.kind == "number" and np.mean(np.abs(x) < 2**53) > 0.9:
        return Cells(column, x)
    if text.n_unique() == len(text):  # The last part of P07_3 or anna_take3.wav may number the rows of a subject.
        text = text.str.replace(r"^(.+)[-_./][a-z]*[0-9]{1,3}([.][a-z][a-z0-9]{1,3})?$", "$1")
    codes = text.replace("", None).rank("dense").fill_null(0).to_numpy().astype(np.intp) - 1
    return Cells(Column(name, "category"), codes, tuple(text.drop_nulls().head(50)))


def _groups(cells: Cells) -> Index:
    """The groups, numbered as they first appear. A row with no value is a group of its own."""
    if cells.column.kind == "text":
        raise ValueError(f"The column {quote(cells.column.name)} is free text, and cannot say which rows go together.")
    codes = np.unique(cells.x, return_inverse=True)[1]
    return _numbered(np.where(cells.missing, -1 - np.arange(len(codes)), codes))


def _numbered(codes: Matrix) -> Index:
    _, first, group = np.unique(codes, return_index=True, return_inverse=True)
    return first.argsort().argsort()[group]


def _joined(groups: Index, copies: Index | None) -> Index:
    """Subjects that are copies of each other, pasted again under a new code, are one group."""
    if copies is None:
        return groups
    sums = np.zeros(groups.max() + 1, np.uint64)
    np.add.at(sums, groups, _mixed(copies.astype(np.uint64) + np.uint64(1)))
    return _numbered(sums[groups])


# Subjects


class _Subject(NamedTuple):
    """A column that may tell whose each row is. The greater of two is the likelier."""

    is_sure: bool
    is_named: bool
    strength: float  # How much of the table it accounts for.
    name: str
    reason: str


def _subject(dataset: Dataset, lenient: bool) -> _Subject | None:
    """The column that best tells whose each row is. If `lenient`, a name or a doubt is enough."""
    features = _features(dataset)
    if not features:
        return None
    rows = sample(len(dataset.rows), SAMPLE)
    prints = fingerprints(dataset.values[rows], dataset[rows].target_cells)
    rows = rows[np.sort(np.unique(prints, return_index=True)[1])]  # Copies show nothing.
    asked = [cells for cells in features.values() if cells.column.kind in ("number", "category")]
    asked = [asked[j][rows] for j in sample(len(asked), WITNESSES)]
    witnesses = _Witnesses(asked, dataset.target_cells and dataset.target_cells[rows])
    found = []
    for name in [*dataset.aside, *(features if len(features) > 1 else ())]:
        is_named = bool(_SUBJECT_NAME.search(key(name))) or (lenient and is_code(name))
        if len(features) > 5 * WITNESSES and name in features and not (is_named or is_code(name)):
            continue
        cells = _column(name, dataset, rows)
        if not _could_be_subjects(cells, is_named):
            continue
        if subject := witnesses.evidence(cells, is_named, is_feature=name in features):
            found.append(subject._replace(is_sure=subject.is_sure or lenient))
        elif lenient and is_named:
            found.append(_Subject(True, True, 0.0, name, "you asked"))
    return max(found, default=None)


def _could_be_subjects(cells: Cells, is_named: bool) -> bool:
    """Whether a column's values repeat, and could be labels that measure nothing."""
    name = cells.column.name
    kind = cells.column.kind
    if kind not in ("number", "category") or _TIME_NAME.search(key(name)):
        return False
    x = cells.x[~cells.missing]
    if 2 * len(x) < len(cells.x) or np.any(x % 1):
        return False
    distinct, sizes = np.unique(x, return_counts=True)
    if len(distinct) < FEWEST or len(x) - len(distinct) < 10:
        return False
    if sizes.max() > CROWDED * len(x) and not is_named:
        return False
    if kind == "category" or is_named or is_code(name) or _are_serial(x):
        return True
    return distinct[-1] >= 100 and np.mean(distinct % 5 == 0) < 0.5 and not _are_years(x)  # Amounts are often round.


def _are_serial(x: Vector) -> bool:
    """Whether whole numbers count up from a round start, are all long and as long, or follow the file's order."""
    distinct = np.unique(x := x[~np.isnan(x)])
    counts_up = distinct[0] % 100 in (0, 1) and len(distinct) >= 0.9 * (distinct[-1] - distinct[0] + 1)
    are_long = distinct[0] >= 100_000 and distinct[-1] < 10 * distinct[0] and np.mean(distinct % 10 == 0) < 0.3
    return bool(counts_up or ((are_long or np.all(np.diff(x) >= 0)) and not _are_years(x)))


class _Witnesses:
    """The columns that are asked whether a code is a subject, by the share of their variance between its groups."""

    def __init__(self, features: list[Cells], target: Cells | None) -> None:
        self.target = target.column.name if target else ""
        self.columns = {cells.column.name: cells for cells in (*features, *filter(None, [target]))}
        self.indicators = cache(lambda name: indicators(self.columns[name]))

    def evidence(self, code: Cells, is_named: bool, is_feature: bool) -> _Subject | None:
        """Why `code` stands for subjects, if it does or may."""
        name = code.column.name
        groups = _groups(code)
        size = groups.max() + 1
        is_many = size >= MANY
        if self.target and _is_alias(self.columns[self.target], groups):  # No class can be held out whole.
            return None
        may_measure = code.column.kind == "number" and not is_code(name)
        is_arbitrary = may_measure and not is_named and not _are_serial(code.x)
        if is_named:  # "Family" may as well hold its size, unless the file goes through them one by one.
            may_measure &= not is_many and _changes(groups) >= size
        shares = dict(self._shares(code, groups, may_measure, [self.target] if self.target else []))
        of_target = shares.get(self.target, 0)
        is_few = size < SEVERAL and not is_named
        # As for most columns, so it is asked first.
        if (is_arbitrary and not is_many) or ((is_arbitrary or is_few) and of_target < RELATED):
            return None
        features = dict(self._shares(code, groups, may_measure, [c for c in self.columns if c != self.target]))
        shares = features | shares
        constant = [other for other, share in shares.items() if share >= CONSTANT]
        alike = [other for other, share in features.items() if share >= ALIKE]
        mean_share = sum(features.values()) / max(1, len(features))
        measures = sum(self._distinct(other) >= 5 for other in constant)
        are_alike = not is_arbitrary and len(alike) >= max(3, len(features) / 2)
        are_small = is_many and size**2 >= len(groups)  # There are more groups than rows in each.
        if is_named:
            # As a feature, the code itself would tell a model whose row it is.
            is_subject = bool(alike) or mean_share > RELATED or of_target >= (RELATED if is_feature else ALIKE)
        elif is_arbitrary:  # A price fixes its product's weight too. So only what varies within a group counts.
            varying = [other for other in alike if self._distinct(other) > 1.5 * size]
            is_subject = len(varying) >= max(3, len(features) / 2)
        elif is_few:
            is_subject = False
        elif is_code(name) or all(re.search(r"\d", level) for level in code.levels[:50]):
            # That each of a few shops lies in one region, or each of a few grades has one rate, shows too little.
            is_subject = self.target in constant or (is_many and len(constant) >= 2)
            is_subject |= measures > 0 and (is_many or is_code(name) or len(alike) >= 2)
            is_subject |= len(alike) >= max(2, min(4, len(features) / 2))
            is_subject |= are_small and of_target >= ALIKE and (len(alike) >= 2 or mean_share >= 2 * RELATED)
        elif are_small:  # Words.
            is_fixed = measures > 1 or (self.target in constant and bool(alike))
            is_subject = is_fixed or len(alike) >= max(2, (len(features) + 1) / 2)
        else:
            is_subject = is_many and len(alike) >= max(4, 0.8 * len(features))
        # A model would only have to tell the groups apart.
        is_subject |= are_alike and self.target in constant and self._can_hold_out(groups)
        if not (is_subject or (are_alike and of_target >= RELATED)):
            return None
        fixed = f"{listing(constant, most=3)} {'are' if len(constant) > 1 else 'is'} constant within each"
        reason = fixed if constant else "the rows of each are alike"
        return _Subject(is_subject, is_named, sum(shares.values()), name, reason)

    def _can_hold_out(self, groups: Index) -> bool:
        """Whether each class has a second group to be learnt from."""
        target = self.columns[self.target]
        of_group = target.x[np.unique(groups, return_index=True)[1]]
        return not target.levels or 1 not in np.bincount(of_group)

    def _distinct(self, name: str) -> int:
        """How many values a feature of numbers has. For any other column, 0."""
        cells = self.columns[name]
        return len(np.unique(cells.x)) if cells.column.kind == "number" and name != self.target else 0

    def _shares(self, code: Cells, groups: Index, may_measure: bool, names: list[str]) -> Iterator[tuple[str, float]]:
        sizes = np.bincount(groups)
        repeats = len(groups) - len(sizes)
        in_order = np.argsort(code.x[np.unique(groups, return_index=True)[1]])
        for name in names:
            X = self.indicators(name)
            differing = repeats * np.mean(X[:, 0] != np.median(X[:, 0]))  # A rare flag is constant by chance.
            if name == code.column.name or _is_alias(self.columns[name], groups) or differing < 4:
                continue
            means = np.column_stack([np.bincount(groups, x) / sizes for x in X.T])
            share = 1 - np.sum((X - means[groups]) ** 2) / repeats / X.var(axis=0).sum()
            # What changes smoothly with a number, as a band of age does, shows that the number is a quantity.
            steps = np.diff(means[in_order], axis=0)
            is_smooth = may_measure and (np.mean(steps**2) < 0.6 * means.var(axis=0).mean() or np.all(steps >= 0))
            yield name, 0.0 if is_smooth or share < 3 / np.sqrt(repeats) < CONSTANT else float(share)


# Time


def _times(dataset: Dataset) -> Iterator[Cells]:
    """The columns of dates, and then those of numbers that are named or written as times."""
    heads = {name: raw.head(200) for name, raw in dataset.aside.items()}
    columns = [cells.column for cells in _features(dataset).values()]
    columns += guess_columns(pl.DataFrame(list(heads.values())), list(heads))
    for column in sorted(columns, key=lambda column: column.kind):
        name = column.name
        is_time = column.kind == "date"
        if column.kind == "number":
            is_time = bool(_TIME_NAME.search(key(name)))
            is_time |= name not in heads and _are_years(_features(dataset)[name].x)
        if is_time and (cells := _column(name, dataset)).column.kind != "category":
            yield cells


def _are_years(x: Vector) -> bool:
    """Whether numbers look like years, or like years with their months: 2024 or 202401."""
    if x[0] < YEARS[0] or not len(x := x[~np.isnan(x)]) or np.any(x % 1):
        return False
    years = x // 100 if np.all((x % 100 >= 1) & (x % 100 <= 12) & (x > YEARS[1])) else x
    return bool(YEARS[0] <= years.min() and years.max() < YEARS[1])


def _shows_time(cells: Cells, y: Matrix | None, is_asked: bool) -> str | None:
    """Why the rows are a series in this time, if they are."""
    known = ~cells.missing
    is_date = cells.column.kind == "date"
    time = cells.x[known]
    if is_asked and is_date and _changes(time):
        return "you asked"
    if len(time) < 0.9 * len(known) or len(np.unique(time[sample(len(time))])) < 5:
        return None
    # Other numbers, such as months, go round in circles.
    starts_again = is_date or _are_years(time) or "year" in key(cells.column.name)
    if _one_way(time) >= (IN_ORDER if starts_again else 1):
        return "the rows are in that order"
    if not is_date or y is None:
        return None
    _, moment, sizes = np.unique(time, return_inverse=True, return_counts=True)
    is_series = _wanders(np.bincount(moment, y[known]) / sizes)
    return "the target on one date is near that on the next" if is_series else None


def _target_wanders(dataset: Dataset) -> bool:
    """Whether the target wanders down the file. So it does in time, but also along a road, or by a sorted column."""
    if dataset.y is None:
        return False
    y = dataset.y[:SAMPLE]
    if dataset.task == "regression":
        return _one_way(y) < IN_ORDER and _wanders(y)
    shares = np.bincount(y) / len(y)
    by_chance = len(y) * (1 - shares @ shares)
    are_in_runs = 3 * len(shares) <= _changes(y) < WANDERING * by_chance  # Fewer runs are a sort by class.
    return len(y) >= SHORTEST_SERIES and bool(are_in_runs)


def _features_wander(dataset: Dataset) -> bool:
    """Whether most measurements wander down the file."""
    head = dataset[np.arange(len(dataset.rows))[:SAMPLE]]
    numbers = [cells for cells in _features(head).values() if cells.column.kind == "number"]
    votes = []
    for cells in (numbers[j] for j in sample(len(numbers), WITNESSES)):
        x = cells.x[~cells.missing]
        if len(np.unique(x)) <= MANY or _one_way(x) >= IN_ORDER:  # A setting, or an axis of a grid.
            continue
        if head.y is not None and head.task == "classification":  # A run of one class is alike in any case.
            y = head.y[~cells.missing]
            x = x - np.bincount(y, x)[y] / np.bincount(y)[y]
        votes.append(_wanders(x))
    return 2 * sum(votes) > len(votes)


def _is_sorted(cells: Cells) -> bool:
    """Whether the file is sorted by a column that is no clock. A clock ticks evenly."""
    if cells.column.kind == "text":
        return False
    x = cells.x[~cells.missing]
    if cells.column.kind == "category":
        return 0 < _changes(x) < len(np.unique(x))
    if _one_way(x) < SORTED:
        return False
    steps = np.abs(np.diff(x))
    steps = steps[steps > 0]
    return bool(np.mean(np.isclose(steps, np.median(steps), rtol=0.1)) < 0.5)


def _wanders(x: Vector) -> bool:
    """Whether each value is far nearer to the next than to those a little further on, beyond any slow trend."""
    if len(x) < SHORTEST_SERIES:
        return False

    def step(lag: int) -> float:
        steps = x[lag:] - x[:-lag]
        return float(np.mean(np.abs(steps - np.median(steps))))

    far = max(8, len(x) // 40)
    return step(1) < WANDERING * max(step(far), step(far * 2 // 3))  # One lag may be the period of a cycle.


def _changes(x: Vector) -> int:
    return int(np.count_nonzero(np.diff(x)))


def _one_way(x: Vector) -> float:
    """The share of the changes that go the commoner way."""
    steps = np.diff(x)
    return int(max(np.sum(steps > 0), np.sum(steps < 0))) / max(1, _changes(x))


# Copies


def fingerprints(values: Any, target: Cells | None, by_chance: bool = False) -> Matrix:
    """64 bits for each row, the same for equal rows on any machine.

    `by_chance` shuffles each column within each class first, to show how many rows would be equal if that were all
    that the columns had in common.
    """
    rng = np.random.default_rng(0)
    n = values.shape[0]
    classes = target.x if by_chance and target and target.levels else np.zeros(0)
    total = np.zeros(n, np.uint64)
    columns = list(values.columns.values()) if isinstance(values, Values) else []
    if not columns:
        rows = rng.integers(n, size=values.nnz) if by_chance else np.arange(n).repeat(np.diff(values.indptr))
        np.add.at(total, rows, _mixed(_mixed(_bits(values.data)) + values.indices.astype(np.uint64)))
    for cells in (*columns, *filter(None, [target])):
        bits = _cell_bits(cells)
        if by_chance and cells.column.kind == "text":  # Two people seldom write the same sentence.
            bits = rng.integers(2**63, size=n, dtype=np.uint64)
        if by_chance:
            order = rng.permutation(n)
            bits = bits[order[classes[order].argsort(kind="stable")] if len(classes) else order]
        total = _mixed(total) + _mixed(bits)
    return total


def _cell_bits(cells: Cells) -> Matrix:
    levels = np.array([zlib.crc32(number_key(level).encode()) for level in cells.levels] + [0], np.uint64)
    if cells.column.kind == "text":
        return (cells.x > 0) @ _mixed(levels[:-1])
    return levels[cells.x] if cells.column.kind == "category" else _bits(cells.x)


def _bits(x: Vector) -> Matrix:
    return np.where(np.isnan(x), np.inf, x + 0.0).view(np.uint64)  # One pattern for NaN, and one for 0.


def _mixed(bits: Matrix) -> Matrix:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def _copies(dataset: Dataset) -> Dependence:
    """Group the rows that are equal but for one column, as in replicates and merged files; or else wholly equal."""
    values = dataset.values
    target = dataset.target_cells
    groups = None
    if odd := _odd_column(dataset):
        others = Values({name: cells for name, cells in values.columns.items() if name != odd})
        groups = _equal_rows(others, target if odd in values.columns else None, is_whole=False)
    but = "" if groups is None else f" but for {quote(odd)}"
    if groups is None:
        groups = _equal_rows(values, target, is_whole=True)
    if groups is None:
        return Dependence()
    reason = f"{count(len(groups) - groups.max() - 1, 'row')} of the table repeat another{but}"
    return Dependence("copies", None, reason, groups, has_copies=True)


def _odd_column(dataset: Dataset) -> str | None:
    """The column without which many more rows are equal, if there is one."""
    features = _features(dataset)
    if len(features) < 3 or len(features) * len(dataset.rows) > NEAR_COPY_CELLS:
        return None
    columns = [*features.values(), *filter(None, [dataset.target_cells])]
    parts = [_mixed(_cell_bits(cells) + np.uint64(j)) for j, cells in enumerate(columns)]
    total = np.sum(parts, axis=0)
    gains = _changes(np.sort(total)) - np.array([_changes(np.sort(total - part)) for part in parts])
    return columns[gains.argmax()].column.name if gains.max() > FEW_COPIES * len(total) else None


def _equal_rows(values: Any, target: Cells | None, is_whole: bool) -> Index | None:
    """The groups of equal rows, if there are more than chance would give. Parts of rows need more evidence."""
    prints = fingerprints(values, target)
    sizes = np.unique(prints, return_counts=True)[1]
    is_common = sizes > max(10, len(prints) / 20)  # Nobody pastes a row so often: it is a common case.
    copies = int(np.sum(sizes[~is_common] - 1))
    if copies < max(3, FEW_COPIES * len(prints)):
        return None
    by_chance = len(prints) - len(np.unique(fingerprints(values, target, by_chance=True)))
    are_many = copies >= 4 * by_chance
    # For rows drawn independently from any distribution, Cauchy and Schwarz bound the number that occur k times.
    f = np.bincount(sizes, minlength=7)
    is_pasted = any(k * f[k] ** 2 > 3 * (k + 1) * (f[k - 1] + 3) * (f[k + 1] + 3) for k in range(2, 6))
    if not (are_many or is_pasted if is_whole else are_many and is_pasted):
        return None
    group = np.unique(prints, return_inverse=True)[1]
    return _numbered(np.where(is_common[group], -1 - np.arange(len(group)), group))


@dataclass(frozen=True, eq=False)
class Sketch:
    """The smallest fingerprints of a model's training rows, which are a fair sample of them."""

    smallest: np.ndarray
    total: int  # Of all the fingerprints, modulo 2^63.
    chance: float  # The share of truly new rows that would equal a training row.

    @classmethod
    def of(cls, prints: Matrix, has_copies: bool) -> "Sketch":
        distinct, sizes = np.unique(prints, return_counts=True)
        # Good and Turing: a new row is unlike all the others as often as a row occurs just once.
        chance = 0.0 if has_copies else 1 - float(np.sum(sizes == 1)) / len(prints)
        return cls(distinct[:SKETCH].copy(), int(prints.sum()) % 2**63, chance)

    def share_seen(self, prints: Matrix) -> float:
        """The share of some rows that the model was trained on; or 0, if chance could account for it."""
        if int(prints.sum()) % 2**63 == self.total:
            return 1.0
        asked = prints[prints <= self.smallest[-1]] if len(self.smallest) == SKETCH else prints
        seen = int(np.isin(asked, self.smallest).sum())
        expected = len(asked) * self.chance
        return seen / len(asked) if seen > expected + 3 * np.sqrt(expected) + len(asked) / 10 + 1 else 0.0
