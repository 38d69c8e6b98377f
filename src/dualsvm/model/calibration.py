"""A linear model's probabilities, with NumPy alone."""

import numpy as np

from dualsvm.rows import Matrix


def linear_probabilities(scores: Matrix, calibration: Matrix) -> Matrix:
    """A probability for each row and class, from a column of `scores` for each machine.

    `calibration` has a row [A, B, floor] for each class. The floors are what the class gets however low it scores,
    since a linear score has no bound and can be far out and wrong. The rest is shared by a softmax of -(A score + B).

    >>> linear_probabilities(np.array([[0.0], [99.0]]), np.array([[-1, 0, 0.01], [-1, 0, 0.01]]))
    array([[0.5 , 0.5 ],
           [0.01, 0.99]])
    """
    A, B, floor = calibration.T[:, :, None]
    return np.ascontiguousarray((floor + (1 - floor.sum()) * softmax(-(A * by_class(scores) + B))).T)


def by_class(scores: Matrix) -> Matrix:
    """A row of scores for each class. One machine's value f stands for -f and f."""
    return np.ascontiguousarray(scores.T) if scores.shape[1] > 1 else np.concatenate([-scores.T, scores.T])


def softmax(logits: Matrix) -> Matrix:
    """Down each column."""
    odds = np.exp(logits - logits.max(axis=0))
    return odds / odds.sum(axis=0)
