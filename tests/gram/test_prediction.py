"""Compiled prediction: the float32 screen, and its memory."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from fitted_models import model_of

from dualsvm import SVC
from dualsvm.gram.cpu import TiledGram
from dualsvm.gram.prediction import float32_errors, on_cpu
from dualsvm.kernels import RBF, LaplaceL1
from dualsvm.model.pairs import tally
from dualsvm.runtime.threads import Pool


@pytest.mark.parametrize("kind", [RBF, LaplaceL1])
@pytest.mark.parametrize("width", [2, 1000])
@pytest.mark.parametrize("share", [0.1, 0.5, 1])
def test_the_bound_holds_where_roundings_add_up(kind, width, share):
    """Each row has one value in all its entries, so they round alike."""
    rng = np.random.default_rng(0)
    Z = rng.random((100, 1)) * (rng.random((100, width)) < share)
    X = np.vstack([Z, 1.01 * Z, 3 * Z[::-1]])
    for gamma in 1e-5, 1, 20:
        kernel = kind(gamma / kind.gamma_unit(Z.var(axis=0), Z.mean(axis=0)))
        gram = TiledGram(kernel, Z, np.float32, Pool())
        errors = np.abs(gram.cross(np.arange(100), X, Pool()) - kernel(Z, X))
        assert gram.dtype == np.float32 and (errors.max(axis=1) < float32_errors(gram)).all()


@pytest.mark.parametrize("k", [2, 3])
def test_the_float32_screen_changes_no_label(k):
    """A nearly constant kernel and long sums that cancel: the worst case for float32."""
    rng = np.random.default_rng(0)
    side = np.where(np.arange(k - 1)[:, None] >= np.arange(k), 1.1, -1.1)
    model = on_cpu(model_of(RBF(1e-5), rng.standard_normal((1500 * k, 2)), side.repeat(1500, axis=1), k))
    X = rng.standard_normal((500, 2))
    assert np.array_equal(model.classify(X, Pool()), model.winners(model.decision(X, Pool())))


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_among_many_classes_the_label_has_the_most_votes_whether_or_not_it_is_unbeaten(storage):
    rng = np.random.default_rng(0)
    y = np.arange(180) % 60
    X = rng.standard_normal((60, 3))[y] + 0.5 * rng.standard_normal((180, 3))
    new = rng.standard_normal((500, 3))
    peer = sklearn.svm.SVC(decision_function_shape="ovo", tol=1e-9).fit(X, y)
    votes, _ = tally(peer.decision_function(new), 60, False)
    assert 0 < np.count_nonzero(votes.max(axis=1) < 59) < 250
    model = SVC(tol=1e-9).fit(storage(X), y)
    assert np.array_equal(model.predict(storage(new)), peer.predict(new))


def test_one_row_of_bytes_gets_the_label_that_float64_gives():
    rng = np.random.default_rng(0)
    vectors = rng.integers(0, 256, (1200, 500)).astype(float)
    model = on_cpu(model_of(RBF(2e-7), vectors, rng.standard_normal((2, 1200)), 3))
    X = np.vstack([vectors[:20], vectors[20:40] + 0.25])  # On the grid, and off it.
    labels = [model.classify(row[None], Pool())[0] for row in X]
    assert np.array_equal(labels, model.winners(model.decision(X, Pool())))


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
