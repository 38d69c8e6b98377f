"""Small fitted models of every kind, for the tests of each way in which a model can leave."""

import functools
import warnings

import numpy as np
import scipy.sparse as sp
from sklearn import preprocessing
from sklearn.pipeline import make_pipeline

import dualsvm
from dualsvm import SVC, SVR, kernels
from dualsvm.model.model import Model

rng = np.random.default_rng(0)
ROWS = rng.standard_normal((160, 5)) * (rng.random((160, 5)) < 0.7)
NUMBER = ROWS[:, 0] + ROWS[:, 1] * ROWS[:, 2] + rng.standard_normal(160) / 2
TARGETS = {
    "number": NUMBER,
    "numbers": np.column_stack([NUMBER, ROWS[:, 3], -NUMBER]),
    "line": 1000 * ROWS[:, 0] + 50,
    "two": np.where(NUMBER > 0.3, 7, -2),
    "four": NUMBER.argsort().argsort() % 4 // 2 + 2 * (NUMBER > 0),  # Votes tie often.
}
TARGETS["words"] = np.array(["né", "b", "c"])[TARGETS["four"] % 3]
TRAINING = 100  # The other rows are new.
FORMS = {
    "dense": ROWS,
    "sparse": sp.csr_array(ROWS),
    "wide": sp.hstack([sp.csr_array(ROWS), sp.random_array((160, 600), density=0.004, rng=rng)], format="csr"),
    "some empty": ROWS * (ROWS[:, :1] > -1),
    "dates": ROWS + np.array([0, 20240101, 0, 0, 0]),
    "clusters": ROWS + 1e6 * (ROWS[:, 3:4] > 0),
    "gram": ROWS @ ROWS[:TRAINING].T,
}
FORMS["sparse dates"] = sp.csr_array(FORMS["dates"])
# Each case is an estimator, a target, and a form of the rows.
IN_LIBSVM = {
    "rbf": (SVC(), "four", "dense"),
    "two classes": (SVC(kernel=kernels.Gaussian(2.0)), "two", "sparse"),
    "wide": (SVC(gamma=0.3), "four", "wide"),
    "clusters": (SVC(gamma=0.3), "two", "clusters"),
    "nu": (dualsvm.NuSVC(kernel="poly", coef0=1, decision_function_shape="ovo"), "four", "dense"),
    "sigmoid": (SVC(kernel="sigmoid", gamma=0.05), "two", "wide"),
    "linear": (SVC(kernel="linear"), "four", "dense"),
    "linear wide": (SVC(kernel="linear"), "two", "wide"),
    "linear dates": (SVC(kernel="linear"), "four", "dates"),
    "linear sparse dates": (SVR(kernel="linear"), "number", "sparse dates"),
    "svr": (SVR(), "number", "dense"),
    "no vectors": (SVR(epsilon=99), "number", "dense"),
    "no sparse vectors": (SVR(epsilon=99), "number", "sparse"),
    "nu svr": (dualsvm.NuSVR(), "number", "sparse"),
    "one class": (dualsvm.OneClassSVM(nu=0.3), "number", "dense"),
    "least squares": (dualsvm.LSSVC(), "four", "dense"),
    "least squares number": (dualsvm.LSSVR(), "number", "dense"),
    "weights": (dualsvm.LinearSVC(), "four", "sparse"),
    "weights of two": (dualsvm.LinearSVC(fit_intercept=False), "two", "dense"),
    "weights that tie": (dualsvm.LinearSVC(fit_intercept=False), "four", "some empty"),
    "weights number": (dualsvm.LinearSVR(), "number", "dense"),
    "quantile": (SVR(quantile=0.9), "number", "dense"),
    "limited": (SVC(max_support_vectors=12), "four", "dense"),
    "limited number": (SVR(max_support_vectors=12), "number", "sparse"),
    "search": (dualsvm.SVCCV(Cs=[1, 3], gammas=[0.5], cv=2), "four", "dense"),
}
IN_SKLEARN = IN_LIBSVM | {
    "precomputed": (SVC(kernel="precomputed"), "words", "gram"),
    "several targets": (SVR(), "numbers", "dense"),
    "least squares numbers": (dualsvm.LSSVR(), "numbers", "dense"),
    "several linear targets": (SVR(kernel="linear"), "numbers", "wide"),
    "search with a scaler": (
        dualsvm.SVRCV(Cs=[1], gammas=[0.5], cv=2, preprocessor=[preprocessing.StandardScaler()]),
        "number",
        "dates",
    ),
    "break ties": (SVC(break_ties=True), "four", "dense"),
    "standard": (make_pipeline(preprocessing.StandardScaler(), SVC()), "words", "dates"),
    "min max": (make_pipeline(preprocessing.MinMaxScaler((-2, 3), clip=True), "passthrough", SVR()), "number", "dense"),
    "robust": (make_pipeline(preprocessing.RobustScaler(), preprocessing.Normalizer("max"), SVC()), "two", "dense"),
    "max abs": (make_pipeline(preprocessing.MaxAbsScaler(), preprocessing.Normalizer(), SVC()), "two", "wide"),
}
ALL = IN_SKLEARN | {
    "probabilities": (SVC(probability=True, random_state=0), "four", "dense"),
    "probabilities of two": (SVC(kernel="linear", probability=True, random_state=0), "two", "dense"),
    "probabilities by votes": (SVC(probability=True, class_weight={0: 5}, random_state=0), "four", "dense"),
    "probabilities limited": (SVC(probability=True, max_support_vectors=12, random_state=0), "words", "dense"),
    "probabilities of weights": (dualsvm.LinearSVC(probability=True), "four", "dense"),
    "probabilities of weights of two": (dualsvm.LinearSVC(probability=True, class_weight={7: 5}), "two", "dense"),
    "weighted probabilities": (SVC(probability=True, class_weight={7: 5}, random_state=0), "two", "dense"),
    "auto": (dualsvm.AutoSVC(cv=2, random_state=0), "words", "dense"),
    "auto number": (dualsvm.AutoSVR(cv=2), "number", "sparse"),
    "auto line": (dualsvm.AutoSVR(cv=2), "line", "dense"),
    "laplace": (SVC(kernel="laplace", C=100), "four", "dense"),
    "laplace wide": (SVR(kernel="laplace"), "number", "wide"),
    "laplace l1": (SVR(kernel="laplace_l1"), "number", "wide"),
    "anova": (SVC(kernel="anova", degree=2), "two", "dense"),
    "cosine": (SVC(kernel="cosine"), "four", "sparse"),
    "tanimoto": (SVR(kernel="tanimoto"), "number", "dense"),
}
METHODS = ("predict", "decision_function", "predict_proba", "score_samples")


@functools.cache
def fitted(case):
    """The model of a case, and rows to try it on, of which most were its training rows."""
    model, target, form = ALL[case]
    with warnings.catch_warnings(action="ignore"):
        return model.fit(FORMS[form][:TRAINING], TARGETS[target][:TRAINING]), FORMS[form]


def model_of(kernel, vectors, dual_coef, k=1):
    count = vectors.shape[0]
    intercept = np.zeros(k * (k - 1) // 2 or len(dual_coef))
    return Model(kernel, np.arange(count), vectors, np.full(k, count // k), dual_coef, intercept)


def assert_same_answer(found, expected, tolerance=1e-9):
    assert found.shape == expected.shape
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max()))
    else:
        assert found.tolist() == expected.tolist()


def assert_same_answers(twin, case):
    model, rows = fitted(case)
    for method in METHODS:
        assert hasattr(twin, method) == hasattr(model, method)
        if hasattr(model, method):
            assert_same_answer(getattr(twin, method)(rows), getattr(model, method)(rows), tolerance(case))


def tolerance(case):
    """A date times its weight has only so many digits."""
    return 1e-6 if "dates" in case else 1e-9
