"""`LinearSVC`, `LinearSVR` and `l1_min_c`."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dualsvm.estimators import validation
from dualsvm.estimators.parameters import (
    CONSTRAINTS,
    POSITIVE,
    Constraints,
    Estimator,
    check_parameters,
    check_values,
    documented,
    one_of,
    whole_from,
)
from dualsvm.gram.prediction import linear_scores
from dualsvm.model.model import Optimality, linear_probabilities, squeezed
from dualsvm.rows import Matrix, Rows, Vector
from dualsvm.runtime.threads import Pool
from dualsvm.training.diagnostics import Diagnostic
from dualsvm.training.linear import LinearFit, LinearSettings, LinearTrainer

FEW_ROWS = 200  # That usually show that a model's answers differ.
CONSTANT_SHARE = 0.01  # Predictions within this share of the target's mean deviation are as good as a constant.

_OWN = {
    "C": "float: The price of a loss of 1.",
    "tol": "float: The largest duality gap, relative to the objective.",
    "max_iter": "int: The most rounds for one machine. Most fits take fewer than 20.",
    "random_state": "int, RandomState or None: Not needed: every fit is repeatable.",
    "n_iter_": "int: The rounds of the slowest machine.",
}


class LinearSVM(Estimator):
    """A model that scores rows by `X @ coef_.T + intercept_`."""

    _parameter_constraints: ClassVar[Constraints] = CONSTRAINTS | {"C": POSITIVE, "max_iter": whole_from(0)}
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


@documented(
    ["classes_", "coef_", "intercept_", "optimality_", "n_iter_", "calibration_", "most_probable_"],
    penalty='{"l2", "l1"}: `|w|^2 / 2`, or `|w|_1`, which gives sparse coefficients and needs the squared hinge.',
    loss='{"squared_hinge", "hinge"}: How far a row falls short of its margin, squared or as it is.',
    multi_class="""{"ovr", "crammer_singer"}: One machine for each class against the rest, or a joint one, which always
        has the hinge and the L2 penalty.""",
    classes_="array of shape (n_classes,): The labels, sorted.",
    coef_="array of shape (1, n_features) for two classes, or else (n_classes, n_features): The features' weights.",
    intercept_="array or float: A value for each row of `coef_`, or 0.0 without `fit_intercept`.",
    calibration_="""array of shape (n_classes, 3): With `probability`, each class's slope A, offset B and least
        probability. A softmax of `-(A * score + B)` shares out the rest.""",
    most_probable_="bool: With `probability`, whether `predict` follows the probabilities, and not the scores.",
    **_OWN,
)
class LinearSVC(ClassifierMixin, LinearSVM):
    """Linear support vector classification, as in scikit-learn, solved to a certified optimum on any scale.

    Minimises `penalty(w) + C * sum(weight * loss)`. The intercept is penalised too, as the weight of a constant
    feature. `SVC(kernel="linear")` leaves it free.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)  # Not scaled.
    >>> model = LinearSVC().fit(X, y)
    >>> round(model.score(X, y), 2), model.optimality_.converged
    (0.96, True)
    """

    _parameter_constraints: ClassVar[Constraints] = LinearSVM._parameter_constraints | {
        "penalty": one_of("l1", "l2"),
        "loss": one_of("hinge", "squared_hinge"),
        "multi_class": one_of("ovr", "crammer_singer"),
        "probability": ["boolean"],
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
            validation.forget(self, "calibration_", "most_probable_")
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
        return squeezed(self._scores(self._fitted_rows(X)))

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
        self.coef_ = validation.as_sklearn_csr(self.coef_)
        return self

    def densify(self) -> Self:
        """Undo `sparsify`."""
        check_is_fitted(self)
        self.coef_ = self.coef_.toarray() if sp.issparse(self.coef_) else self.coef_
        return self


@documented(
    ["coef_", "intercept_", "optimality_", "n_iter_"],
    loss='{"epsilon_insensitive", "squared_epsilon_insensitive"}: The error beyond `epsilon`, or its square.',
    coef_="array of shape (n_features,): The features' weights.",
    intercept_="array of shape (1,) or float: The offset, which is 0.0 without `fit_intercept`.",
    optimality_="Optimality: The `kkt_violation` over the mean `|y|`, the relative `duality_gap`, and `converged`.",
    **_OWN,
)
class LinearSVR(RegressorMixin, LinearSVM):
    """Linear support vector regression, as in scikit-learn, solved to a certified optimum on any scale.

    Minimises `|w|^2 / 2 + C * sum(weight * loss)`. The intercept is penalised too, as the weight of a constant
    feature. `SVR(kernel="linear")` leaves it free.

    Examples
    --------
    >>> model = LinearSVR(C=100).fit([[0], [1], [2], [3], [4]], [1, 3, 5, 7, 90])  # The outlier moves nothing.
    >>> model.predict([[-1]]).round(2)
    array([-1.])
    """

    _parameter_constraints: ClassVar[Constraints] = LinearSVM._parameter_constraints | {
        "loss": one_of("epsilon_insensitive", "squared_epsilon_insensitive"),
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


def l1_min_c(
    X: Any, y: Any, *, loss: str = "squared_hinge", fit_intercept: bool = True, intercept_scaling: float = 1.0
) -> float:
    """Return the C up to which an L1 penalty keeps every coefficient at 0, when no weights are given.

    `loss` is "squared_hinge" for `LinearSVC`, or "log" for logistic regression.

    >>> l1_min_c([[-1.0], [1.0]], ["no", "yes"])
    0.25
    """
    options = {"loss": loss, "fit_intercept": fit_intercept, "intercept_scaling": intercept_scaling}
    check_values(CONSTRAINTS | {"loss": one_of("squared_hinge", "log")}, options, "l1_min_c")
    X = validation.check_rows(LinearSVC(), X, reset=True)
    classes, codes = validation.check_labels(y, X.shape[0])
    signs = np.where(codes == np.arange(int(len(classes) == 2), len(classes))[:, None], 1.0, -1.0)
    # The penalty holds a weight at 0 until the loss pulls on it with a force of 1.
    pull = max(np.abs(signs @ X).max(), fit_intercept * intercept_scaling * np.abs(signs.sum(axis=1)).max())
    if not pull:
        raise ValueError("Ill-posed l1_min_c calculation: l1 will always select zero coefficients for this data")
    return float((0.5 if loss == "squared_hinge" else 2.0) / pull)
