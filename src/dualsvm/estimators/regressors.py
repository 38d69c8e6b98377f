"""Regression within a tube."""

from typing import Any

from sklearn.base import RegressorMixin

from dualsvm.estimators.base import KernelEstimator
from dualsvm.estimators.docstrings import documented
from dualsvm.estimators.validation import check_targets
from dualsvm.model.model import Model
from dualsvm.rows import Matrix, Rows, Vector
from dualsvm.runtime.threads import Pool
from dualsvm.training import formulations, restricted
from dualsvm.training.fit import Fit, fit_single


class KernelRegressor(RegressorMixin, KernelEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _formulation(self) -> formulations.Formulation:
        raise NotImplementedError

    def _train(self, kernel: Any, X: Rows, y: Any, weight: Vector, pool: Pool) -> Fit:
        settings, previous = self._run()
        fit = self._limited(fit_single, restricted.fit_single)
        y = check_targets(y, len(weight), several=True)
        return fit(kernel, X, y, weight, self._formulation(), settings, pool, previous)

    def predict(self, X: Any) -> Matrix:
        """The fitted function at each row. After a fit on several targets, it has a column for each."""
        values = self._apply(Model.decision, X)
        return values[:, 0] if values.shape[1] == 1 else values


@documented()
class SVR(KernelRegressor):
    """Support vector regression. Errors up to `epsilon` are free, and each unit beyond costs `C`.

    It stands in for `sklearn.svm.SVR`. `y` may also have a column for each of several targets.

    Examples
    --------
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
        quantile: float | None = None,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> formulations.Formulation:
        quantile = None if self.quantile is None else float(self.quantile)
        return formulations.EpsilonSVR(float(self.C), float(self.epsilon), quantile)


@documented()
class NuSVR(KernelRegressor):
    """Support vector regression whose tube is as narrow as it can be with at most a fraction `nu` of the rows outside.

    In all else it is like `SVR`.

    Examples
    --------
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
