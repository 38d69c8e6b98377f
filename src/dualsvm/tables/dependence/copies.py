"""Equal rows: those of one table, and those that a model has already seen."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualsvm.rows import Index, Matrix, Vector
from dualsvm.tables.columns import Cells, Values
from dualsvm.tables.dataset import Dataset
from dualsvm.tables.dependence.groups import Dependence, count_changes, features_of, renumbered
from dualsvm.tables.messages import count, quote
from dualsvm.tables.spellings import number_key

FEW_COPIES = 0.03  # A share of the rows that cannot flatter a score by more than it is uncertain.
NEAR_COPY_CELLS = 2_000_000  # To look for copies but for one column takes a sort for each column.
SKETCH = 4096  # Fingerprints of its training rows that a model keeps.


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


def find_copies(dataset: Dataset) -> Dependence:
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


def join_copied(groups: Index, copies: Index | None) -> Index:
    """Subjects that are copies of each other, pasted again under a new code, are one group."""
    if copies is None:
        return groups
    sums = np.zeros(groups.max() + 1, np.uint64)
    np.add.at(sums, groups, _mixed(copies.astype(np.uint64) + np.uint64(1)))
    return renumbered(sums[groups])


def _odd_column(dataset: Dataset) -> str | None:
    """The column without which many more rows are equal, if there is one."""
    features = features_of(dataset)
    if len(features) < 3 or len(features) * len(dataset.rows) > NEAR_COPY_CELLS:
        return None
    columns = [*features.values(), *filter(None, [dataset.target_cells])]
    parts = [_mixed(_cell_bits(cells) + np.uint64(j)) for j, cells in enumerate(columns)]
    total = np.sum(parts, axis=0)
    gains = count_changes(np.sort(total)) - np.array([count_changes(np.sort(total - part)) for part in parts])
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
    return renumbered(np.where(is_common[group], -1 - np.arange(len(group)), group))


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
