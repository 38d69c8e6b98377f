"""One against one: a machine for each pair of classes, in the order (0, 1), (0, 2), ..., (1, 2), ...

In `dual_coef`, the machine of classes i < j has the coefficients of class i in row j - 1, and those of j in row i.
A machine's positive side is its first class. Only this module knows the order and the layout.
"""

import functools
from typing import Any

import numpy as np

from dualsvm.rows import Index, Matrix

COUPLING_TOLERANCE = 0.005  # Over the number of classes. LIBSVM's, so that a model has the same probabilities in both.
COUPLING_SWEEPS = 100  # Or as many as there are classes. LIBSVM's too.


def pair_number(i: Any, j: Any, k: int) -> Any:
    """The position of the pair i < j among those of k classes."""
    return i * (2 * k - i - 1) // 2 + j - i - 1


@functools.lru_cache(maxsize=8)
def pair_classes(k: int) -> tuple[Index, Index]:
    """The first and the second class of each pair. Callers share the arrays.

    >>> pair_classes(3)
    (array([0, 0, 1]), array([1, 2, 2]))
    """
    first, second = np.triu_indices(k, 1)
    return first.copy(), second.copy()  # Contiguous, as compiled code wants them.


def machine_table(k: int) -> Index:
    """For each class, the machine that each row of `dual_coef` belongs to.

    >>> machine_table(3).tolist()
    [[0, 1], [0, 2], [1, 2]]
    """
    own = np.arange(k)[:, None]
    row = np.arange(k - 1)
    other = row + (row >= own)
    return pair_number(np.minimum(own, other), np.maximum(own, other), k)


def is_second(k: int) -> Matrix:
    """Where in `machine_table` the class is the second of its pair."""
    return np.arange(k - 1) < np.arange(k)[:, None]


def coefficient_row(own: Any, other: Any) -> Any:
    """The row of `dual_coef` with the coefficients of class `own` in its machine against `other`."""
    return other - (other > own)


def reordered_pairs(order: Index) -> tuple[Index, Index]:
    """With class `order[i]` as class i: each pair's old number, and -1 where its two classes swap, or else 1."""
    first, second = (order[side] for side in pair_classes(len(order)))
    numbers = pair_number(np.minimum(first, second), np.maximum(first, second), len(order))
    return numbers, np.sign(second - first)


def class_sums(for_first: Matrix, for_second: Matrix, k: int) -> Matrix:
    """Add up, for each row and class, what each pair gives to its first class and to its second."""
    offsets = k * np.arange(len(for_first))[:, None]
    first, second = (
        np.bincount((offsets + classes).ravel(), amounts.ravel(), k * len(offsets))
        for classes, amounts in zip(pair_classes(k), (for_first, for_second))
    )
    return (first + second).reshape(-1, k)


def tally(values: Matrix, k: int, zero_wins: bool) -> tuple[Matrix, Matrix]:
    """Each class's votes, and the sum of the values in its favour.

    A value of exactly 0 goes to the second class in LIBSVM's votes, and to the first in scikit-learn's scores.
    """
    wins = values >= 0 if zero_wins else values > 0
    return class_sums(wins, ~wins, k), class_sums(values, -values, k)


def class_scores(votes: Any, sums: Any) -> Any:
    """scikit-learn's score for a class: its votes, and up to a third of a vote for its confidence."""
    return votes + sums / (3 * (abs(sums) + 1))


def couple(first_wins: Matrix, k: int) -> Matrix:
    """Class probabilities that best fit those of the pairs: the second method of Wu, Lin and Weng (JMLR 5, 2004)."""
    first, second = pair_classes(k)
    Q = np.empty((len(first_wins), k, k))
    Q[:, first, second] = Q[:, second, first] = -first_wins * (1 - first_wins)
    Q[:, range(k), range(k)] = class_sums((1 - first_wins) ** 2, first_wins**2, k)
    p = np.full((len(Q), k), 1 / k)
    for _ in range(max(COUPLING_SWEEPS, k)):
        Qp = (Q @ p[:, :, None])[:, :, 0]
        pQp = (p * Qp).sum(axis=1)
        unsettled = np.abs(Qp - pQp[:, None]).max(axis=1) >= COUPLING_TOLERANCE / k
        if not unsettled.any():
            break
        for i in range(k):  # Minimise p.Q.p along one coordinate, then rescale p to sum to 1.
            step = unsettled * (pQp - Qp[:, i]) / Q[:, i, i]
            shrink = 1 / (1 + step)
            pQp = (pQp + step * (step * Q[:, i, i] + 2 * Qp[:, i])) * shrink**2
            Qp = (Qp + step[:, None] * Q[:, i]) * shrink[:, None]
            p[:, i] += step
            p *= shrink[:, None]
    return p
