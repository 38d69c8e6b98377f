"""`to_onnx` and `dualsvm export`, in onnxruntime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
import scipy.sparse as sp
from fitted_models import ALL, ROWS, TARGETS, assert_same_answer, fitted, tolerance
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dualsvm
from dualsvm.cli.main import run as command
from dualsvm.export import operators

DATA = Path(__file__).parents[1] / "data"
OUTPUTS = {"prediction": "predict", "decision": "decision_function", "probabilities": "predict_proba"}


def run(exported, rows):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options, ["CPUExecutionProvider"])
    answers = session.run(None, {"X": rows.toarray() if sp.issparse(rows) else rows})
    return dict(zip((output.name for output in session.get_outputs()), answers, strict=True))


def assert_same_outputs(model, rows, tolerance=1e-9):
    answers = run(dualsvm.to_onnx(model, dtype=rows.dtype), rows)
    assert list(answers) == [output for output, method in OUTPUTS.items() if hasattr(model, method)]
    for output, found in answers.items():
        assert_same_answer(found, getattr(model, OUTPUTS[output])(rows), tolerance)


@pytest.mark.parametrize("case", ALL)
def test_the_same_answers(case, monkeypatch):
    monkeypatch.setattr(operators, "BLOCK_VALUES", 700)  # So that the rows take several blocks, and some padding.
    model, rows = fitted(case)
    assert_same_outputs(model, rows[:157], tolerance(case))


def test_one_row_no_rows_and_float32():
    model, rows = fitted("probabilities")
    assert_same_outputs(model, rows[:1].astype(np.float32), 1e-5)
    assert run(dualsvm.to_onnx(model), rows[:0])["probabilities"].shape == (0, 4)


def test_a_model_from_libsvm_keeps_its_order():
    assert_same_outputs(dualsvm.load(DATA / "format-1" / "from-libsvm.dsvm"), 3 * np.abs(ROWS[:, :4]))


def test_a_kernel_of_the_user():
    class Cauchy(dualsvm.kernels.EuclideanKernel):
        def formula(self, s, xp):
            return (1 + s) ** -1.5

    assert_same_outputs(dualsvm.SVR(kernel=Cauchy()).fit(ROWS, TARGETS["number"]), ROWS)


def test_it_holds_only_what_it_needs():
    pixels = np.random.default_rng(0).integers(256, size=(160, 300))
    sizes = [dualsvm.to_onnx(dualsvm.SVC(kernel=k).fit(pixels, TARGETS["two"])).ByteSize() for k in ("rbf", "linear")]
    assert sizes[0] < 1.3 * pixels.size and sizes[1] < 5000


def test_what_is_code_is_refused():
    with pytest.raises(ValueError, match="holds no code"):
        dualsvm.to_onnx(dualsvm.SVC(kernel=lambda A, B: A @ B.T).fit(ROWS, TARGETS["two"]))
    with pytest.raises(TypeError, match="not PCA"):
        dualsvm.to_onnx(make_pipeline(PCA(2), dualsvm.SVC()).fit(ROWS, TARGETS["two"]))


@pytest.mark.parametrize("count", [60, 900], ids=["one band", "several"])
def test_intervals_reach_a_predictor_and_a_graph(count, tmp_path):
    rng = np.random.default_rng(0)
    X = 50 + 10 * rng.uniform(-1, 1, (count, 3))
    y = 1000 + 100 * np.sin(X[:, 1] / 3) + (X[:, 1] - 39) * rng.standard_normal(count)
    model = make_pipeline(StandardScaler(), dualsvm.AutoSVR()).fit(X, y)
    expected = model[-1].predict_interval(model[0].transform(X), 0.8)
    dualsvm.save(model, tmp_path / "model.dsvm")
    assert_same_answer(dualsvm.load_predictor(tmp_path / "model.dsvm").predict_interval(X, 0.8), expected, 1e-9)
    assert_same_answer(run(dualsvm.to_onnx(model, coverage=0.8), X)["interval"], expected, 1e-9)
    with pytest.raises(ValueError, match="Intervals need an AutoSVR"):
        dualsvm.to_onnx(dualsvm.SVR().fit(X, y), coverage=0.8)


def test_a_table_models_intervals_are_in_its_units(tmp_path):
    x, noise = np.random.default_rng(0).uniform(-1, 1, (2, 400))
    table = pl.DataFrame({"x": x, "price": 5e5 + 1e5 * np.sin(3 * x) + 1e4 * noise})
    model = dualsvm.tables.train(table, "price").model
    dualsvm.save(model, tmp_path / "prices.dsvm")
    assert command(["export", str(tmp_path / "prices.dsvm"), "--interval", "0.9"]) == 0
    found = run(onnx.load(tmp_path / "prices.onnx"), model.features(table))["interval"]
    expected = pl.concat(model.predictions(table, interval=0.9)).select("low", "high").to_numpy()
    assert_same_answer(found, expected, 1e-9)
