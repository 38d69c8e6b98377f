"""A model's own arithmetic, in NumPy and compiled, against exact fractions and invariances."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from fitted_models import model_of

from dualsvm.gram.prediction import on_cpu
from dualsvm.kernels import RBF, Linear
from dualsvm.runtime.threads import Pool


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("total", [0, 3])
@pytest.mark.parametrize("count", [4, 300])
def test_weights_keep_their_digits_far_from_zero(storage, total, count):
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((count, 3)) * [1, 1, 0] + [0, 1.7e12, 0]
    a = rng.standard_normal(count)
    a += (total - a.sum()) / count
    exact = [Fraction(x) for x in a[1:]]
    exact.insert(0, total - sum(exact))  # The coefficients as they would be without rounding.
    expected = [float(sum(c * Fraction(x) for c, x in zip(exact, column))) for column in vectors.T]
    model = model_of(Linear(), storage(vectors), a[None])
    assert model.decision(np.eye(3))[:, 0] == pytest.approx(expected, rel=1e-12)


def test_several_targets_share_the_vectors():
    rng = np.random.default_rng(0)
    vectors, X = rng.standard_normal((2, 30, 4))
    dual_coef = rng.standard_normal((3, 30)) * (rng.random((3, 30)) < 0.5)
    model = model_of(RBF(0.5), vectors, dual_coef)
    expected = np.exp(-0.5 * ((X[:, None] - vectors) ** 2).sum(axis=2)) @ dual_coef.T
    assert model.decision(X) == pytest.approx(expected) and on_cpu(model).decision(X, Pool()) == pytest.approx(expected)
    assert model.machine(1).decision(X)[:, 0] == pytest.approx(expected[:, 1])
