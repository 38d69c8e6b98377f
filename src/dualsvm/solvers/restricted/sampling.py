"""Weighted samples of the rows, which several machines can draw apart and then merge."""

from typing import NamedTuple

import numpy as np

from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.jit import leaf

GOLDEN = 0.6180339887498949  # Its multiples fill the unit interval evenly, and follow no period of the rows.
SCALE_UPDATES = 8  # A few are enough: the sample's size is only a wish, and any size is unbiased.


class Sample(NamedTuple):
    rows: Index
    codes: Index
    weights: Matrix  # A column for each machine of the row's class. Their sums estimate those over all the rows.
    priority: Vector  # A row is drawn in proportion to this times its weights.

    @classmethod
    def empty(cls, columns: int) -> "Sample":
        return cls(np.empty(0, np.intp), np.empty(0, np.intp), np.empty((0, columns)), np.empty(0))

    @classmethod
    def merged(cls, samples: list["Sample"], quota: int) -> "Sample":
        """About `quota` rows of each class, drawn from them all."""
        rows, codes, weights, priority = map(np.concatenate, zip(*samples))
        kept, counts = draw(weights.sum(axis=1) * priority, codes, np.full(codes.max(initial=0) + 1, quota))
        return cls(rows[kept], codes[kept], weights[kept] * counts[:, None], priority[kept])


@leaf
def draw(importance: Vector, codes: Index, quotas: Index) -> tuple[Index, Vector]:
    """About `quotas[c]` rows of each class c, by stratified sampling in proportion to `importance`.

    Also return the number of rows that each stands for, so that weighted sums are unbiased.
    """
    # A row's chance is min(1, scale * importance). Rows that are certain leave more of the quota to the others.
    scale = np.zeros(len(quotas))
    largest = importance.max() if len(importance) else 0.0
    for _ in range(SCALE_UPDATES):
        left = np.zeros(len(quotas))
        rest = np.zeros(len(quotas))
        for i in range(len(codes)):
            if scale[codes[i]] * importance[i] >= 1:
                left[codes[i]] -= 1
            else:
                rest[codes[i]] += importance[i]
        for c in range(len(quotas)):
            if rest[c] > 0:
                scale[c] = max(scale[c], (quotas[c] + left[c]) / rest[c])
        if scale.max() * largest < 1:  # No row is certain.
            break
    room = min(len(codes), quotas.sum() + len(quotas))
    rows = np.empty(room, np.intp)
    counts = np.empty(room)
    end = 0
    covered = np.zeros(len(quotas))
    strata = np.zeros(len(quotas))
    for i in range(len(codes)):
        c = codes[i]
        chance = min(1.0, scale[c] * importance[i])
        hits = 0
        if chance == 1:
            hits = 1
        else:
            covered[c] += chance
            while covered[c] > strata[c] + (strata[c] + 1) * GOLDEN % 1:
                strata[c] += 1
                hits += 1
        if hits and end < room:
            rows[end] = i
            counts[end] = hits / chance
            end += 1
    return rows[:end], counts[:end]
