"""`dualsvm export` and `dualsvm warmup`."""

import json

import onnxruntime
import pytest
import scipy.sparse as sp
from fitted_models import assert_same_answer
from numba.core import event
from sklearn.datasets import load_digits

import dualsvm
from dualsvm.cli.main import run
from dualsvm.tables import example, train


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("target", "options"), [("species", {}), (0, {"kernel": "rbf"}), (None, {"task": "outliers"})], ids=str
)
def test_a_table_model_goes_from_its_features_to_the_users_terms(target, options):
    flowers, _ = example("iris")
    model = train(flowers, flowers.columns[0] if target == 0 else target, **options).model
    dualsvm.save(model, "iris.dsvm")
    assert run(["export", "iris.dsvm"]) == run(["export", "iris.dsvm"]) == 0
    session = onnxruntime.InferenceSession("iris.onnx")
    assert_same_answer(session.run(None, {"X": model.features(flowers)})[0], model.predict(flowers))
    assert json.loads(session.get_modelmeta().custom_metadata_map["features"]) == model.cleaning.features
    if target == 0:
        assert_same_answer(dualsvm.to_sklearn(model).predict(model.features(flowers)), model.predict(flowers))


def test_export_replaces_no_other_file(tmp_path, capsys):
    dualsvm.save(dualsvm.SVR().fit([[0], [1]], [0, 1]), "model")
    (tmp_path / "data.csv").write_text("a,b\n")
    for out, words in ("model", "overwrite the input"), ("data.csv", "would replace"):
        assert run(["export", "model", "--out", out]) == 1 and words in capsys.readouterr().err


def test_after_warmup_a_fit_compiles_nothing(capsys):
    assert run(["warmup", "--kernel", "gauss"]) == 1 and "no kernel 'gauss'" in capsys.readouterr().err
    assert run(["warmup", "--kernel", "rbf"]) == 0
    X, y = load_digits(return_X_y=True)
    with event.install_recorder("numba:compile") as compilations:
        for rows in X[:100], X.astype("float32"), sp.csr_matrix(X):
            dualsvm.SVC(C=10).fit(rows, y[: rows.shape[0]]).predict(rows)
    assert not compilations.buffer
