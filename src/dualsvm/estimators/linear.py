"""`LinearSVC`, `LinearSVR` and `l1_min_c`."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils._param_validation import Interval, StrOptions, validate_params
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dualsvm.estimators import validation
from dualsvm.estimators.parameters import POSITIVE, Estimator, check_parameters
from dualsvm.gram.prediction import linear_scores
from dualsvm.model.calibration import linear_probabilities
from dualsvm.model.model import Optimality
from dualsvm.rows import Matrix, Rows, Vector
from dualsvm.runtime.threads import Pool
from dualsvm.training.diagnostics import Diagnostic
from dualsvm.training.linear import LinearFit, LinearSettings, LinearTrainer

FEW_ROWS = 200  # That usually show that a model's answers differ.
CONSTANT_SHARE = 0.01  # Predictions within this share of the target's mean deviation are as good as a constant.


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

    def _trainer(self, X: Rows, pool: Pool, *, l1: bool = False, joint: bool = False) -> LinearTrainer:
        previous = None
        if self.warm_start and hasattr(self, "optimality_"):
            coef = np.atleast_2d(self.coef_.toarray() if sp.issparse(self.coef_) else self.coef_)
            previous = LinearFit(coef, self.intercept_, getattr(self, "_multipliers", []), 0, self.optimality_)
        constant = float(self.intercept_scaling) if self.fit_intercept else 0.0
        squared = self.loss.startswith("squared") and not joint
        settings = LinearSettings(constant, l1, squared, joint, float(self.tol), self.max_iter, self.verbose)
        return LinearTrainer(X, settings, pool, previous)

    def _keep(self, fit: LinearFit) -> None:
        self.coef_ = fit.coef
        self.intercept_ = fit.intercept if self.fit_intercept else 0.0
        self.n_iter_ = fit.rounds
        self.optimality_ = fit.optimality
        # They grow with the rows, so a finished model keeps them only on request.
        self._multipliers = fit.multipliers if self.warm_start or not fit.optimality.converged else []

    def _warn_if_short(self, pool: Pool) -> bool:
        """Say why the fit stopped short of `tol`, and tell whether it did."""
        if self.optimality_.converged:
            return False
        if self.n_iter_ >= self.max_iter:
            code = "linear_max_iter"
        elif pool.should_stop():
            code = "linear_interrupted" if pool.interrupted else "linear_max_time"
        else:
            code = "linear_rounding"
        values = {
            "gap": self.optimality_.duality_gap,
            "tol": self.tol,
            "max_iter": self.max_iter,
            "max_time": self.max_time,
        }
        Diagnostic(code, values).warn(ConvergenceWarning, stacklevel=3)
        return True

    def _fitted_rows(self, X: Any) -> Rows:
        if "coef_" not in vars(self):
            check_is_fitted(self, "coef_")
        return validation.check_rows(self, X, reset=False, tidy=False)

    def _scores(self, X: Rows) -> Matrix:
        return linear_scores(X, self.coef_) + self.intercept_


def _weighted_rows(X: Rows, y: Matrix, weight: Vector) -> tuple[Rows, Matrix, Vector]:
    if weight.all():
        return X, y, weight
    rows = weight.nonzero()[0]
    return X[rows], y[rows], weight[rows]


def _true_of_all(test: Callable[[Rows], Any], X: Rows) -> bool:
    """Whether `test` holds on the rows. A few of them usually refute it."""
    return bool((X.shape[0] < 10 * FEW_ROWS or test(X[:: X.shape[0] // FEW_ROWS])) and test(X))


class LinearSVC(ClassifierMixin, LinearSVM):
    """Linear support vector classification, as in scikit-learn, solved to a certified optimum on any scale.

    Minimises `penalty(w) + C * sum(weight * loss)`. The intercept is penalised too, as the weight of a constant
    feature. `SVC(kernel="linear")` leaves it free.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        `|w|^2 / 2`, or `|w|_1`, which gives sparse coefficients and needs the squared hinge.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
    dual : "auto" or bool, default="auto"
        Checked as in scikit-learn. Both forms have one optimum, and the data's shape picks the solver.
    tol : float, default=1e-4
        The largest duality gap, relative to the objective.
    C : float, default=1.0
        The price of a loss of 1.
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        One machine for each class against the rest, or a joint one, which always has the hinge and the L2 penalty.
    fit_intercept : bool, default=True
    intercept_scaling : float, default=1
        The value of the constant feature. A larger one weakens the penalty on the intercept.
    class_weight : dict, "balanced" or None, default=None
        A factor on C for each class.
    verbose : int, default=0
        Show a progress bar.
    random_state : int, RandomState or None, default=None
        Not needed: every fit is repeatable.
    max_iter : int, default=1000
        The most rounds for one machine. Most fits take fewer than 20.
    n_jobs : int or None, default=None
        Threads. None means all usable cores.
    warm_start : bool, default=False
        Start from the previous fit.
    max_time : float or None, default=None
        Seconds after which the fit stops, warns and keeps what it has.
    probability : bool, default=False
        Also fit `predict_proba`, by five-fold cross-validation. Without `class_weight`, `predict` is then the most
        probable class.

    Attributes
    ----------
    coef_ : array of shape (1, n_features) for two classes, or else (n_classes, n_features)
    intercept_ : array with one value for each row of `coef_`, or 0.0 without `fit_intercept`
    classes_ : array of shape (n_classes,)
    n_features_in_, feature_names_in_ : the number of features, and their names after a fit on a data frame
    n_iter_ : int, the rounds of the slowest machine
    optimality_ : the `kkt_violation`, the relative `duality_gap` and `converged`; the worst over the machines
    calibration_ : array of shape (n_classes, 3), only with `probability`
        Each class's slope A, offset B and least probability. A softmax of `-(A * score + B)` shares out the rest.
    most_probable_ : bool, only with `probability`
        Whether `predict` follows the probabilities, and not the scores.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)  # Not scaled.
    >>> model = LinearSVC().fit(X, y)
    >>> round(model.score(X, y), 2), model.optimality_.converged
    (0.96, True)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = LinearSVM._parameter_constraints | {
        "penalty": [StrOptions({"l1", "l2"})],
        "loss": [StrOptions({"hinge", "squared_hinge"})],
        "multi_class": [StrOptions({"ovr", "crammer_singer"})],
        "probability": ["boolean"],
        "class_weight": [None, dict, StrOptions({"balanced"})],
    }

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: dict[Any, float] | str | None = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
        probability: bool = False,
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit dense or sparse rows `X` to the labels `y`. A weight acts as a repeat count."""
        check_parameters(self)
        if self.multi_class == "ovr":
            self._check_combination(self.penalty)
        with validation.all_or_nothing(self), Pool(self.n_jobs, self.max_time) as pool:
            X = validation.check_rows(self, X, reset=True)
            classes, codes = validation.check_labels(y, X.shape[0])
            weight = validation.check_weights(sample_weight, len(codes))
            factors = validation.class_weights(self.class_weight, classes, codes, weight)
            if len(classes) < 2:
                raise ValueError(f"The fit needs at least 2 classes, but the data holds one class: {classes[0]!r}.")
            if np.count_nonzero(np.bincount(codes, weight, len(classes)) * factors) < 2:
                raise ValueError("Invalid input - all samples with positive weights belong to the same class.")
            X, codes, weight = _weighted_rows(X, codes, weight)
            C = float(self.C) * weight
            joint = self.multi_class == "crammer_singer"
            trainer = self._trainer(X, pool, l1=self.penalty == "l1" and not joint, joint=joint)
            fit = trainer.classify(codes, C, factors)
            for name in ("calibration_", "most_probable_"):
                self.__dict__.pop(name, None)
            if self.probability:
                self.calibration_ = trainer.calibrate(fit, codes, C, factors, weight)
                self.most_probable_ = not self.class_weight
                if pool.should_stop():  # The folds may have been cut short.
                    fit = fit._replace(optimality=fit.optimality._replace(converged=False))
            self._keep(fit)
            self.classes_ = classes
            if not self._warn_if_short(pool) and _true_of_all(lambda rows: not np.ptp(self._choices(rows)), X):
                Diagnostic("linear_one_label").warn(stacklevel=2)
        return self

    def _choices(self, X: Rows) -> Matrix:
        scores = self._scores(X)
        if vars(self).get("most_probable_"):
            return linear_probabilities(scores, self.calibration_).argmax(axis=1)
        return (scores[:, 0] > 0).view(np.int8) if scores.shape[1] == 1 else scores.argmax(axis=1)

    def decision_function(self, X: Any) -> Matrix:
        """Return `X @ coef_.T + intercept_`. With two classes it is 1-D, and positive for `classes_[1]`."""
        scores = self._scores(self._fitted_rows(X))
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Matrix:
        """Return the class with the highest score for each row, or the most probable if `most_probable_` is true."""
        choices = self._choices(self._fitted_rows(X))
        return self.classes_.take(choices)

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: Any) -> Matrix:
        """Return a probability for each class in `classes_`. Needs `probability=True`."""
        scores = self._scores(self._fitted_rows(X))
        if "calibration_" not in vars(self):
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return linear_probabilities(scores, self.calibration_)

    @available_if(lambda self: self.probability)
    def predict_log_proba(self, X: Any) -> Matrix:
        """Return the logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def sparsify(self) -> Self:
        """Store `coef_` as CSR, which saves memory after an L1 penalty."""
        check_is_fitted(self)
        self.coef_ = (sp.csr_array if get_config().get("sparse_interface") == "sparray" else sp.csr_matrix)(self.coef_)
        return self

    def densify(self) -> Self:
        """Undo `sparsify`."""
        check_is_fitted(self)
        self.coef_ = self.coef_.toarray() if sp.issparse(self.coef_) else self.coef_
        return self


class LinearSVR(RegressorMixin, LinearSVM):
    """Linear support vector regression, as in scikit-learn, solved to a certified optimum on any scale.

    Minimises `|w|^2 / 2 + C * sum(weight * loss)`. The intercept is penalised too, as the weight of a constant
    feature. `SVR(kernel="linear")` leaves it free.

    Parameters
    ----------
    epsilon : float, default=0.0
        Errors up to this size cost nothing.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
        The error beyond `epsilon`, or its square.
    tol, C, fit_intercept, intercept_scaling, dual, verbose, random_state, max_iter, n_jobs, warm_start, max_time
        As in `LinearSVC`.

    Attributes
    ----------
    coef_ : array of shape (n_features,)
    intercept_ : array of shape (1,), or 0.0 without `fit_intercept`
    n_features_in_, feature_names_in_, n_iter_ : as in `LinearSVC`
    optimality_ : the `kkt_violation` relative to the mean `|y|`, the relative `duality_gap`, and `converged`

    Examples
    --------
    >>> model = LinearSVR(C=100).fit([[0], [1], [2], [3], [4]], [1, 3, 5, 7, 90])  # The outlier moves nothing.
    >>> model.predict([[-1]]).round(2)
    array([-1.])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = LinearSVM._parameter_constraints | {
        "epsilon": [Interval(Real, 0, None, closed="left")],
        "loss": [StrOptions({"epsilon_insensitive", "squared_epsilon_insensitive"})],
    }

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit dense or sparse rows `X` to the targets `y`. A weight acts as a repeat count."""
        check_parameters(self)
        self._check_combination("l2")
        with validation.all_or_nothing(self), Pool(self.n_jobs, self.max_time) as pool:
            X = validation.check_rows(self, X, reset=True)
            y = validation.check_targets(y, X.shape[0])
            X, y, C = _weighted_rows(X, y, float(self.C) * validation.check_weights(sample_weight, len(y)))
            self._keep(self._trainer(X, pool).regress(y, C, self.epsilon))
            self.coef_ = self.coef_[0]
            flat = CONSTANT_SHARE * np.abs(y - y.mean()).mean()
            if not self._warn_if_short(pool) and _true_of_all(lambda rows: np.ptp(self._scores(rows)) < flat, X):
                Diagnostic("linear_constant").warn(stacklevel=2)
        return self

    def predict(self, X: Any) -> Vector:
        """Return `X @ coef_ + intercept_`."""
        return self._scores(self._fitted_rows(X))


@validate_params(
    {
        "X": ["array-like", "sparse matrix"],
        "y": ["array-like"],
        "loss": [StrOptions({"squared_hinge", "log"})],
        "fit_intercept": ["boolean"],
        "intercept_scaling": POSITIVE,
    },
    prefer_skip_nested_validation=True,
)
def l1_min_c(
    X: Any, y: Any, *, loss: str = "squared_hinge", fit_intercept: bool = True, intercept_scaling: float = 1.0
) -> float:
    """Return the C up to which an L1 penalty keeps every coefficient at 0, when no weights are given.

    `loss` is "squared_hinge" for `LinearSVC`, or "log" for logistic regression.

    >>> l1_min_c([[-1.0], [1.0]], ["no", "yes"])
    0.25
    """
    X = validation.check_rows(LinearSVC(), X, reset=True)
    classes, codes = validation.check_labels(y, X.shape[0])
    signs = np.where(codes == np.arange(int(len(classes) == 2), len(classes))[:, None], 1.0, -1.0)
    # The penalty holds a weight at 0 until the loss pulls on it with a force of 1.
    pull = max(np.abs(signs @ X).max(), fit_intercept * intercept_scaling * np.abs(signs.sum(axis=1)).max())
    if not pull:
        raise ValueError("Ill-posed l1_min_c calculation: l1 will always select zero coefficients for this data")
    return float((0.5 if loss == "squared_hinge" else 2.0) / pull)
