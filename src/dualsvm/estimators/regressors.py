"""Regression within a tube."""

from typing import Any

from sklearn.base import RegressorMixin

from dualsvm.estimators.base import KernelEstimator
from dualsvm.estimators.validation import check_targets
from dualsvm.model.model import Model
from dualsvm.rows import Rows, Vector
from dualsvm.runtime.threads import Pool
from dualsvm.training import formulations, restricted
from dualsvm.training.fit import Fit, fit_single


class KernelRegressor(RegressorMixin, KernelEstimator):
    def _formulation(self) -> formulations.Formulation:
        raise NotImplementedError

    def _train(self, kernel: Any, X: Rows, y: Any, weight: Vector, pool: Pool) -> Fit:
        settings, previous = self._run()
        fit = self._limited(fit_single, restricted.fit_single)
        return fit(kernel, X, check_targets(y, len(weight)), weight, self._formulation(), settings, pool, previous)

    def predict(self, X: Any) -> Vector:
        """The fitted function at each row."""
        return self._apply(Model.decision, X)[:, 0]


class SVR(KernelRegressor):
    """Support vector regression. Errors up to `epsilon` are free, and each unit beyond costs `C`.

    The parameters and attributes are those of `sklearn.svm.SVR`, with `n_jobs`, `warm_start`, `max_time`,
    `backend` and `optimality_` besides. docs/api.md describes each.

    >>> SVR(kernel="linear", C=10, epsilon=0.5).fit([[0], [1], [2]], [0, 2, 4]).predict([[0], [2]])
    array([0.5, 3.5])
    """

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
        backend: str = "cpu",
        max_support_vectors: int | None = None,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> formulations.Formulation:
        return formulations.EpsilonSVR(float(self.C), float(self.epsilon))


class NuSVR(KernelRegressor):
    """Support vector regression whose tube is as narrow as it can be with at most a fraction `nu` of the rows outside.

    In all else it is like `SVR`.

    >>> NuSVR(kernel="linear", C=10).fit([[0], [1], [2]], [0, 2, 4]).predict([[3]]).round(2)
    array([6.])
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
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

    def _formulation(self) -> formulations.Formulation:
        return formulations.NuSVR(float(self.C), float(self.nu))
