"""Classification by one machine for each pair of classes."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from dualsvm.estimators.base import KernelEstimator
from dualsvm.estimators.docstrings import documented
from dualsvm.estimators.validation import check_labels, class_weights
from dualsvm.model.model import Model
from dualsvm.rows import Index, Matrix, Rows, Vector
from dualsvm.runtime.threads import Pool
from dualsvm.training import formulations, restricted
from dualsvm.training.fit import Fit, fit_classifier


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
        self.classes_, self.class_weight_ = classes[present], factors[present]
        if len(self.classes_) < 2:
            raise ValueError(self._one_class_left)
        return codes if len(self.classes_) == len(classes) else (present.cumsum() - 1).clip(0)[codes], weight

    def decision_function(self, X: Any) -> Matrix:
        """With two classes, one value for each row: positive means `classes_[1]`.

        With more, a score for each class ("ovr"), or a value for each pair ("ovo"): positive means its first class.
        """
        many = len(vars(self).get("classes_", ())) > 2
        values = self._apply(Model.scores if many and self.decision_function_shape == "ovr" else Model.decision, X)
        return values if many else values[:, 0]

    def predict(self, X: Any) -> Matrix:
        """The class with the most votes or, with probabilities and no class weights, the most probable one."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        codes = self._apply(self._choose, X)
        return self.classes_[codes]

    def _choose(self, model: Model, X: Rows, pool: Pool) -> Index:
        if model.predicts_most_probable:
            return model.probabilities(X, pool).argmax(axis=1)
        if self.break_ties and len(self.classes_) > 2:
            return model.scores(X, pool).argmax(axis=1)
        return model.classify(X, pool)


def _wants_probabilities(estimator: Any) -> bool:
    return estimator.probability != "deprecated" and bool(estimator.probability)


class MarginClassifier(PairwiseClassifier):
    """SVC and NuSVC, which differ only in their formulation."""

    def _formulation(self) -> formulations.Formulation:
        raise NotImplementedError

    def _train(self, kernel: Any, X: Rows, y: Any, weight: Vector, pool: Pool) -> Fit:
        (codes, weight), (settings, previous) = self._encode(y, weight), self._run()
        factors = self.class_weight_ if self.class_weight else None
        fit = self._limited(fit_classifier, restricted.fit_classifier)
        return fit(kernel, X, codes, weight, self._formulation(), settings, pool, previous, self._seed(), factors)

    def _seed(self) -> int | None:
        """Of the calibration's folds, if there is to be one."""
        return check_random_state(self.random_state).randint(2**31 - 1) if _wants_probabilities(self) else None

    @available_if(_wants_probabilities)
    def predict_proba(self, X: Any) -> Matrix:
        """A probability for each class in `classes_`. Needs `probability=True`."""
        if "model_" in vars(self) and self.model_.calibration is None:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return self._apply(lambda model, rows, pool: model.probabilities(rows, pool), X)  # It may be a subclass.

    @available_if(_wants_probabilities)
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


@documented()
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


@documented()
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
