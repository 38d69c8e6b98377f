"""Outliers, from a frontier around rows of one kind."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from dualsvm.estimators.base import KernelEstimator
from dualsvm.estimators.docstrings import documented
from dualsvm.model.model import Model
from dualsvm.rows import Index, Rows, Vector
from dualsvm.runtime.threads import Pool
from dualsvm.training import formulations
from dualsvm.training.fit import Fit, fit_single


@documented()
class OneClassSVM(OutlierMixin, KernelEstimator):
    """A frontier that leaves at most a fraction `nu` of the training rows outside.

    It stands in for `sklearn.svm.OneClassSVM`.

    Examples
    --------
    >>> OneClassSVM(nu=0.2, gamma=0.1).fit([[0], [1], [2], [3], [4]]).predict([[2], [9]])
    array([ 1, -1])
    """

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
        backend: str = "cpu",
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the frontier. `y` is ignored."""
        return super().fit(X, None, sample_weight)

    def _train(self, kernel: Any, X: Rows, y: Any, weight: Vector, pool: Pool) -> Fit:
        (settings, previous), formulation = self._run(), formulations.OneClass(float(self.nu))
        return fit_single(kernel, X, np.zeros(len(weight)), weight, formulation, settings, pool, previous)

    def decision_function(self, X: Any) -> Vector:
        """Positive inside the frontier, negative outside."""
        return self._apply(Model.decision, X)[:, 0]

    def score_samples(self, X: Any) -> Vector:
        """The decision function without its offset."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> Index:
        """1 inside the frontier, -1 outside."""
        return 2 * self._apply(Model.classify, X) - 1

    @property
    def offset_(self) -> Vector:
        return -self.intercept_
