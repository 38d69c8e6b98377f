"""Quantiles, and several targets."""

import numpy as np
import pytest
from reference import data, kernel_matrix, solve_qp
from sklearn.exceptions import DataConversionWarning

from dualsvm import SVR, NuSVR

X, _, t = data(120)


@pytest.mark.parametrize(("q", "epsilon"), [(0.1, 0), (0.5, 0.1), (0.95, 0.2)])
def test_a_quantile_is_the_optimum_of_the_pinball_dual(q, epsilon):
    K, weight = kernel_matrix("rbf", X, X, 0.3), 1 + np.arange(len(X)) % 3
    signs = np.repeat([1.0, -1.0], len(X))
    bounds = 5 * np.concatenate([q * weight, (1 - q) * weight])
    Q = np.kron([[1, -1], [-1, 1]], K)
    halves, (b,) = solve_qp(Q, epsilon - signs * np.tile(t, 2), [signs], [0], bounds)
    model = SVR(C=5, gamma=0.3, epsilon=epsilon, quantile=q, tol=1e-7).fit(X, t, weight)
    assert model.predict(X) == pytest.approx(K @ np.subtract(*halves.reshape(2, -1)) + b, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"kernel": "linear"}, {"max_support_vectors": 20}], ids=str)
def test_a_quantile_has_its_share_of_new_rows_below_it(options):
    (rows, _, y), (new, _, truth) = data(1500), data(3000, seed=1)
    model = SVR(epsilon=0, quantile=0.8, **options).fit(rows, y)
    assert np.mean(truth < model.predict(new)) == pytest.approx(0.8, abs=0.04)


def test_equal_rows_share_a_multiplier_within_the_box_of_the_quantile():
    model = SVR(epsilon=0, quantile=0.8).fit(np.tile(X, (20, 1)), np.tile(t, 20))
    assert (model.dual_coef_.min(), model.dual_coef_.max()) == pytest.approx((-0.2, 0.8))
    assert model.predict(X) == pytest.approx(SVR(C=20, epsilon=0, quantile=0.8).fit(X, t).predict(X), abs=0.01)


@pytest.mark.parametrize("quantile", [0, 1, 95])
def test_a_quantile_lies_between_0_and_1(quantile):
    with pytest.raises(ValueError, match="quantile"):
        SVR(quantile=quantile).fit(X, t)


@pytest.mark.parametrize("model", [SVR(tol=1e-7), SVR(kernel="linear", tol=1e-7), NuSVR(tol=1e-7)], ids=repr)
def test_several_targets_are_fitted_as_each_alone(model):
    Y = np.column_stack([t, 1000 + X[:, 1] ** 2, -t])
    expected = np.column_stack([model.fit(X, y).predict(X) for y in Y.T])
    assert model.fit(X, Y.tolist()).predict(X) == pytest.approx(expected, abs=1e-5)
    assert model.dual_coef_.shape == (3, len(model.support_))
    assert model.intercept_.shape == model.n_iter_.shape == (3,)


def test_one_column_is_one_target_as_in_scikit_learn():
    with pytest.warns(DataConversionWarning):
        assert SVR().fit(X, t[:, None]).predict(X).shape == t.shape


@pytest.mark.parametrize(("Y", "cause"), [(X[1:], "inconsistent"), (X * np.nan, "NaN"), (X[:, :, None], "1d|dim")])
def test_bad_targets_are_refused(Y, cause):
    with pytest.raises(ValueError, match=cause):
        SVR().fit(X, Y)
