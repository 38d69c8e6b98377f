"""backend="dask": the solver stays on the client, and the rows and their products on the workers.

`shards` places the rows and survives lost workers, `worker` is what runs there, and `gram` is the operator that the
solver sees. They import Dask. This module does not, so that a fitted model predicts where it is not installed.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any

import numpy as np

from dualsvm.gram.backends import Ask, Backend, LocalRows, need_formula
from dualsvm.gram.base import Gram
from dualsvm.rows import Matrix, Rows, Vector
from dualsvm.runtime.threads import Pool

in_use: ContextVar[list[Any]] = ContextVar("in_use")  # The `Shards` of the fit that this thread is running.


class DaskBackend(Backend):
    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Free the workers' memory when the fit ends, without waiting for the garbage collector."""
        token = in_use.set([])
        try:
            yield
        finally:
            for shards in in_use.get():
                shards.release(shards.placement)
            in_use.reset(token)

    def accept(self, X: Any, check: Callable[[Any], Rows]) -> Rows:
        if not is_lazy(X):
            return check(X)
        check(stand_in(X))  # The workers check the values.
        return _shards(X)

    def variance(self, X: Rows, weight: Vector, pool: Pool) -> float:
        return X.variance(weight) if isinstance(X, _shards_class()) else super().variance(X, weight, pool)

    def gram(self, kernel: Any, X: Rows, pool: Pool, largest: int | None = None) -> Gram:
        need_formula(kernel, "dask")
        shards = _shards(X)
        from dualsvm.gram.dask.gram import DaskGram

        return DaskGram.fastest(kernel, shards, largest)

    def spread(
        self,
        X: Rows,
        columns: tuple[Matrix, ...],
        make: Callable[[LocalRows], Any],
        job: Callable[[Ask], None],
        pool: Pool,
    ) -> None:
        _shards(X).spread(columns, make, job, pool)


def need_dask() -> None:
    if not find_spec("distributed"):
        raise ImportError("backend='dask' needs Dask. Install it with: pip install 'dualsvm[dask]'")


def _shards_class() -> Any:
    need_dask()
    from dualsvm.gram.dask.shards import Shards

    return Shards


def _shards(X: Any) -> Any:
    """These rows on the workers. One fit sends them only once."""
    if isinstance(X, _shards_class()):
        return X
    return next((shards for shards in in_use.get([]) if shards.source is X), None) or _shards_class()(X)


def is_lazy(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def _is_frame(X: Any) -> bool:
    return hasattr(type(X), "to_dask_array")


def stand_in(X: Any) -> Any:
    """One row of zeros with the width and the column names of a Dask array or frame, to be validated in its place."""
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
