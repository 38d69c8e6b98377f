"""Least-squares SVMs: the multipliers and the offset solve one linear system."""

from typing import Any, ClassVar

import numpy as np

from dualsvm.estimators.base import KERNEL_ATTRIBUTES, KernelEstimator
from dualsvm.estimators.parameters import CONSTRAINTS, POSITIVE, Constraints, documented
from dualsvm.estimators.svm import CLASSIFIER_ATTRIBUTES, KernelRegressor, PairwiseClassifier
from dualsvm.estimators.validation import check_targets, forget
from dualsvm.model.model import squeezed
from dualsvm.model.pairs import class_scores, tally
from dualsvm.rows import Index, Matrix, Rows, Vector
from dualsvm.runtime.threads import Pool
from dualsvm.training.fit import Fit
from dualsvm.training.least_squares import fit_least_squares

LEAVE_ONE_OUT = ["loo_predictions_", "loo_values_"]
_OWN = {
    "C": "float: The price of a squared error. It must be finite.",
    "tol": "float: The largest difference left between two rows' residuals, with the target scaled to [-1, 1].",
    "cache_size": "float: Megabytes for the factor. If `8 n^2` bytes do not fit, conjugate gradients take over.",
    "max_iter": "int: The most steps of conjugate gradients. A direct solve is one step, and -1 is no limit.",
    "class_weight": 'dict, "balanced" or None: A factor for the price of each class\'s errors.',
}


class LeastSquares(KernelEstimator):
    _parameter_constraints: ClassVar[Constraints] = CONSTRAINTS | {"C": POSITIVE}
    shrinking = False  # Every row is a support vector,
    backend = "cpu"  # and the factor lives in memory.

    def _solve(self, kernel: Any, X: Rows, codes: Index | None, y: Matrix | None, weight: Vector, pool: Pool) -> Fit:
        fit, values = fit_least_squares(
            kernel, X, codes, y, self.C * weight, self.leave_one_out, self._settings(), pool, self._previous()
        )
        forget(self, *LEAVE_ONE_OUT)
        if values is not None and not (pool.should_stop() and np.isnan(values).any()):
            self.loo_values_ = squeezed(values)
            self.loo_predictions_ = self._from_values(values)
        return fit

    def _from_values(self, values: Matrix) -> Matrix:
        return self.loo_values_.copy()


@documented(CLASSIFIER_ATTRIBUTES + LEAVE_ONE_OUT, **_OWN)
class LSSVC(LeastSquares, PairwiseClassifier):
    """Least-squares support vector classification: each pair of classes is a regression on -1 and +1.

    Every row is a support vector. In return, the values of leave-one-out are exact, and need no refit.

    Examples
    --------
    >>> model = LSSVC(leave_one_out=True).fit([[0], [1], [2], [6], [7], [8]], list("aaabba"))
    >>> model.predict([[1], [6]]), model.loo_predictions_[-1:]
    (array(['a', 'b'], dtype='<U1'), array(['b'], dtype='<U1'))
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        leave_one_out: bool = False,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        tol: float = 1e-5,
        cache_size: float = 2000,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())

    def _train(self, kernel: Any, X: Rows, y: Any, weight: Vector, pool: Pool) -> Fit:
        codes, weight = self._encode(y, weight)
        return self._solve(kernel, X, codes, None, weight, pool)

    def _from_values(self, values: Matrix) -> Matrix:
        k = len(self.classes_)
        votes, sums = tally(values, k, self.break_ties)
        scores = class_scores(votes, sums) if self.break_ties else votes
        return self.classes_[scores.argmax(axis=1) if k > 2 else (values[:, 0] > 0).astype(np.intp)]


@documented(KERNEL_ATTRIBUTES + LEAVE_ONE_OUT, **_OWN)
class LSSVR(LeastSquares, KernelRegressor):
    """Least-squares support vector regression: kernel ridge regression with `alpha = 1 / C` and a free offset.

    Every row is a support vector. `y` may have a column for each of several targets, which share one factorisation.

    Examples
    --------
    >>> model = LSSVR(kernel="linear", C=1e6, leave_one_out=True).fit([[0], [1], [2]], [1, 3, 8])
    >>> model.loo_predictions_.round(3)
    array([-2. ,  4.5,  5. ])
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        leave_one_out: bool = False,
        tol: float = 1e-5,
        cache_size: float = 2000,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())

    def _train(self, kernel: Any, X: Rows, y: Any, weight: Vector, pool: Pool) -> Fit:
        targets = check_targets(y, len(weight), several=True).reshape(len(weight), -1)
        return self._solve(kernel, X, None, targets, weight, pool)
