"""The factorisations and conjugate gradients, against NumPy."""

import itertools

import numpy as np
import pytest

from dualsvm.solvers import linalg

Z = np.random.default_rng(0).standard_normal((30, 12))
G = Z.T @ Z


def test_both_factorisations_read_only_the_upper_triangle():
    expected = np.linalg.cholesky(G + 2 * np.eye(12)).T
    small = np.zeros_like(G)
    linalg.small_cholesky(np.triu(G), 2.0, small)
    assert small == pytest.approx(expected)
    assert np.triu(linalg.cholesky(np.triu(G), 2.0)) == pytest.approx(expected)


def test_a_singular_matrix_has_only_a_damped_factor():
    ones = np.ones((3, 3))
    R = np.triu(linalg.damped_cholesky(ones))
    assert linalg.cholesky(ones) is None
    assert np.abs(R.T @ R - ones).max() < 1e-12


def test_a_factor_without_one_unknown_solves_the_smaller_system():
    R, x, kept = linalg.cholesky(G), Z[0].copy(), np.arange(12) != 4
    linalg.remove_unknown(R, 12, 4)
    linalg.forward_substitute(R, x, 11)
    linalg.back_substitute(R, x, 11)
    assert x[:11] == pytest.approx(np.linalg.solve(G[kept][:, kept], Z[0, :11]))


def test_conjugate_gradients_solve_several_systems_of_which_one_is_solved_already():
    B = Z[:3] * [[1], [0], [1e9]]
    points = linalg.conjugate_gradients(lambda V: V @ G, lambda R: R / G.diagonal(), np.zeros_like(B), B)
    x, _ = next(itertools.islice(points, 20, None))
    assert x == pytest.approx(np.linalg.solve(G, B.T).T)
