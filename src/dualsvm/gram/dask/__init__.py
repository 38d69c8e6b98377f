"""backend="dask": the multipliers stay on the client, and the rows and their products on the workers.

`arrays` reads users' Dask arrays, `shards` deals the rows out and survives lost workers, `worker` is what runs
there, and `gram` is the operator that the solver sees.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any

from dualsvm.gram.backends import Backend, need_formula
from dualsvm.gram.base import Gram
from dualsvm.gram.dask.arrays import is_lazy, stand_in
from dualsvm.rows import Rows, Vector
from dualsvm.runtime.threads import Pool


def need_dask() -> None:
    if not find_spec("distributed"):
        raise ImportError("backend='dask' needs Dask. Install it with: pip install 'dualsvm[dask]'")


def _shards() -> Any:
    """Imported late, so that a fitted model predicts where Dask is not installed."""
    need_dask()
    from dualsvm.gram.dask.shards import Shards

    return Shards


_dealt: ContextVar[list[Any]] = ContextVar("dealt")  # The shards of the fit that this thread is running.


def _deal(X: Any) -> Any:
    shards = _shards()(X)
    _dealt.get([]).append(shards)
    return shards


class DaskBackend(Backend):
    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Free the workers' memory when the fit ends, without waiting for the garbage collector."""
        token = _dealt.set([])
        try:
            yield
        finally:
            for shards in _dealt.get():
                shards.release(shards.deal)
            _dealt.reset(token)

    def accept(self, X: Any, check: Callable[[Any], Rows]) -> Rows:
        if not is_lazy(X):
            return check(X)
        check(stand_in(X))  # The workers check the values.
        return _deal(X)

    def variance(self, X: Rows, weight: Vector, pool: Pool) -> float:
        return X.variance(weight) if isinstance(X, _shards()) else super().variance(X, weight, pool)

    def gram(self, kernel: Any, X: Rows, pool: Pool, small: bool = False) -> Gram:
        need_formula(kernel, "dask")
        shards = X if isinstance(X, _shards()) else _deal(X)
        from dualsvm.gram.dask.gram import DaskGram

        return DaskGram.fastest(kernel, shards)
