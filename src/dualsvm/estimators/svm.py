"""The five machines of LIBSVM and `sklearn.svm`: two classifiers, two regressors, and one for outliers."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, OutlierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from dualsvm.estimators.base import KERNEL_ATTRIBUTES, KernelEstimator, blockwise
from dualsvm.estimators.parameters import documented
from dualsvm.estimators.validation import check_labels, check_targets, class_weights
from dualsvm.gram.dask import is_lazy
from dualsvm.model.model import Model, squeezed
from dualsvm.rows import Index, Matrix, Rows, Vector
from dualsvm.runtime.threads import Pool
from dualsvm.training import formulations, restricted
from dualsvm.training.fit import Fit, fit_classifier, fit_single

CLASSIFIER_ATTRIBUTES = ["classes_", "class_weight_", *KERNEL_ATTRIBUTES]


class PairwiseClassifier(ClassifierMixin, KernelEstimator):
    """Labels in, votes out."""

    _one_class_left = "Invalid input - all samples with positive weights belong to the same class."

    def _encode(self, y: Any, weight: Vector) -> tuple[Index, Vector]:
        """Set `classes_` and `class_weight_`. Return each row's class and its whole weight."""
        classes, codes = check_labels(y, len(weight))
        if len(classes) < 2:
            raise ValueError("The number of classes has to be greater than one; got 1 class.")
        factors = class_weights(self.class_weight, classes, codes, weight)
        weight = weight * factors[codes] if self.class_weight else weight
        present = np.bincount(codes, weight) > 0  # A class with no weight is not there at all.
        self.classes_ = classes[present]
        self.class_weight_ = factors[present]
        if len(self.classes_) < 2:
            raise ValueError(self._one_class_left)
        return codes if len(self.classes_) == len(classes) else (present.cumsum() - 1).clip(0)[codes], weight

    def decision_function(self, X: Any) -> Matrix:
        """With two classes, one value for each row: positive means `classes_[1]`.

        With more, a score for each class ("ovr"), or a value for each pair ("ovo"): positive means its first class.
        """
        many = len(vars(self).get("classes_", ())) > 2
        by_class = many and self.decision_function_shape == "ovr"
        return squeezed(self._apply(Model.scores if by_class else Model.decision, X))

    def predict(self, X: Any) -> Matrix:
        """The class with the most votes or, with probabilities and no class weights, the most probable one."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        if is_lazy(X):
            return blockwise(self, PairwiseClassifier.predict, X)
        codes = self._apply(self._choose, X)
        return self.classes_[codes]

    def _choose(self, model: Model, X: Rows, pool: Pool) -> Index:
        if model.predicts_most_probable:
            return model.probabilities(X, pool).argmax(axis=1)
        if self.break_ties and len(self.classes_) > 2:
            return model.scores(X, pool).argmax(axis=1)
        return model.classify(X, pool)


def wants_probabilities(estimator: Any) -> bool:
    return estimator.probability != "deprecated" and bool(estimator.probability)


class MarginClassifier(PairwiseClassifier):
    """SVC and NuSVC, which differ only in their formulation."""

    def _formulation(self) -> formulations.Formulation:
        raise NotImplementedError

    def _train(self, kernel: Any, X: Rows, y: Any, weight: Vector, pool: Pool) -> Fit:
        codes, weight = self._encode(y, weight)
        if self._limit:
            codes = codes.astype(np.min_scalar_type(len(self.classes_)))  # To spare memory.
        settings = self._settings()
        previous = self._previous()
        factors = self.class_weight_ if self.class_weight else None
        fit = self._limited(fit_classifier, restricted.fit_classifier)
        return fit(kernel, X, codes, weight, self._formulation(), settings, pool, previous, self._seed(), factors)

    def _seed(self) -> int | None:
        """Of the calibration's folds, if there is to be one."""
        return check_random_state(self.random_state).randint(2**31 - 1) if wants_probabilities(self) else None

    @available_if(wants_probabilities)
    def predict_proba(self, X: Any) -> Matrix:
        """A probability for each class in `classes_`. Needs `probability=True`."""
        if "model_" in vars(self) and self.model_.calibration is None:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return self._apply(lambda model, rows, pool: model.probabilities(rows, pool), X)  # It may be a subclass.

    @available_if(wants_probabilities)
    def predict_log_proba(self, X: Any) -> Matrix:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    @property
    def probA_(self) -> Vector:
        """With `probB_`, each pair's sigmoid as LIBSVM writes it. Empty without probabilities."""
        return np.empty(0) if self.model_.calibration is None else self.model_.calibration[:, 0]

    @property
    def probB_(self) -> Vector:
        sign = -1 if len(self.model_.n_support) == 2 else 1  # LIBSVM's positive side is always the first class.
        return np.empty(0) if self.model_.calibration is None else sign * self.model_.calibration[:, 1]


@documented([*CLASSIFIER_ATTRIBUTES, "probA_", "probB_"])
class SVC(MarginClassifier):
    """Support vector classification. `C` is the price of a row inside the margin; `inf` allows none.

    There is a machine for each pair of classes, and they vote. It stands in for `sklearn.svm.SVC`.

    Examples
    --------
    >>> model = SVC(kernel="linear").fit([[0, 0], [1, 1], [3, 3], [4, 4]], ["no", "no", "yes", "yes"])
    >>> model.support_, model.dual_coef_, model.optimality_.converged
    (array([1, 2], dtype=int32), array([[-0.25,  0.25]]), True)
    >>> model.predict([[5, 2]])
    array(['yes'], dtype='<U3')
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool | str = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
        backend: str = "cpu",
        max_support_vectors: int | None = None,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> formulations.Formulation:
        return formulations.CSVC(float(self.C))


@documented([*CLASSIFIER_ATTRIBUTES, "probA_", "probB_"])
class NuSVC(MarginClassifier):
    """Support vector classification in which at most a fraction `nu` of the rows lies inside the margin.

    At least that fraction are support vectors. In all else it is like `SVC`.

    Examples
    --------
    >>> NuSVC(nu=0.5).fit([[0], [1], [3], [4]], [0, 0, 1, 1]).predict([[0.5], [3.5]])
    array([0, 1])
    """

    _one_class_left = "specified nu is infeasible: all samples with positive weights belong to the same class."

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool | str = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
        backend: str = "cpu",
    ) -> None:
        self._store(locals())

    def _formulation(self) -> formulations.Formulation:
        return formulations.NuSVC(float(self.nu))


class KernelRegressor(RegressorMixin, KernelEstimator):
    """A machine for each target."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _formulation(self) -> formulations.Formulation:
        raise NotImplementedError

    def _train(self, kernel: Any, X: Rows, y: Any, weight: Vector, pool: Pool) -> Fit:
        fit = self._limited(fit_single, restricted.fit_single)
        y = check_targets(y, len(weight), several=True)
        return fit(kernel, X, y, weight, self._formulation(), self._settings(), pool, self._previous())

    def predict(self, X: Any) -> Matrix:
        """The fitted function at each row. After a fit on several targets, it has a column for each."""
        return squeezed(self._apply(Model.decision, X))


@documented(KERNEL_ATTRIBUTES)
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


@documented(KERNEL_ATTRIBUTES)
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


@documented([*KERNEL_ATTRIBUTES, "offset_"])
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
        formulation = formulations.OneClass(float(self.nu))
        return fit_single(
            kernel, X, np.zeros(len(weight)), weight, formulation, self._settings(), pool, self._previous()
        )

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
