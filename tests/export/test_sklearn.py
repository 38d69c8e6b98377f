"""`to_sklearn` and `patch_sklearn`, through scikit-learn itself and the tools that take its models."""

import pickle

import numpy as np
import onnxruntime
import pytest
import skl2onnx
import sklearn.svm
import skops.io
from fitted_models import ALL, IN_SKLEARN, ROWS, TARGETS, assert_same_answers, fitted
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dualsvm


@pytest.mark.parametrize("case", IN_SKLEARN)
def test_the_same_answers_with_nothing_of_ours_inside(case):
    pickled = pickle.dumps(dualsvm.to_sklearn(fitted(case)[0]))
    assert b"dualsvm" not in pickled
    assert_same_answers(pickle.loads(pickled), case)


@pytest.mark.parametrize("case", sorted(ALL.keys() - IN_SKLEARN.keys()))
def test_what_scikit_learn_cannot_express_is_pointed_to_onnx(case):
    with pytest.raises(ValueError, match=r"scikit-learn cannot express.*to_onnx"):
        dualsvm.to_sklearn(fitted(case)[0])


def test_a_linear_kernel_keeps_only_its_weights():
    model, _ = fitted("linear")
    twin = dualsvm.to_sklearn(model)
    assert len(twin.support_vectors_) == 6 and twin.coef_ == pytest.approx(model.coef_)


def in_skl2onnx(model, rows, **options):
    rows = rows.astype(np.float32)
    session = onnxruntime.InferenceSession(skl2onnx.to_onnx(model, rows, **options).SerializeToString())
    return session.run(None, {"X": rows})


@pytest.mark.parametrize("case", ["rbf", "linear", "svr", "weights"])
def test_through_skl2onnx_and_skops(case):
    model, rows = fitted(case)
    twin = dualsvm.to_sklearn(model)
    assert in_skl2onnx(twin, ROWS)[0].ravel() == pytest.approx(model.predict(rows), abs=1e-4)
    assert_same_answers(skops.io.loads(skops.io.dumps(twin)), case)  # It trusts no type but scikit-learn's.


def test_through_mlflows_default_saver(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    import mlflow.sklearn

    twin = dualsvm.to_sklearn(fitted("standard")[0])
    mlflow.sklearn.save_model(twin, tmp_path / "model", pip_requirements=["scikit-learn"])
    assert_same_answers(mlflow.sklearn.load_model(str(tmp_path / "model")), "standard")


@pytest.fixture
def patched():
    dualsvm.patch_sklearn()
    dualsvm.patch_sklearn()
    yield sklearn.svm
    dualsvm.unpatch_sklearn()
    assert all(getattr(sklearn.svm, name).__module__.startswith("sklearn") for name in sklearn.svm.__all__)


def test_every_name_is_patched(patched):
    assert all(getattr(patched, name) is getattr(dualsvm, name) for name in patched.__all__)


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "LinearSVC", "SVR", "LinearSVR", "OneClassSVM"])
def test_a_patched_model_converts_with_skl2onnx(name, patched):
    model = make_pipeline(StandardScaler(), getattr(patched, name)()).fit(ROWS[:100], TARGETS["four"][:100])
    assert in_skl2onnx(model, ROWS[100:])[0].ravel() == pytest.approx(model.predict(ROWS[100:]), abs=1e-4)


@pytest.mark.parametrize("case", ["probabilities", "probabilities of two", "probabilities by votes"])
def test_skl2onnx_takes_its_options_and_our_probabilities(case, patched):
    model, rows = fitted(case)
    labels, chances = in_skl2onnx(model, rows, options={id(model): {"zipmap": False}})
    assert np.mean(labels == model.predict(rows)) > 0.99  # Its coupling stops early, even for two classes.
    assert chances == pytest.approx(model.predict_proba(rows), abs=0.005)
