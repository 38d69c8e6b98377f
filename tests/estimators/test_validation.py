"""The checks at the estimators' edge: the short way and the long way must agree."""

from numbers import Real
from typing import ClassVar

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval, InvalidParameterError

from dualsvm.estimators import validation as v
from dualsvm.estimators.parameters import check_parameters

X = np.arange(12.0).reshape(4, 3)


class Model(BaseEstimator):
    _parameter_constraints: ClassVar = {"C": [Interval(Real, 0, None, closed="neither")], "flag": [bool]}

    def __init__(self, C=1.0, flag=True):
        self.C, self.flag = C, flag

    def fit(self, X, y): ...


@pytest.mark.parametrize("rows", [X, X[::-1, ::2], X.astype("f"), X.astype("B"), X > 3, X * 1e307])
def test_numeric_rows_are_not_copied(rows):
    model = Model()
    assert v.check_rows(model, rows, reset=True) is rows
    assert model.n_features_in_ == rows.shape[1]


@pytest.mark.parametrize("form", [np.ndarray.tolist, pd.DataFrame, pl.DataFrame, sp.coo_array, sp.csr_matrix])
def test_other_forms_keep_their_values(form):
    rows = v.check_rows(Model(), form(X), reset=True)
    assert np.array_equal(rows.toarray() if sp.issparse(rows) else rows, X)


def test_names_and_width_are_checked():
    model = Model()
    v.check_rows(model, pd.DataFrame(X, columns=list("abc")), reset=True)
    with pytest.warns(UserWarning, match="valid feature names"):
        v.check_rows(model, X, reset=False)
    v.check_rows(model, X, reset=True)
    assert not hasattr(model, "feature_names_in_")
    with pytest.raises(ValueError, match="X has 2 features"):
        v.check_rows(model, X[:, :2], reset=False)


@pytest.mark.parametrize("form", [np.array, sp.csr_array, sp.lil_array, np.ndarray.tolist])
def test_nan_is_refused(form):
    with pytest.raises(ValueError, match="NaN"):
        v.check_rows(Model(), form(np.where(X == 5, np.nan, X)), reset=True)


@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_array, sp.coo_array])
def test_a_sparse_index_out_of_range_is_refused(form):
    rows = form(X)
    (rows.row if form is sp.coo_array else rows.indices)[0] = 10**6
    with pytest.raises(ValueError, match=r"ind"):
        v.check_rows(Model(), rows, reset=True)


@pytest.mark.parametrize("y", [[3, 1, 3], np.array([3.0, 1, 3]), pd.Series(list("bab")), pl.Series(list("bab"))])
def test_labels(y):
    classes, codes = v.check_labels(y, 3)
    assert classes[codes].tolist() == list(y)
    assert codes.tolist() == [1, 0, 1]


@pytest.mark.parametrize(("y", "cause"), [([0.5, 1], "Unknown label"), ([1], "inconsistent"), ([np.nan, 1], "NaN")])
def test_bad_labels(y, cause):
    with pytest.raises(ValueError, match=cause):
        v.check_labels(np.array(y), 2)


def test_weights():
    with pytest.warns(UserWarning, match="count as 0"):
        assert v.check_weights([-1, 2], 2).tolist() == [0, 2]
    for bad, cause in [([0, -1], "all samples"), ([1, np.inf], "infinity"), ([1], "shape"), ([[1], [1]], "1D")]:
        with pytest.raises(ValueError, match=cause):
            v.check_weights(bad, 2)


def test_a_remembered_value_does_not_excuse_its_equal():
    check_parameters(Model())
    for bad in (Model(flag=1), Model(C=-1.0), Model(C=[1])):
        with pytest.raises(InvalidParameterError):
            check_parameters(bad)


def test_a_failure_restores_the_attributes():
    model = Model()
    with pytest.raises(ValueError, match="Unknown label"), v.all_or_nothing(model):
        v.check_rows(model, X, reset=True)
        v.check_labels(X[:, 0] / 7, 4)
    assert vars(model) == vars(Model())


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([0, 1], bool), ([-1, 1], int), ([-128, 5, 127], np.int8), ([3, 2**63 + 1], np.uint64), ([-(2**62), 2**62], int)],
)
def test_whole_numbers_are_numbered_as_numpy_does(values, dtype):
    y = np.random.default_rng(0).choice(np.array(values, dtype), 300)
    for found, expected in zip(v.check_labels(y, 300), np.unique(y, return_inverse=True), strict=True):
        assert found.dtype == expected.dtype and np.array_equal(found, expected)
