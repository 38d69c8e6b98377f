"""A model's own arithmetic, in NumPy and compiled, against exact fractions and invariances."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp

from dualsvm.gram.prediction import on_cpu
from dualsvm.kernels import RBF, Linear
from dualsvm.model.model import Model
from dualsvm.runtime.threads import Pool


def model_of(kernel, vectors, dual_coef, k=1):
    count = vectors.shape[0]
    intercept = np.zeros(k * (k - 1) // 2 or len(dual_coef))
    return Model(kernel, np.arange(count), vectors, np.full(k, count // k), dual_coef, intercept)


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


@pytest.mark.parametrize("k", [2, 3])
def test_the_float32_screen_changes_no_label(k):
    """A nearly constant kernel and long sums that cancel: the worst case for float32."""
    rng = np.random.default_rng(0)
    side = np.where(np.arange(k - 1)[:, None] >= np.arange(k), 1.1, -1.1)
    model = on_cpu(model_of(RBF(1e-5), rng.standard_normal((1500 * k, 2)), side.repeat(1500, axis=1), k))
    X = rng.standard_normal((500, 2))
    assert np.array_equal(model.classify(X, Pool()), model.winners(model.decision(X, Pool())))


def test_memory_does_not_grow_with_rows_times_pairs():
    rng = np.random.default_rng(0)
    k = 600
    model = on_cpu(model_of(RBF(), rng.standard_normal((k, 2)), rng.standard_normal((k - 1, k)), k))
    model.classify(np.zeros((1, 2)), Pool())
    tracemalloc.start()
    model.classify(np.zeros((150, 2)), Pool())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6  # All the values at once would take 216 MB.
