"""`load_predictor`, against the estimators that were saved."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from fitted_models import ALL, ROWS, TARGETS, assert_same_answer, assert_same_answers, fitted

import dualsvm

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.dsvm"


def predictor_of(model, path):
    dualsvm.save(model, path)
    return dualsvm.load_predictor(path)


@pytest.mark.parametrize("case", ALL)
def test_the_same_answers(case, path):
    model, rows = fitted(case)
    predictor = pickle.loads(pickle.dumps(predictor_of(model, path)))
    assert_same_answers(predictor, case)
    assert_same_answers(dualsvm.load(path), case)
    other_storage = rows.toarray() if sp.issparse(rows) else sp.coo_matrix(rows)
    if "clusters" not in case:
        assert_same_answer(predictor.predict(other_storage), model.predict(rows), 1e-6)


def test_it_imports_only_numpy_and_scipy(path):
    model, rows = fitted("standard")
    dualsvm.save(model, path)
    script = (
        f"import sys, dualsvm; print(*dualsvm.load_predictor({str(path)!r}).predict({rows[:1].tolist()}), *sys.modules)"
    )
    answer, *modules = subprocess.check_output([sys.executable, "-X", "utf8", "-c", script], encoding="utf-8").split()
    assert answer == model.predict(rows[:1]) and not {"numba", "llvmlite", "sklearn", "polars"} & set(modules)


def test_a_linear_kernel_keeps_only_its_weights(path):
    model, _ = fitted("linear")
    assert len(pickle.dumps(predictor_of(model, path))) < 2000 < model.support_vectors_.nbytes


def test_bad_rows_are_refused(path):
    frame = pd.DataFrame(ROWS, columns=list("abcde"))
    model = dualsvm.SVC().fit(frame, TARGETS["two"])
    predictor = predictor_of(model, path)
    assert np.array_equal(predictor.predict(frame), model.predict(frame))
    for rows, words in [
        (frame[list("edcba")], "feature names should match"),
        (ROWS[:, 1:], "has 4 features, but the model expects 5"),
        (ROWS[0], "must be 2-D"),
        (ROWS[:0], "at least one row"),
        ([[None] * 5], "NaN"),
        (sp.csr_array(np.full((1, 5), np.inf)), "infinity"),
        (ROWS * 1j, "Complex"),
        ([list("abcde")], "could not convert"),
    ]:
        with pytest.raises(ValueError, match=words):
            predictor.predict(rows)


def test_a_table_model_is_refused():
    with pytest.raises(ValueError, match="is a table model"):
        dualsvm.load_predictor(DATA / "table-v1.dsvm")
