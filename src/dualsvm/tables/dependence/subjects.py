"""Which column, if any, tells whose each row is: a patient, a speaker, a customer."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from dualsvm.rows import Index, Vector
from dualsvm.tables.columns import Cells, sample
from dualsvm.tables.columns.meaning import is_code
from dualsvm.tables.dataset import Dataset
from dualsvm.tables.dependence.copies import (
    fingerprints,
)
from dualsvm.tables.dependence.groups import (
    CONSTANT,
    MANY,
    SAMPLE,
    WITNESSES,
    count_changes,
    features_of,
    groups_of,
    is_alias,
    read_column,
)
from dualsvm.tables.dependence.series import (
    TIME_NAME,
    are_years,
)
from dualsvm.tables.evidence import indicators
from dualsvm.tables.messages import listing
from dualsvm.tables.spellings import key

ALIKE = 0.6  # The share of a column's variance that lies between subjects, if it is far more alike within each,
RELATED = 0.2  # and if it is related at all.
CROWDED = 0.3  # A value in so large a share of the rows is a default, such as a count of 0, and no one subject.
FEWEST = 5  # Subjects: one for each fold.
SEVERAL = 10  # Values. Fewer may as well be species or sites, however alike the rows of each are.
_SUBJECT_NAME = re.compile(
    r"^(?!.*[\W_](per|in|by)[\W_])"  # "Orders per customer" is an amount.
    r"(.*[\W_])?(patient|subj(ect)?|participant|person|individual|respondent|user|customer|client|student|speaker"
    r"|author|writer|player|animal|donor|household|family|pid)([\W_]?(id|no|nr|num|number|code|name|#))?$|^name$"
)


class Subject(NamedTuple):
    """A column that may tell whose each row is. The greater of two is the likelier."""

    is_sure: bool
    is_named: bool
    strength: float  # How much of the table it accounts for.
    name: str
    reason: str


def find_subject(dataset: Dataset, lenient: bool) -> Subject | None:
    """The column that best tells whose each row is. If `lenient`, a name or a doubt is enough."""
    features = features_of(dataset)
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
        cells = read_column(name, dataset, rows)
        if not _could_be_subjects(cells, is_named):
            continue
        if subject := witnesses.evidence(cells, is_named, is_feature=name in features):
            found.append(subject._replace(is_sure=subject.is_sure or lenient))
        elif lenient and is_named:
            found.append(Subject(True, True, 0.0, name, "you asked"))
    return max(found, default=None)


def without_subject(dataset: Dataset, subject: str | None) -> Dataset:
    """The rows without the subject's code, or any other name for it: new subjects will have new ones."""
    if subject is None:
        return dataset
    groups = groups_of(read_column(subject, dataset))
    for name, cells in features_of(dataset).items():
        is_label = cells.column.kind == "category" and not cells.missing.any()
        if name == subject or (is_label and is_alias(cells, groups)):
            dataset = dataset.without(name, "it tells whose each row is")
    return dataset


def _could_be_subjects(cells: Cells, is_named: bool) -> bool:
    """Whether a column's values repeat, and could be labels that measure nothing."""
    name = cells.column.name
    kind = cells.column.kind
    if kind not in ("number", "category") or TIME_NAME.search(key(name)):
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
    return distinct[-1] >= 100 and np.mean(distinct % 5 == 0) < 0.5 and not are_years(x)  # Amounts are often round.


def _are_serial(x: Vector) -> bool:
    """Whether whole numbers count up from a round start, are all long and as long, or follow the file's order."""
    distinct = np.unique(x := x[~np.isnan(x)])
    counts_up = distinct[0] % 100 in (0, 1) and len(distinct) >= 0.9 * (distinct[-1] - distinct[0] + 1)
    are_long = distinct[0] >= 100_000 and distinct[-1] < 10 * distinct[0] and np.mean(distinct % 10 == 0) < 0.3
    return bool(counts_up or ((are_long or np.all(np.diff(x) >= 0)) and not are_years(x)))


class _Witnesses:
    """The columns that are asked whether a code is a subject, by the share of their variance between its groups."""

    def __init__(self, features: list[Cells], target: Cells | None) -> None:
        self.target = target.column.name if target else ""
        self.columns = {cells.column.name: cells for cells in (*features, *filter(None, [target]))}
        self.indicators = cache(lambda name: indicators(self.columns[name]))

    def evidence(self, code: Cells, is_named: bool, is_feature: bool) -> Subject | None:
        """Why `code` stands for subjects, if it does or may."""
        name = code.column.name
        groups = groups_of(code)
        size = groups.max() + 1
        is_many = size >= MANY
        if self.target and is_alias(self.columns[self.target], groups):  # No class can be held out whole.
            return None
        may_measure = code.column.kind == "number" and not is_code(name)
        is_arbitrary = may_measure and not is_named and not _are_serial(code.x)
        if is_named:  # "Family" may as well hold its size, unless the file goes through them one by one.
            may_measure &= not is_many and count_changes(groups) >= size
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
        return Subject(is_subject, is_named, sum(shares.values()), name, reason)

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
            if name == code.column.name or is_alias(self.columns[name], groups) or differing < 4:
                continue
            means = np.column_stack([np.bincount(groups, x) / sizes for x in X.T])
            share = 1 - np.sum((X - means[groups]) ** 2) / repeats / X.var(axis=0).sum()
            # What changes smoothly with a number, as a band of age does, shows that the number is a quantity.
            steps = np.diff(means[in_order], axis=0)
            is_smooth = may_measure and (np.mean(steps**2) < 0.6 * means.var(axis=0).mean() or np.all(steps >= 0))
            yield name, 0.0 if is_smooth or share < 3 / np.sqrt(repeats) < CONSTANT else float(share)
