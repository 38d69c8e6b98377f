"""Equal rows. Tables of categories or rounded readings have many, and one weighted row can stand for them all."""

import math

import numpy as np

from dualsvm.rows import CHUNK, Index, Rows, Vector, float_rows, spans, take
from dualsvm.runtime.jit import leaf

WORTHWHILE = 2000  # Among fewer rows, merging costs more than it saves.
SAMPLE_PER_ROOT = 10  # Times the root of their number. If a tenth of the rows have a copy, this holds five such pairs.
LEAST_FOUND = 4


def find_duplicates(X: Rows) -> Index | None:
    """For each row, the first row that equals it. None if a sample shows that few rows have a copy."""
    n = X.shape[0]
    if n < WORTHWHILE:
        return None
    sample = np.sort(np.random.default_rng(0).choice(n, SAMPLE_PER_ROOT * math.isqrt(n), replace=False))
    if len(sample) - len(number_distinct(_fingerprints(X[sample]), np.zeros(len(sample)))[1]) < LEAST_FOUND:
        return None
    numbers, firsts = number_distinct(_fingerprints(X), np.zeros(n))
    copies = firsts[numbers]
    later = np.flatnonzero(copies != np.arange(n))
    for part in spans(len(later), CHUNK // X.shape[1] if isinstance(X, np.ndarray) else CHUNK):
        rows = later[part]
        unequal = take(X, rows) != take(X, copies[rows])  # Equal fingerprints prove nothing.
        different = rows[unequal.nonzero()[0]] if unequal.sum() else rows[:0]
        copies[different] = different
    return copies


def _fingerprints(X: Rows) -> Index:
    """The bits of each row's dot product with an irregular vector."""
    if not isinstance(X, np.ndarray):
        rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
        return np.bincount(rows, X.data / (X.indices + math.pi), X.shape[0]).view(np.int64)
    vector = 1 / (np.arange(X.shape[1]) + math.pi)
    parts = spans(len(X), CHUNK // len(vector))
    return np.concatenate([np.einsum("ij,j->i", float_rows(X[part]), vector) for part in parts]).view(np.int64)


@leaf
def number_distinct(keys: Index, values: Vector) -> tuple[Index, Index]:
    """Number the distinct (key, value) pairs as they appear. Return the numbers, and where each first stands."""
    bits = int(math.log2(len(keys))) + 2
    table, numbers, firsts, count = np.full(1 << bits, -1, np.int32), np.empty_like(keys), np.empty_like(keys), 0
    for t, value_bits in enumerate(values.view(np.int64)):
        slot = np.intp(np.uint64((keys[t] ^ value_bits) * 0x2545F4914F6CDD1D) >> np.uint64(64 - bits))
        while table[slot] >= 0 and not (keys[table[slot]] == keys[t] and values[table[slot]] == values[t]):
            slot = (slot + 1) & ((1 << bits) - 1)
        if table[slot] < 0:
            table[slot], firsts[count], numbers[t], count = t, t, count, count + 1
        numbers[t] = numbers[table[slot]]
    return numbers, firsts[:count]
