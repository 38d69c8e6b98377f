"""The linear kernel's route, on wide rows whose matrix is stored."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm

import dualsvm
from dualsvm.gram.cache import StoredGram


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("kind", "classes"), [("SVC", 2), ("SVC", 3), ("NuSVC", 2)])
def test_long_wide_rows_get_the_optimum_and_a_small_gap(kind, classes, storage, monkeypatch):
    """The multipliers are so far below C that a violation of `tol` would leave a gap of nearly 1."""
    stored, store = [], StoredGram.of
    monkeypatch.setattr(StoredGram, "of", lambda *arguments: stored.append(1) or store(*arguments))
    rng = np.random.default_rng(0)
    y = np.arange(200 * classes) % classes
    X = rng.integers(0, 256, (len(y), 500)) + 20.0 * rng.standard_normal((classes, 500))[y]
    model = getattr(dualsvm, kind)(kernel="linear").fit(storage(X), y)
    peer = getattr(sklearn.svm, kind)(kernel="linear", tol=1e-8).fit(X, y)
    assert stored and model.optimality_.converged and model.optimality_.duality_gap < 1e-3
    assert model.decision_function(X) == pytest.approx(peer.decision_function(X), abs=1e-3)
