"""What every estimator checks at its edge.

scikit-learn's validation costs more than a small fit. So input that is plainly valid takes a short way, and all
the rest goes to scikit-learn, which converts it or words the error.
"""

import contextlib
import copy
import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from dualsvm.rows import CHUNK, Index, MappedRows, Matrix, Rows, Vector, canonical, spans
from dualsvm.runtime.threads import Pool

REAL_TYPES = [np.dtype(code) for code in "dfe?bBhHiIlLqQ"]  # Any other type is converted to the first.


def _plain(values: Any, ndim: int, pool: Pool | None = None) -> bool:
    """Whether `values` is a non-empty array of finite numbers. A sum that overflows only costs the long way."""
    if type(values) is not np.ndarray or values.ndim != ndim or not values.size or values.dtype not in REAL_TYPES:
        return False
    if values.dtype.kind != "f":
        return True
    if pool and values.size > 2 * CHUNK and values.flags.c_contiguous:
        return all(pool.map(lambda part: _plain(values[part], ndim), spans(len(values), CHUNK // values[0].size)))
    with np.errstate(all="ignore"):
        return math.isfinite(values.sum())


def check_indices(X: Any) -> None:
    """Refuse a sparse matrix with an index out of range, which would crash SciPy's own conversions."""
    if X.format in ("csr", "csc", "bsr"):
        copy.copy(X).check_format(full_check=True)  # On a shallow copy, since the check rebinds the arrays.
        if not X.nnz and X.indptr.any():
            raise ValueError("indptr must be a non-decreasing sequence")
    elif X.format == "coo":
        sp.coo_array((X.data, X.coords), shape=X.shape)  # The constructor checks.


def check_rows(estimator: Any, X: Any, *, reset: bool, tidy: bool = True, pool: Pool | None = None) -> Rows:
    """Return `X` as a finite 2-D array of any real type, never copied if it is one, or as canonical CSR.

    With `reset`, record its width and its column names on the estimator. Otherwise check them.
    Without `tidy`, CSR keeps its type, order and duplicates, which do not matter to a product.
    """
    if isinstance(X, MappedRows):  # Whoever made it has checked its source.
        estimator.n_features_in_ = X.shape[1]
        return X
    sparse = sp.issparse(X)
    if sparse:
        check_indices(X)
    plain = X.format == "csr" and X.ndim == 2 and _plain(X.data, 1) if sparse else _plain(X, 2, pool)
    known = vars(estimator)
    if plain and "feature_names_in_" not in known and (reset or X.shape[1] == known.get("n_features_in_")):
        known["n_features_in_"] = X.shape[1]
    else:
        X = validate_data(estimator, X, reset=reset, accept_sparse="csr", dtype=REAL_TYPES)
    return canonical(X) if tidy and sp.issparse(X) else X  # A frame of sparse columns has become sparse.


def check_square(X: Rows, kernel: Any) -> None:
    if kernel == "precomputed" and X.shape[0] != X.shape[1]:
        raise ValueError(f"Precomputed matrix must be a square matrix. Input is a {X.shape[0]}x{X.shape[1]} matrix.")


def as_sklearn_csr(values: Any) -> Any:
    """CSR in the interface that scikit-learn is set to."""
    return (sp.csr_array if get_config().get("sparse_interface") == "sparray" else sp.csr_matrix)(values)


def _column(y: Any, n: int, dtype: Any) -> Matrix:
    if not _plain(y, 1):
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=dtype, input_name="y")
    return _one_for_each(y, n)


def _one_for_each(y: Matrix, n: int) -> Matrix:
    if len(y) != n:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: [{n}, {len(y)}]")
    return y


def check_labels(y: Any, n: int) -> tuple[Matrix, Index]:
    """Return the sorted classes, and each row's position among them. One class is left for the caller to refuse.

    >>> check_labels(["spam", "ham", "spam"], 3)
    (array(['ham', 'spam'], dtype='<U4'), array([1, 0, 1]))
    """
    y = _column(y, n, None)
    if y.dtype.kind not in "biufU":
        check_classification_targets(y)
        return np.unique(y, return_inverse=True)
    classes, codes = _number_classes(y)
    if 2 * len(classes) > n > 20 or (y.dtype.kind == "f" and (classes % 1).any()):
        check_classification_targets(y)  # It looks like a regression target.
    return classes, codes


def _number_classes(y: Matrix) -> tuple[Matrix, Index]:
    """`np.unique` with its inverse, in a fraction of the time. Small whole numbers need no sort."""
    if np.can_cast(y.dtype, np.intp) and (least := int(y.min())) + len(y) > int(y.max()):
        places = np.subtract(y, least, dtype=np.intp)
        is_present = np.bincount(places) > 0
        classes = (is_present.nonzero()[0] + least).astype(y.dtype)
        return classes, places if is_present.all() else (is_present.cumsum() - 1)[places]
    ordered = np.sort(y)
    classes = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    return classes, classes.searchsorted(y)


def check_targets(y: Any, n: int, several: bool = False) -> Matrix:
    """Return a regression target, or a column for each of `several`, as contiguous, finite float64.

    It may be the caller's own array. One column is one target, with scikit-learn's warning.
    """
    if several and not sp.issparse(y) and (table := np.asarray(y)).ndim == 2 and table.shape[1] > 1:
        return _one_for_each(check_array(y, dtype=np.float64, order="C", input_name="y"), n)
    return np.ascontiguousarray(_column(y, n, np.float64), dtype=np.float64)


def check_weights(sample_weight: Any, n: int) -> Vector:
    """Return a new array of `n` weights, none negative and some positive.

    >>> check_weights(None, 2), check_weights([2, 0], 2)
    (array([1., 1.]), array([2., 0.]))
    """
    if sample_weight is None:
        return np.ones(n)
    weight = np.full(n, sample_weight) if np.isscalar(sample_weight) else sample_weight
    if not _plain(weight, 1):
        weight = check_array(weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weight.ndim != 1:
        raise ValueError(f"Sample weights must be 1D array or scalar, got {weight.ndim}D array.")
    if len(weight) != n:
        raise ValueError(f"sample_weight.shape == {weight.shape}, expected {(n,)}!")
    if weight.max() <= 0:
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    if weight.min() < 0:
        warnings.warn("Negative sample weights count as 0: those rows are left out.", stacklevel=3)
    return np.maximum(weight, 0.0, dtype=np.float64)


def class_weights(class_weight: dict[Any, float] | str | None, classes: Matrix, codes: Index, weight: Vector) -> Vector:
    """Return one factor for each class. "balanced" gives the same total to each class that has any weight.

    >>> class_weights("balanced", np.array(["a", "b"]), np.array([0, 1, 1]), np.array([1.0, 1.0, 2.0]))
    array([2.        , 0.66666667])
    """
    if not class_weight:
        return np.ones(len(classes))
    if isinstance(class_weight, str):
        totals = np.bincount(codes, weight, len(classes))
        return np.divide(totals.sum() / np.count_nonzero(totals), totals, out=np.ones(len(classes)), where=totals > 0)
    labels = classes.tolist()
    missing = [label for label in labels if label not in class_weight]
    if missing and len(labels) - len(missing) != len(class_weight):  # Some key is unused, so likely misspelt.
        raise ValueError(f"The classes, {missing}, are not in class_weight")
    factors = np.array([class_weight.get(label, 1.0) for label in labels], dtype=np.float64)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(f"class_weight must hold finite numbers that are not negative. Got {class_weight!r}.")
    return factors


@contextlib.contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """Put the estimator's attributes back if the block fails, so that no model is left half fitted."""
    before = vars(estimator).copy()
    try:
        yield
    except Exception:
        estimator.__dict__ = before
        raise


def forget(estimator: Any, *names: str) -> None:
    """Drop attributes that an earlier fit may have left."""
    for name in names:
        vars(estimator).pop(name, None)
