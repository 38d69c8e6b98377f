"""What `LinearSVC` and `LinearSVR` share: parameters, training, warnings and scores."""

import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from dualsvm.estimators import validation
from dualsvm.estimators.parameters import POSITIVE, Estimator
from dualsvm.gram.prediction import linear_scores
from dualsvm.model.model import Optimality
from dualsvm.rows import Matrix, Rows, Vector
from dualsvm.runtime.threads import Pool
from dualsvm.training.linear import LinearFit, LinearSettings, LinearTrainer


class LinearSVM(Estimator):
    """A model that scores rows by `X @ coef_.T + intercept_`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = Estimator._parameter_constraints | {
        "C": POSITIVE,
        "dual": ["boolean", StrOptions({"auto"})],
        "fit_intercept": ["boolean"],
        "intercept_scaling": POSITIVE,
        "max_iter": [Interval(Integral, 0, None, closed="left")],
    }
    coef_: Any
    intercept_: Any
    optimality_: Optimality

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_combination(self, penalty: str) -> None:
        """Refuse what scikit-learn refuses, so that code which runs here also runs there."""
        squared = self.loss.startswith("squared")
        forced = None if isinstance(self.dual, str) else bool(self.dual)
        if (penalty == "l1" and (forced or not squared)) or (forced is False and not squared):
            raise ValueError(
                "Unsupported set of arguments: penalty='l1' and dual=False need a squared loss, and penalty='l1' "
                f"has no dual. Parameters: penalty={penalty!r}, loss={self.loss!r}, dual={self.dual!r}"
            )

    def _trainer(self, X: Rows, pool: Pool, *, l1: bool = False) -> LinearTrainer:
        previous = None
        if self.warm_start and hasattr(self, "optimality_"):
            coef = np.atleast_2d(self.coef_.toarray() if sp.issparse(self.coef_) else self.coef_)
            previous = LinearFit(coef, self.intercept_, getattr(self, "_multipliers", []), 0, self.optimality_)
        constant = float(self.intercept_scaling) if self.fit_intercept else 0.0
        settings = LinearSettings(constant, l1, float(self.tol), self.max_iter, self.verbose)
        return LinearTrainer(X, settings, pool, previous)

    def _keep(self, fit: LinearFit) -> None:
        self.coef_ = fit.coef
        self.intercept_ = fit.intercept if self.fit_intercept else 0.0
        self.n_iter_, self.optimality_ = fit.rounds, fit.optimality
        # They grow with the rows, so a finished model keeps them only on request.
        self._multipliers = fit.multipliers if self.warm_start or not fit.optimality.converged else []

    def _warn_if_short(self, pool: Pool) -> bool:
        """Say why the fit stopped short of `tol`, and tell whether it did."""
        if self.optimality_.converged:
            return False
        if self.n_iter_ >= self.max_iter:  # Existing warning filters match scikit-learn's sentence.
            cause = f"Liblinear failed to converge, increase the number of iterations. max_iter is {self.max_iter}."
        elif pool.should_stop():
            cause = f"The fit stopped early, at {'Ctrl-C' if pool.interrupted else f'max_time={self.max_time}'}."
        else:
            cause = "The fit stalled: float64 cannot certify more. Centre and scale the features, or lower C."
        message = f"{cause} The relative duality gap is {self.optimality_.duality_gap:.2g}, and tol is {self.tol:g}."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return True

    def _fitted_rows(self, X: Any) -> Rows:
        if "coef_" not in vars(self):
            check_is_fitted(self, "coef_")
        return validation.check_rows(self, X, reset=False, tidy=False)

    def _scores(self, X: Rows) -> Matrix:
        return linear_scores(X, self.coef_) + self.intercept_


def weighted_rows(X: Rows, y: Matrix, weight: Vector) -> tuple[Rows, Matrix, Vector]:
    if weight.all():
        return X, y, weight
    rows = weight.nonzero()[0]
    return X[rows], y[rows], weight[rows]


def true_of_all(test: Callable[[Rows], Any], X: Rows) -> bool:
    """Whether `test` holds on the rows. A few of them usually refute it."""
    return bool((X.shape[0] < 2000 or test(X[:: X.shape[0] // 200])) and test(X))
