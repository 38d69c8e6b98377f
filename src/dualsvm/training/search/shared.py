"""What the folds share: one Gram for each kernel, or the matrix itself if its values are dear and fit the cache."""

import threading
import weakref
from typing import Any

import numpy as np

from dualsvm.gram.base import Gram, gather
from dualsvm.gram.given import PrecomputedGram
from dualsvm.gram.prediction import through
from dualsvm.kernels.formulas import Kernel, Linear
from dualsvm.model.model import Model
from dualsvm.rows import CHUNK, Index, Matrix, Rows, spans
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.view import CACHE_FROM
from dualsvm.training.grams import make_gram
from dualsvm.training.settings import Settings


class StoredGram(PrecomputedGram):
    """All of a Gram's values, in float64. Each pair of rows is computed once."""

    def __init__(self, gram: Gram, pool: Pool) -> None:
        exact, rows, K = gram.exact(pool), np.arange(gram.size), np.empty((gram.size, gram.size))
        for part in spans(gram.size, min(256, CHUNK // gram.size)):
            pool.check()
            K[part, part.start :] = values = exact.block(rows[part], rows[part.start :], pool)
            K[part.start :, part] = values.T
        super().__init__(K)

    def recall(self, model: Model) -> Model:
        """A twin of `model` that takes positions among the stored rows in place of new rows."""
        return through(model, _Recalled(self.K, model.support))


class _Recalled(Gram):
    def __init__(self, K: Matrix, support: Index) -> None:
        self.K, self.support, self.size = K, support, len(support)

    def cross(self, rows: Index, X: Rows, pool: Pool) -> Matrix:
        return gather(self.K, self.support[rows], X)


class Grams:
    """Each lives only as long as some fold is using it, so memory does not grow with the grid."""

    def __init__(self, settings: Settings, may_store: bool, pool: Pool) -> None:
        self.settings, self.may_store, self.pool = settings, may_store and settings.backend == "cpu", pool
        self._alive: weakref.WeakValueDictionary[tuple[Any, int], Gram] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def get(self, kernel: Any, X: Rows) -> Gram:
        key = kernel if isinstance(kernel, Kernel) else None, id(X)
        with self._lock:
            if (gram := self._alive.get(key)) is None:
                gram = make_gram(kernel, X, self.settings, self.pool)
                fits = 8 * gram.size**2 <= self.settings.cache_size * 2**20
                if self.may_store and fits and gram.cost > CACHE_FROM and not isinstance(kernel, Linear):
                    gram = StoredGram(gram, self.pool)
                self._alive[key] = gram
        return gram
