"""Which rows are held out, so that a score is what new rows will get."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from dualsvm.rows import Index, Matrix, Vector
from dualsvm.tables.dataset import Dataset
from dualsvm.tables.dependence.groups import Dependence
from dualsvm.tables.messages import count, quote
from dualsvm.tables.options import Options, Task

FEWEST = 5  # Rows that can be split.
FOLDS = 5
TEST_SIZE = 1 / FOLDS
SMALL = 1000  # Rows or groups. A fifth of fewer leaves an accuracy uncertain by more than 5 points, so all are tested,
AFFORDABLE = 20_000  # unless the groups hold more rows than this.

Fold = tuple[Index, Index]  # The positions of the training rows, and of the test rows.


@dataclass(frozen=True, eq=False)
class Split:
    """One fold, for a hold-out; several that test each row once; or none, if the test rows have their own file."""

    dependence: Dependence
    folds: list[Fold]

    @property
    def description(self) -> str:
        """Which rows were tested, and why those."""
        found = self.dependence
        if not self.folds:
            return "Tested on a file of other rows."
        name = "the order of the file" if found.column is None else quote(found.column)
        how = f"Cross-validated in {len(self.folds)} folds" if len(self.folds) > 1 else "Held out"
        together = f"the rows of each {quote(found.subject)}" if found.subject else "equal rows"
        what = {
            "random": f"{how} at random",
            "time": f"Held out the latest rows by {name}" + (f", with {together} together" * bool(found.subject)),
        }.get(found.kind, f"{how}, with {together} together")
        if found.reason in ("", "you asked"):
            return f"{what}{', as you asked' * bool(found.reason)}."
        return f"{what}, since {found.reason} (--split random overrules this)."

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        found = self.dependence
        groups = None if found.groups is None else int(found.groups.max()) + 1
        kind = found.kind if self.folds else "file"
        folds = len(self.folds)
        return {"kind": kind, "column": found.column, "groups": groups, "folds": folds, "description": self.description}


@dataclass(frozen=True)
class Holdout:
    """The random split by which a model of the first release finds its training rows again."""

    test_size: float
    seed: int

    def split(self, task: Task, y: Matrix | None, rows: int) -> Fold:
        """Training and test rows, stratified by the target `y` if there is one."""
        return hold_out(_strata(task, y, rows), self.test_size, self.seed)


def make_split(dataset: Dataset, dependence: Dependence, options: Options) -> Split:
    """Hold rows out, or on a small table each row in turn. Rows that depend on each other stay on one side."""
    n = len(dataset.rows)
    size = options.test_size or TEST_SIZE
    if dependence.time is not None:
        time = _time_of_groups(dependence)
        is_late = time >= _cut(time, 1 - size)
        if n < FEWEST or not 2 <= n - is_late.sum() < n:
            raise ValueError(f"{count(n, 'row')} at these times cannot be split into earlier and later ones.")
        return Split(dependence, [_fold(is_late)])
    group, strata = _grouped_strata(dataset, dependence)
    rest, first = hold_out(strata, size, options.seed, "row" if dependence.groups is None else "group")
    fold = np.full(len(strata), -1)
    fold[first] = 0
    if options.test_size is None and options.refit and len(strata) < SMALL and n <= AFFORDABLE:
        fold[rest] = 1 + _deal(strata[rest], FOLDS - 1, options.seed)
    return Split(dependence, [_fold(fold[group] == k) for k in range(fold.max() + 1)])


def search_folds(dataset: Dataset, dependence: Dependence, seed: int) -> list[Fold]:
    """Folds for a search among some training rows, which respect what the split itself does."""
    if dependence.time is not None:
        time = _time_of_groups(dependence)
        # Few rows are tested in three stretches, each on all that came before it.
        shares = [0.55, 0.7, 0.85] if len(time) < 3 * SMALL else [1 - TEST_SIZE]
        cuts = [*np.unique([_cut(time, share) for share in shares]), np.inf]
        sides = [(time < start, (time >= start) & (time < end)) for start, end in pairwise(cuts)]
        y = dataset.y
        assert y is not None
        if folds := [(np.flatnonzero(a), np.flatnonzero(b)) for a, b in sides if a.any() and np.ptp(y[a])]:
            return folds
    group, strata = _grouped_strata(dataset, dependence)
    fold = _deal(strata, FOLDS, seed)[group]
    return [_fold(fold == k) for k in range(fold.max() + 1)]


def hold_out(strata: Matrix, test_size: float, seed: int, noun: str = "row") -> Fold:
    """Training and test rows, each stratum in proportion. Every stratum keeps a row for training.

    >>> classes = np.array([0] * 8 + [1] * 4)
    >>> classes[hold_out(classes, 0.25, seed=0)[1]].tolist()
    [0, 0, 1]
    """
    rng = np.random.default_rng(seed)
    sizes = np.bincount(strata)
    shares = sizes * test_size
    held = np.minimum(shares.astype(np.intp), np.maximum(sizes - 1, 0))
    # The rows that rounding down left over go to the strata that lost most by it.
    room = np.flatnonzero(held < sizes - 1)
    spare = max(1, round(len(strata) * test_size)) - held.sum()
    held[room[np.lexsort((rng.random(len(room)), (held - shares)[room]))[: max(0, spare)]]] += 1
    if len(strata) < (FEWEST if noun == "row" else 3) or not held.any() or held.sum() > len(strata) - 2:
        advice = "Bring more rows." if noun == "row" else "Bring more, or give --split random."
        raise ValueError(f"{count(len(strata), noun)} cannot be split into training and test rows. {advice}")
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order].astype(np.int16), kind="stable")]
    test = np.zeros(len(strata), bool)
    for start, size in zip(np.cumsum(sizes) - sizes, held):
        test[order[start : start + size]] = True
    return _fold(test)


def _fold(is_tested: Matrix) -> Fold:
    return np.flatnonzero(~is_tested), np.flatnonzero(is_tested)


def _deal(strata: Matrix, folds: int, seed: int) -> Index:
    """Each row's fold. The rows are shuffled, and each stratum is dealt out evenly."""
    return np.lexsort((np.random.default_rng(seed).random(len(strata)), strata)).argsort() % folds


def _strata(task: Task, y: Matrix | None, rows: int) -> Index:
    """The classes; or for a quantity, up to ten bands of equal size."""
    if y is None or task != "regression":
        return np.zeros(rows, np.intp) if y is None else y
    cuts = np.linspace(0, 1, min(10, max(1, rows // 10)) + 1)[1:-1]
    return np.searchsorted(np.quantile(y, cuts), y)


def _grouped_strata(dataset: Dataset, dependence: Dependence) -> tuple[Index, Index]:
    """Each row's group, and each group's stratum: that of its rarest class, or of its mean."""
    y = dataset.y
    n = len(dataset.rows)
    if dependence.groups is None:
        return np.arange(n), _strata(dataset.task, y, n)
    _, group, sizes = np.unique(dependence.groups, return_inverse=True, return_counts=True)
    if y is not None and dataset.task == "regression":
        y = np.bincount(group, y) / sizes
    elif y is not None:
        y = y[np.lexsort((y, np.bincount(y)[y], group))][sizes.cumsum() - sizes]
    return group, _strata(dataset.task, y, len(sizes))


def _time_of_groups(dependence: Dependence) -> Vector:
    """Each row's time, or that at which its group starts. A row with none counts as early."""
    assert dependence.time is not None
    time = np.nan_to_num(dependence.time, nan=np.nanmin(dependence.time))
    groups = dependence.groups
    if groups is None:
        return time
    start = np.full(groups.max() + 1, np.inf)
    np.minimum.at(start, groups, time)
    # Subjects may all start at once. Copies that do must not part the rows of one day.
    return (start.argsort(kind="stable").argsort() if dependence.subject else start)[groups]


def _cut(time: Vector, share: float) -> float:
    """The time before which about `share` of the rows lie, and some at least."""
    moments, sizes = np.unique(time, return_counts=True)
    if len(moments) == 1:
        return moments[0]
    return moments[1 + np.abs(sizes.cumsum()[:-1] - share * len(time)).argmin()]
