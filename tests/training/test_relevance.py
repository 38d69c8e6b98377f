"""The relevance's gradients against refitting and finite differences, and the maps against interpolation."""

import numpy as np
import pytest
import scipy.sparse as sp

from dualsvm import LSSVR
from dualsvm.kernels import RBF, Laplace
from dualsvm.training.relevance import Curves, Relevance, apply_map, leave_one_out

RNG = np.random.default_rng(0)
Z, Y, WEIGHT = RNG.normal(size=(12, 3)), RNG.normal(size=(12, 2)), RNG.uniform(1, 3, 12)
ROWS = np.c_[RNG.lognormal(0, 3, 200), RNG.random(200) < 0.05, np.ones(200), RNG.poisson(0.5, 200)]


@pytest.mark.parametrize("kernel", [Laplace(0.4), RBF(0.3)])
def test_the_leave_one_out_error_and_its_gradients(kernel):
    error, by_row, by_ridge = leave_one_out(kernel, Z, Y, WEIGHT, 0.1)
    left_out = [
        [LSSVR(kernel=kernel, C=10, tol=1e-10).fit(np.delete(Z, i, 0), np.delete(y, i)).predict(Z[[i]])[0] for y in Y.T]
        for i in range(12)
    ]
    assert error == pytest.approx(np.average(((left_out - Y) ** 2).sum(axis=1), weights=WEIGHT))
    change = 1e-6 * RNG.normal(size=Z.shape)
    moved = leave_one_out(kernel, Z + change, Y, WEIGHT, 0.1 + 1e-7)[0]
    assert moved - error == pytest.approx((by_row * change).sum() + by_ridge * 1e-7, rel=1e-3)


def test_the_chain_rule_through_the_curves():
    curves, rows = Curves(ROWS), np.arange(50)
    pull, rises = RNG.normal(size=(50, 3)), RNG.random(curves.first_rises.shape)
    assert (curves.rise_gradient(pull, rows) * rises).sum() == pytest.approx((pull * curves.heights(rises, rows)).sum())


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_a_map_interpolates_its_knots(storage):
    curves = Curves(storage(ROWS))
    feature_map = Relevance(curves, curves.first_rises, 0).feature_map(1, cutoff=0)
    new = np.r_[ROWS, -ROWS, 1e3 * ROWS]
    heights = np.r_[np.zeros((1, 3)), curves.first_rises.cumsum(axis=0)]
    expected = np.array(list(map(np.interp, new.T[[0, 1, 3]], curves.knots.T, heights.T))).T
    for mapped in feature_map.transform(new), apply_map(feature_map, new), apply_map(feature_map, sp.csr_array(new)):
        mapped = sp.csr_array(mapped).toarray()
        np.testing.assert_allclose(mapped - mapped[0], expected - expected[0], atol=1e-6)
        assert mapped[:200].var(axis=0).sum() == pytest.approx(1, abs=1e-5)
