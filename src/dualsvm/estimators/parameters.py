"""The estimators' parameters: how they are kept, and how their values are checked."""

from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval, validate_parameter_constraints

POSITIVE = [Interval(Real, 0, None, closed="neither")]
_SIMPLE = frozenset({type(None), bool, int, float, str, np.float64, np.int64})
_valid: set[tuple[type, str, type, Any]] = set()  # Parameter values that have passed before.


class Estimator(BaseEstimator):
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "tol": POSITIVE,
        "verbose": ["verbose"],
        "random_state": ["random_state"],
        "n_jobs": [Interval(Integral, 1, None, closed="left"), Interval(Integral, None, -1, closed="right"), None],
        "warm_start": ["boolean"],
        "max_time": [Interval(Real, 0, None, closed="right"), None],
    }

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep the arguments of `__init__`, given as its `locals()`."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name not in ("self", "__class__"))


def check_parameters(estimator: Any) -> None:
    """Raise scikit-learn's `InvalidParameterError` for a value that `_parameter_constraints` does not allow."""
    kind = type(estimator)
    constraints = kind._parameter_constraints
    for name, value in vars(estimator).items():
        if name not in constraints:
            continue
        simple = type(value) in _SIMPLE
        if simple and (kind, name, type(value), value) in _valid:
            continue
        validate_parameter_constraints(constraints, {name: value}, kind.__name__)
        if len(_valid) > 10_000:  # A random search never repeats a value.
            _valid.clear()
        if simple:
            _valid.add((kind, name, type(value), value))
