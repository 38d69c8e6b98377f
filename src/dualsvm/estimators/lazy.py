"""Prediction on a Dask array or frame: one task for each block of rows, and nothing runs until it is asked for."""

import copy
import functools
from collections.abc import Callable
from typing import Any

from sklearn.utils.validation import check_is_fitted

from dualsvm.gram.dask import as_array, is_lazy, stand_in

__all__ = ["blockwise", "is_lazy", "lazy_on_dask"]


def blockwise(estimator: Any, method: Callable[[Any, Any], Any], X: Any) -> Any:
    """`method(estimator, X)` as a Dask array."""
    import dask

    check_is_fitted(estimator, "model_")
    example = method(estimator, stand_in(X))  # A wrong width or wrong names fail now, not in some later task.
    twin = copy.copy(estimator)  # A later fit must not change the answer.
    twin.__dict__.pop("feature_names_in_", None)
    twin.n_jobs = 1  # Dask already runs one task on each thread.
    X = as_array(X)
    return X.map_blocks(
        functools.partial(_answer, method, example[:0]),
        dask.delayed(twin, pure=False, traverse=False),
        chunks=(X.chunks[0], *example.shape[1:]),
        drop_axis=1 if example.ndim == 1 else None,
        meta=example[:0],
    )


def _answer(method: Callable[[Any, Any], Any], nothing: Any, rows: Any, estimator: Any) -> Any:
    return method(estimator, rows) if rows.shape[0] else nothing


def lazy_on_dask(method: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    @functools.wraps(method)
    def either(self: Any, X: Any) -> Any:
        return blockwise(self, lambda twin, rows: method(twin, rows), X) if is_lazy(X) else method(self, X)

    return either
