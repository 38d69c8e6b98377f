"""Which rows depend on each other: those of one subject, copies of one row, and neighbours in time."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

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
MANY = 20  # Values. Fewer are an ordinary category, unless a name or a constant number says otherwise.
IN_ORDER = 0.9  # The share of the changes of time that go one way. A file may start again for each shop.
FEW_COPIES = 0.03  # A share of the rows that cannot flatter a score by more than it is uncertain.
SKETCH = 4096  # Fingerprints of its training rows that a model keeps.

_SUBJECT_NAME = re.compile(
    r"(^|[\W_])(patient|subj(ect)?|participant|person|individual|respondent|user|customer|client|student|speaker"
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
        name, reason = subject
        groups = _joined(_groups(_column(name, dataset)), found.groups)
        return replace(found, kind="group", column=name, reason=reason, groups=groups, subject=name)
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
    return found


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
    if text.n_unique() == len(text):  # The last part of P07_3 may number the rows of P07.
        text = text.str.replace(r"^(.*[0-9].*)[-_./][a-z]*[0-9]{1,3}$", "$1")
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


def _subject(dataset: Dataset, lenient: bool) -> tuple[str, str] | None:
    """The column that best tells whose each row is, and the evidence for it."""
    features = _features(dataset)
    if not features:
        return None
    rows = sample(len(dataset.rows), SAMPLE)
    rows = rows[np.sort(np.unique(_fingerprints_of(dataset[rows]), return_index=True)[1])]  # Copies show nothing.
    asked = [cells for cells in features.values() if cells.column.kind in ("number", "category")]
    asked = [asked[j][rows] for j in sample(len(asked), WITNESSES)]
    target = dataset.target_cells and dataset.target_cells[rows]
    found = []
    witnesses = None
    for name in [*dataset.aside, *(features if len(features) > 1 else ())]:
        is_named = bool(_SUBJECT_NAME.search(key(name))) or (lenient and is_code(name))
        if len(features) > 5 * WITNESSES and name in features and not (is_named or is_code(name)):
            continue
        cells = _column(name, dataset, rows)
        if not _could_be_subjects(cells, is_named):
            continue
        witnesses = witnesses or _Witnesses(asked, target)
        reason, strength = witnesses.evidence(cells, is_named, is_feature=name in features)
        if reason or (lenient and is_named):
            found.append((is_named, strength, name, reason or "you asked"))
    return max(found)[2:] if found else None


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
    if len(distinct) < (5 if is_named else 10) or len(x) - len(distinct) < 10:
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
        self.columns = {c.column.name: (c, indicators(c)) for c in (*features, *filter(None, [target]))}
        self.distinct = {c.column.name: len(np.unique(c.x)) for c in features if c.column.kind == "number"}

    def evidence(self, code: Cells, is_named: bool, is_feature: bool) -> tuple[str | None, float]:
        """Why `code` stands for subjects, if it does; and how much of the table it accounts for."""
        name = code.column.name
        groups = _groups(code)
        size = groups.max() + 1
        may_measure = code.column.kind == "number" and not (is_named or is_code(name))
        is_arbitrary = may_measure and not _are_serial(code.x)
        shares = dict(self._shares(code, groups, may_measure, [self.target] if self.target else []))
        of_target = shares.get(self.target, 0)
        if is_arbitrary and (size < MANY or of_target < RELATED):  # As for most numbers, so it is asked first.
            return None, 0.0
        features = dict(self._shares(code, groups, may_measure, [c for c in self.columns if c != self.target]))
        shares = features | shares
        constant = [other for other, share in shares.items() if share >= CONSTANT]
        alike = [other for other, share in features.items() if share >= ALIKE]
        mean_share = sum(features.values()) / max(1, len(features))
        measures = sum(self.distinct.get(other, 0) >= 5 for other in constant)
        is_many = size >= MANY
        are_small = is_many and size**2 >= len(groups)  # There are more groups than rows in each.
        if is_named:
            # As a feature, the code itself would tell a model whose row it is.
            is_subject = bool(alike) or mean_share > RELATED or of_target >= (RELATED if is_feature else ALIKE)
        elif is_arbitrary:  # A price fixes its product's weight too. So only what varies within a group counts.
            varying = [other for other in alike if self.distinct.get(other, 0) > 1.5 * size]
            is_subject = len(varying) >= max(3, len(features) / 2)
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
        if not is_subject:
            return None, 0.0
        fixed = f"{listing(constant, most=3)} {'are' if len(constant) > 1 else 'is'} constant within each"
        return fixed if constant else "the rows of each are alike", sum(shares.values())

    def _shares(self, code: Cells, groups: Index, may_measure: bool, names: list[str]) -> Iterator[tuple[str, float]]:
        sizes = np.bincount(groups)
        repeats = len(groups) - len(sizes)
        in_order = np.argsort(code.x[np.unique(groups, return_index=True)[1]])
        for name in names:
            cells, X = self.columns[name]
            is_alias = cells.column.kind == "category" and 0.9 * len(sizes) <= len(cells.levels) <= len(sizes)
            differing = repeats * np.mean(X[:, 0] != np.median(X[:, 0]))  # A rare flag is constant by chance.
            if name == code.column.name or is_alias or differing < 4:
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
    steps = np.sign(np.diff(time))
    steps = steps[steps != 0]
    if is_asked and is_date and len(steps):
        return "you asked"
    if len(time) < 0.9 * len(known) or len(np.unique(time[sample(len(time))])) < 5:
        return None
    # Other numbers, such as months, go round in circles.
    starts_again = is_date or _are_years(time) or "year" in key(cells.column.name)
    if max(np.mean(steps > 0), np.mean(steps < 0)) >= (IN_ORDER if starts_again else 1):
        return "the rows are in that order"
    if is_date and y is not None and _wanders(time, y[known]):
        return "the target on one date is near that on the next"
    return None


def seems_a_series(dataset: Dataset) -> bool:
    """Whether the target wanders down the file. So it does in time, but also along a road, or by a sorted column."""
    y = dataset.y
    if y is None or dataset.task != "regression":
        return False
    steps = np.diff(y := y[:SAMPLE])
    return steps.min() < 0 < steps.max() and _wanders(np.arange(len(y), dtype=float), y)


def _wanders(time: Vector, y: Matrix) -> bool:
    """Whether the target at neighbouring times is more alike than any slow trend would make it."""
    _, moment, sizes = np.unique(time, return_inverse=True, return_counts=True)
    if len(sizes) < 100:
        return False
    means = np.bincount(moment, y) / sizes
    rest = np.concatenate([part - np.median(part) for part in np.array_split(means, 20)])
    return bool(np.mean(np.abs(np.diff(rest))) < 0.6 * np.mean(np.abs(rest - np.roll(rest, len(rest) // 40))))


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
        levels = np.array([zlib.crc32(number_key(level).encode()) for level in cells.levels] + [0], np.uint64)
        if cells.column.kind == "text":  # Two people seldom write the same sentence.
            bits = rng.integers(2**63, size=n, dtype=np.uint64) if by_chance else (cells.x > 0) @ _mixed(levels[:-1])
        else:
            bits = levels[cells.x] if cells.column.kind == "category" else _bits(cells.x)
        if by_chance:
            order = rng.permutation(n)
            bits = bits[order[classes[order].argsort(kind="stable")] if len(classes) else order]
        total = _mixed(total) + _mixed(bits)
    return total


def _bits(x: Vector) -> Matrix:
    return np.where(np.isnan(x), np.inf, x + 0.0).view(np.uint64)  # One pattern for NaN, and one for 0.


def _mixed(bits: Matrix) -> Matrix:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def _fingerprints_of(dataset: Dataset, by_chance: bool = False) -> Matrix:
    return fingerprints(dataset.values, dataset.target_cells, by_chance)


def _copies(dataset: Dataset) -> Dependence:
    """Group the equal rows, if there are more than chance would give."""
    prints = _fingerprints_of(dataset)
    sizes = np.unique(prints, return_counts=True)[1]
    is_common = sizes > max(10, len(prints) / 20)  # Nobody pastes a row so often: it is a common case.
    copies = int(np.sum(sizes[~is_common] - 1))
    if copies < max(3, FEW_COPIES * len(prints)):
        return Dependence()
    by_chance = len(prints) - len(np.unique(_fingerprints_of(dataset, by_chance=True)))
    # For rows drawn independently from any distribution, Cauchy and Schwarz bound the number that occur k times.
    f = np.bincount(sizes, minlength=7)
    is_pasted = any(k * f[k] ** 2 > 3 * (k + 1) * (f[k - 1] + 3) * (f[k + 1] + 3) for k in range(2, 6))
    if copies < 4 * by_chance and not is_pasted:
        return Dependence()
    group = np.unique(prints, return_inverse=True)[1]
    groups = _numbered(np.where(is_common[group], -1 - np.arange(len(group)), group))
    return Dependence("copies", None, f"{count(copies, 'row')} of the table repeat another", groups, has_copies=True)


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
