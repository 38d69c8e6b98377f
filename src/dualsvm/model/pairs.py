"""From one machine for each pair of classes to one answer. Pairs run (0, 1), (0, 2), ..., (1, 2), ..."""

from typing import Any

import numpy as np

from dualsvm.rows import Matrix
from dualsvm.runtime.jit import leaf


def pair_number(i: Any, j: Any, k: int) -> Any:
    """The position of the pair i < j among those of k classes."""
    return i * (2 * k - i - 1) // 2 + j - i - 1


@leaf
def tally(values: Matrix, k: int, zero_wins: bool) -> tuple[Matrix, Matrix]:
    """Each class's votes, and the sum of the values in its favour. A positive value favours the first of a pair.

    A value of exactly 0 goes to the second class in LIBSVM's votes, and to the first in scikit-learn's scores.
    """
    votes, sums = np.zeros((len(values), k)), np.zeros((len(values), k))
    for row in range(len(values)):
        pair = 0
        for i in range(k):
            for j in range(i + 1, k):
                value, pair = values[row, pair], pair + 1
                wins = (value > 0) | (zero_wins & (value == 0))
                votes[row, i], votes[row, j] = votes[row, i] + wins, votes[row, j] + (1 - wins)
                sums[row, i], sums[row, j] = sums[row, i] + value, sums[row, j] - value
    return votes, sums


@leaf
def couple(first_wins: Matrix, k: int) -> Matrix:
    """Class probabilities that best fit the pairs' probabilities: the second method of Wu, Lin and Weng (JMLR 5, 2004).

    The iteration stops where LIBSVM's does, so that a model gives the same probabilities in both.
    """
    out, Q, Qp = np.empty((len(first_wins), k)), np.empty((k, k)), np.empty(k)
    for row in range(len(first_wins)):
        p, pair = out[row], 0
        for i in range(k):
            p[i], Q[i, i] = 1 / k, 0
        for i in range(k):
            for j in range(i + 1, k):
                r, pair = first_wins[row, pair], pair + 1
                Q[i, j] = Q[j, i] = -r * (1 - r)
                Q[i, i], Q[j, j] = Q[i, i] + (1 - r) * (1 - r), Q[j, j] + r * r
        for _ in range(max(100, k)):
            pQp = error = 0.0
            for i in range(k):
                total = 0.0
                for j in range(k):
                    total += Q[i, j] * p[j]
                Qp[i], pQp = total, pQp + p[i] * total
            for i in range(k):
                error = max(error, abs(Qp[i] - pQp))
            if error < 0.005 / k:
                break
            for i in range(k):  # Minimise p.Q.p along one coordinate, then rescale p to sum to 1.
                step = (pQp - Qp[i]) / Q[i, i]
                p[i], shrink = p[i] + step, 1 / (1 + step)
                pQp = (pQp + step * (step * Q[i, i] + 2 * Qp[i])) * shrink * shrink
                for j in range(k):
                    Qp[j], p[j] = (Qp[j] + step * Q[i, j]) * shrink, p[j] * shrink
    return out
