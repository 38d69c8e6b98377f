"""Dask's arrays and frames, as users give them. Nothing here imports Dask."""

from typing import Any

import numpy as np


def is_lazy(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def _is_frame(X: Any) -> bool:
    return hasattr(type(X), "to_dask_array")


def stand_in(X: Any) -> Any:
    """One row of zeros with the width and the column names of `X`, which can be validated in its place."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D Dask array, got a {X.ndim}D one. Reshape it to one row for each sample.")
    if _is_frame(X):
        return X._meta.astype(float).reindex([0], fill_value=0.0)
    if np.isnan(X.shape[1]):
        raise ValueError("The width of this Dask array is unknown. Call X.compute_chunk_sizes() first.")
    return np.zeros((1, X.shape[1]), X.dtype)


def as_array(X: Any) -> Any:
    """A Dask array whose blocks hold whole rows."""
    X = X.astype(float).to_dask_array() if _is_frame(X) else X
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})
