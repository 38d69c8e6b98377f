"""The estimators' parameters and attributes: what each may be and what it means, stated once for them all.

This is the one module that imports scikit-learn's private checks, whose errors its users and its tests expect.
"""

import functools
import inspect
import textwrap
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval, Options, StrOptions, validate_parameter_constraints

from dualsvm.gram import HOMES
from dualsvm.kernels.formulas import NAMED

Class = TypeVar("Class", bound=type)
Constraints = dict[str, list[Any]]  # For each parameter, the kinds of value that it may take.


def one_of(*options: str) -> list[Any]:
    return [StrOptions(set(options))]


def whole_from(least: int) -> list[Any]:
    return [Interval(Integral, least, None, closed="left")]


POSITIVE = [Interval(Real, 0, None, closed="neither")]
_POSITIVE_OR_INFINITE = [Interval(Real, 0, None, closed="right")]
_NOT_NEGATIVE = [Interval(Real, 0, None, closed="left")]
_GRID = [*whole_from(1), Interval(Real, 0, None, closed="both"), str, "array-like", None]

# Each estimator has some of these.
CONSTRAINTS: Constraints = {
    "C": _POSITIVE_OR_INFINITE,
    "nu": [Interval(Real, 0, 1, closed="right")],
    "epsilon": _NOT_NEGATIVE,
    "quantile": [Interval(Real, 0, 1, closed="neither"), None],
    "kernel": [*one_of(*NAMED, "precomputed"), callable],
    "degree": whole_from(0),
    "gamma": [*one_of("scale", "auto"), *_NOT_NEGATIVE],
    "coef0": [Interval(Real, None, None, closed="neither")],
    "shrinking": ["boolean"],
    "probability": ["boolean", *one_of("deprecated")],
    "tol": POSITIVE,
    "cache_size": POSITIVE,
    "class_weight": [*one_of("balanced"), dict, None],
    "verbose": ["verbose"],
    "max_iter": whole_from(-1),
    "decision_function_shape": one_of("ovr", "ovo"),
    "break_ties": ["boolean"],
    "random_state": ["random_state"],
    "n_jobs": [*whole_from(1), Interval(Integral, None, -1, closed="right"), None],
    "warm_start": ["boolean"],
    "max_time": [*_POSITIVE_OR_INFINITE, None],
    "backend": one_of(*HOMES),
    "max_support_vectors": [*whole_from(1), None],
    "leave_one_out": ["boolean"],
    "dual": ["boolean", *one_of("auto")],
    "fit_intercept": ["boolean"],
    "intercept_scaling": POSITIVE,
    "Cs": _GRID,
    "gammas": _GRID,
    "epsilons": _GRID,
    "cv": ["cv_object"],
    "scoring": [str, callable, list, tuple, set, dict, None],
    "refit": [str, Options(bool, {True})],
    "effort": POSITIVE,
}

_SCALARS = frozenset({type(None), bool, int, float, str, np.float64, np.int64})
WIDTH = 112  # Of a description, which `help` indents further.
_KERNELS = ", ".join(f'"{name}"' for name in NAMED)

# For `documented`. Each entry is a type, a colon and a description.
PARAMETERS = {
    "C": "float: The price of each unit by which a row misses the margin or the tube. `inf` allows no misses.",
    "nu": "float: At most this share of the rows misses the margin, and at least this share are support vectors.",
    "epsilon": "float: Errors up to this size cost nothing.",
    "quantile": """float or None: Fit this quantile of the target, such as 0.95. An error above the fit then costs
        `quantile * C`, and one below it `(1 - quantile) * C`. Use it with `epsilon=0`.""",
    "kernel": f"""str, Kernel or callable: One of {_KERNELS}; an object from `dualsvm.kernels`, which carries its own
        parameters; "precomputed", if `X` holds the kernel's values against the training rows; or a function of two
        sets of rows that returns their matrix.""",
    "degree": 'int: The power in the "poly" and "anova" kernels.',
    "gamma": """float, "scale" or "auto": What the kernel multiplies a distance or a dot product by. "scale" is
        `1 / (n_features * X.var())`, and "auto" is `1 / n_features`.""",
    "coef0": 'float: The constant in the "poly" and "sigmoid" kernels.',
    "shrinking": "bool: Set aside the rows that look settled. They are all checked again at the end.",
    "probability": """bool: Also fit `predict_proba`, by five-fold cross-validation. Without `class_weight`, `predict`
        is then the most probable class.""",
    "tol": "float: The KKT violation to reach. If a regression's target has a spread under 1, it is a share of that.",
    "cache_size": "float: Megabytes for kernel values.",
    "class_weight": """dict, "balanced" or None: A factor for the price of each class's errors. "balanced" gives every
        class the same total. It moves the decision, and leaves probabilities true.""",
    "verbose": "bool: Show a progress bar, in a terminal or a notebook.",
    "max_iter": "int: Stop each machine after this many steps. -1 is no limit.",
    "decision_function_shape": """{"ovr", "ovo"}: Among three or more classes, whether `decision_function` gives a score
        for each class or a value for each pair.""",
    "break_ties": 'bool: Settle tied votes by the "ovr" scores, and not by the order of the classes.',
    "random_state": "int, RandomState or None: Draws the folds for `probability`.",
    "n_jobs": "int or None: Threads. None and -1 mean all usable cores; in a joblib or Dask worker, its share.",
    "warm_start": "bool: Start from the last fit's multipliers. The rows and the parameters may have changed.",
    "max_time": "float or None: Seconds after which the fit stops, warns, and keeps what it has.",
    "backend": '{"cpu", "dask", "cuda"}: Compute the kernel on this machine\'s cores, on a Dask cluster or on a GPU.',
    "max_support_vectors": """int or None: The most vectors that the model may hold. If the exact model has more, this
        is the best one in the span of so many rows.""",
    "leave_one_out": "bool: Also compute what each training row would get from a model fitted without it.",
    "dual": """bool or "auto": Checked as in scikit-learn. Both forms have one optimum, and the data's shape picks the
        solver.""",
    "fit_intercept": "bool: Whether the rows get a constant feature, whose weight gives the intercept.",
    "intercept_scaling": "float: The value of that feature. A larger one weakens the penalty on the intercept.",
    "Cs": """list of float, int or None: The values of `C` to try; or how many, spread over a range from the data; or
        None, to go as far as the scores lead.""",
    "gammas": "list of float, int or None: The same for `gamma`. Only a kernel given by its name has one to search.",
    "epsilons": """list of float, int or None: The same for `epsilon`. Ranges from the data follow the target's unit. If
        only this is None, it is not searched: it is a tenth of the target's standard deviation, or 0.1 beside a list
        of `Cs` if that deviation is 0.5 or more.""",
    "cv": """int, splitter, iterable of splits or None: As in `GridSearchCV`, but None shuffles the rows. With `groups`,
        None or a count keeps each group whole.""",
    "scoring": """str, callable, list, dict or None: One metric or several, as in `GridSearchCV`. None is accuracy for
        classes, and R2 for regression.""",
    "refit": "str or True: Of several metrics, the name of the one that chooses. True means the first.",
    "preprocessor": """transformer, sampler, list of them, Pipeline or None: It is fitted afresh on each fold's training
        rows, so the scores do not leak. New rows skip its samplers.""",
    "effort": """float: How hard to search. The rows, folds and steps grow with it. It counts work and not seconds, so
        the same rows give the same model.""",
}

ATTRIBUTES = {
    "classes_": "array of shape (n_classes,): The labels, sorted. A class with no weight is left out.",
    "class_weight_": "array of shape (n_classes,): The factors that `class_weight` came to.",
    "support_": "array of shape (n_SV,): The support vectors' positions among the training rows, class by class.",
    "support_vectors_": "array or CSR of shape (n_SV, n_features): Those rows. Empty for a precomputed kernel.",
    "n_support_": "array of shape (n_classes,) or (1,): How many support vectors each class has, or the whole model.",
    "dual_coef_": """array or CSR of shape (n_classes - 1, n_SV), (n_targets, n_SV) or (1, n_SV): The signed
        multipliers, `y * alpha`, in scikit-learn's layout.""",
    "intercept_": "array of shape (n_machines,): The offset of each machine: one for each pair of classes, or target.",
    "coef_": "array or CSR of shape (n_machines, n_features): The features' weights, if the kernel is linear.",
    "gamma_": "float: The number that `gamma` came to, if the kernel has one.",
    "probA_": """array of shape (n_machines,): With `probB_`, each pair's sigmoid as LIBSVM writes it. Empty without
        `probability`.""",
    "probB_": "array of shape (n_machines,): See `probA_`.",
    "offset_": "array of shape (1,): `score_samples` less `decision_function`.",
    "loo_predictions_": """array of the shape of y: With `leave_one_out`, what `predict` would give each training row
        if the model were fitted without it.""",
    "loo_values_": "array of shape (n_samples,) or (n_samples, n_machines): The same, for the machines' values.",
    "optimality_": "Optimality: The `kkt_violation`, the relative `duality_gap` and `converged`, of the worst machine.",
    "fit_status_": "int: 0 if the fit converged, or else 1.",
    "n_iter_": "array of shape (n_machines,) or, for one target or for outliers, int: The solver's steps.",
    "model_": "Model: The arrays that predict, and that a file stores.",
    "shape_fit_": "tuple: The shape of the training rows.",
    "best_params_": "dict: The point that was chosen. A tie goes to the smoothest model.",
    "best_score_": "float: Its mean score on the folds. As the best of many, it flatters the model.",
    "best_index_": "int: Its row of `cv_results_`.",
    "cv_results_": "dict of arrays: As in `GridSearchCV`, and `kkt_violation`, the worst over each point's folds.",
    "n_splits_": "int: The number of folds.",
    "refit_time_": "float: Seconds that the final fit took.",
    "n_features_in_": "int: The number of features.",
    "feature_names_in_": "array of shape (n_features_in_,): The columns' names, after a fit on a data frame.",
}


class Estimator(BaseEstimator):
    _parameter_constraints: ClassVar[Constraints] = CONSTRAINTS

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep the arguments of `__init__`, given as its `locals()`."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name not in ("self", "__class__"))


def check_parameters(estimator: Any) -> None:
    """Check those of an estimator's attributes that its `_parameter_constraints` name."""
    kind: Any = type(estimator)
    for name, value in vars(estimator).items():
        if name in kind._parameter_constraints:
            (_check_scalar if type(value) in _SCALARS else _check_parameter)(kind, name, value)


def check_values(constraints: Constraints, values: dict[str, Any], caller: str) -> None:
    """Raise scikit-learn's `InvalidParameterError` for a value that its constraint does not allow."""
    validate_parameter_constraints(constraints, values, caller)


def _check_parameter(kind: Any, name: str, value: Any) -> None:
    check_values(kind._parameter_constraints, {name: value}, kind.__name__)


# scikit-learn's checks of all the parameters cost a good part of a small fit.
_check_scalar = functools.lru_cache(maxsize=1024, typed=True)(_check_parameter)


def documented(attributes: Sequence[str], **own: str) -> Callable[[Class], Class]:
    """Add the sections Parameters and Attributes before a class's Examples. `own` entries replace the usual ones."""

    def decorate(kind: Class) -> Class:
        if not kind.__doc__:  # Python was told to drop docstrings.
            return kind
        entries = PARAMETERS | ATTRIBUTES | own
        parameters = inspect.signature(kind).parameters
        summary, heading, examples = inspect.cleandoc(kind.__doc__).partition("Examples\n")
        lines = [summary + "Parameters", "----------"]
        lines += [_entry(name, entries[name], f", default={each.default!r}") for name, each in parameters.items()]
        lines += ["", "Attributes", "----------"]
        lines += [_entry(name, entries[name]) for name in [*attributes, "n_features_in_", "feature_names_in_"]]
        kind.__doc__ = "\n".join([*lines, "", heading + examples])
        return kind

    return decorate


def _entry(name: str, text: str, default: str = "") -> str:
    kind, _, description = " ".join(text.split()).partition(": ")
    return f"{name} : {kind}{default}\n" + textwrap.indent(textwrap.fill(description, WIDTH), "    ")
