"""Probabilities are frequencies among rows like the training rows."""

import numpy as np
import pytest
from reference import data
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss

from dualsvm import SVC, LinearSVC

MODELS = [LinearSVC(probability=True), SVC(probability=True, random_state=0)]


def blobs(k, n, spread, d=24, seed=0):
    """Rows about k centres, their labels, and the true probabilities of the classes."""
    centres = np.random.default_rng(99).standard_normal((k, d))
    y = np.arange(n) % k
    X = centres[y] + spread * np.random.default_rng(seed).standard_normal((n, d))
    return X, y, softmax(-((X[:, None] - centres) ** 2).sum(axis=2) / (2 * spread**2), axis=1)


def rare_class(n, seed):
    X, _, t = data(n, seed=seed)
    return X, t > 2.2


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(("k", "spread"), [(2, 3), (5, 2), (30, 0.8)])
def test_confidence_matches_accuracy(model, k, spread):
    X, y, _ = blobs(k, 600, spread)
    new, truth, best = blobs(k, 2000, spread, seed=1)
    p = model.fit(X, y).predict_proba(new)
    assert p.sum(axis=1) == pytest.approx(1)
    assert np.array_equal(model.predict(new), p.argmax(axis=1))
    assert p.max(axis=1).mean() == pytest.approx(model.score(new, truth), abs=0.04)
    assert log_loss(truth, p) < log_loss(truth, best) + 0.15


@pytest.mark.parametrize("model", [*MODELS, SVC(probability=True, random_state=0, max_support_vectors=20)], ids=repr)
def test_class_weights_move_the_decision_and_not_the_probabilities(model):
    (X, y), (new, truth) = rare_class(2000, 0), rare_class(4000, 1)
    weighted = clone(model).set_params(class_weight="balanced").fit(X, y)
    plain = clone(weighted).set_params(probability=False).fit(X, y)
    assert weighted.predict_proba(new)[:, 1].mean() == pytest.approx(truth.mean(), rel=0.25)
    assert np.array_equal(weighted.predict(new), plain.predict(new))


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_sample_weight_changes_the_frequency(model):
    X, y = rare_class(2000, 0)
    weight = np.where(y, 10.0, 1.0)
    p = model.fit(X, y, weight).predict_proba(X)[:, 1]
    assert np.average(p, weights=weight) == pytest.approx(np.average(y, weights=weight), rel=0.1)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("k", [2, 12])
def test_few_rows_cost_no_accuracy(model, k):
    new, truth, _ = blobs(k, 1200, 2, seed=99)
    plain = clone(model).set_params(probability=False)
    few = [blobs(k, 5 * k, 2, seed=seed)[:2] for seed in range(8)]
    assert np.mean([plain.fit(*rows).score(new, truth) - model.fit(*rows).score(new, truth) for rows in few]) < 0.005


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("y", [[0, 1], [0, 1, 2], [0, 1, 1, 1, 2, 2]])
def test_a_class_of_one_row_leaves_room_for_doubt(model, y):
    X = 3 * np.eye(3)[y] + np.linspace(0, 0.1, len(y))[:, None]
    p = model.fit(X, y).predict_proba(X)
    assert p.argmax(axis=1).tolist() == y
    assert p[0, 0] < 0.9


def test_a_linear_model_has_probabilities_only_on_request():
    X, y, _ = data()
    model = LinearSVC(probability=True).fit(X, y)
    assert np.array_equal(model.coef_, LinearSVC().fit(X, y).coef_)
    assert not hasattr(model.set_params(probability=False).fit(X, y), "predict_proba")
    with pytest.raises(NotFittedError, match="probability=False"):
        model.set_params(probability=True).predict_proba(X)
