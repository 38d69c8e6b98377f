"""A table model as a tree of JSON values, arrays and one estimator. These keys are part of the file format."""

import math
from typing import Any

import numpy as np

from dualsvm.tables.cleaning import Cleaning, Encoded, Scaled, Scaling
from dualsvm.tables.columns import Column
from dualsvm.tables.dataset import Target
from dualsvm.tables.options import Task
from dualsvm.tables.spellings import key
from dualsvm.tables.split import Holdout

_ESTIMATOR_TYPES = {"classification": "classifier", "regression": "regressor", "outliers": "outlier_detector"}


def pack(
    task: Task, cleaning: Cleaning | Scaling, target: Target | None, estimator: Any, holdout: Holdout | None
) -> dict[str, Any]:
    """The state of a table model."""
    saved: dict[str, Any] = {"task": task, "estimator": estimator, "target": target and _fields(target)}
    saved["holdout"] = holdout and holdout._asdict()
    if isinstance(cleaning, Scaling):
        return saved | {"sparse": {"used": cleaning.used.astype(np.int64), "scale": cleaning.scale}}
    return saved | {"columns": [_fields(step) for step in cleaning.steps]}


def unpack(saved: Any) -> tuple[Task, Cleaning | Scaling, Target | None, Any, Holdout | None]:
    """The parts of a table model, checked against each other."""
    from sklearn.base import BaseEstimator
    from sklearn.utils import get_tags

    task, estimator = _get(saved, "task", str), _get(saved, "estimator", BaseEstimator)
    _need(_ESTIMATOR_TYPES.get(task, "") == get_tags(estimator).estimator_type, "its estimator does not suit its task")
    cleaning = _scaling(saved["sparse"]) if "sparse" in saved else _cleaning(_get(saved, "columns", list))
    _need(cleaning.width == getattr(estimator, "n_features_in_", None), "its columns do not match its estimator")
    holdout = _holdout(_get(saved, "holdout", dict | None))
    if task == "outliers":
        return task, cleaning, None, estimator, holdout
    return task, cleaning, _target(_get(saved, "target", dict), task, estimator), estimator, holdout


def _scaling(fields: Any) -> Scaling:
    used, scale = _get(fields, "used", np.ndarray), _get(fields, "scale", np.ndarray)
    _need(used.dtype == np.int64 and scale.dtype == np.float64, "its scaling has the wrong type")
    ascending = used.ndim == 1 and np.all(np.diff(used, prepend=-1) > 0) and used.max(initial=0) < 2**31
    _need(ascending and used.shape == scale.shape, "its features are out of order")
    _need(np.all(np.isfinite(scale) & (scale > 0)), "a scale is not positive")
    return Scaling(used, scale)


def _cleaning(columns: list[Any]) -> Cleaning:
    cleaning = Cleaning(tuple(map(_step, columns)))
    _need(len({column.name for column in cleaning.columns}) == len(columns), "a column is repeated")
    return cleaning


def _target(fields: Any, task: Task, estimator: Any) -> Target:
    labels = tuple(_get(fields, "labels", list))
    target = Target(_column(fields), labels, _real(fields, "mean"), _scale(fields), _get(fields, "majority", int))
    has_classes = task == "classification"
    _need(has_classes == bool(labels) == (target.column.kind == "category"), "its target does not suit its task")
    if has_classes:
        _need(set(map(type, labels)) in ({str}, {int}, {float}, {bool}), "its labels are of mixed types")
        _need(len({key(str(label)) for label in labels}) == len(labels), "a label is repeated")
        _need(np.array_equal(estimator.classes_, np.arange(len(labels))), "its labels do not match its estimator")
        _need(estimator.classes_.dtype.kind in "iu" and 0 <= target.majority < len(labels), "a label is out of range")
    return target


def _fields(part: Scaled | Encoded | Target) -> dict[str, Any]:
    own = {name: list(x) if isinstance(x, tuple) else x for name, x in vars(part).items() if name != "column"}
    return vars(part.column) | own


def _column(fields: Any) -> Column:
    column = Column(*(_get(fields, name, str) for name in ("name", "kind", "unit", "habit")))
    habits = {"number": ("point", "comma"), "date": ("day-first", "month-first"), "category": ()}
    _need(column.kind in habits and column.habit in ("", *habits[column.kind]), "a column is of an unknown kind")
    return column


def _step(fields: Any) -> Scaled | Encoded:
    column = _column(fields)
    if column.kind != "category":
        return Scaled(column, _real(fields, "fill"), _real(fields, "mean"), _scale(fields))
    levels = tuple(_get(fields, "levels", list))
    _need(all(isinstance(level, str) for level in levels), "a category is not text")
    return Encoded(column, levels, _get(fields, "missing", bool))


def _holdout(fields: Any) -> Holdout | None:
    if fields is None:
        return None
    holdout = Holdout(_real(fields, "test_size"), _get(fields, "seed", int))
    _need(0 < holdout.test_size < 1 and holdout.seed >= 0, "its split is out of range")
    return holdout


def _scale(fields: Any) -> float:
    _need(_real(fields, "scale") > 0, "a scale is not positive")
    return _real(fields, "scale")


def _real(fields: Any, name: str) -> float:
    _need(math.isfinite(value := _get(fields, name, float)), f"its {name} is not finite")
    return value


def _get(fields: Any, name: str, kind: Any) -> Any:
    present = isinstance(fields, dict) and name in fields
    _need(present and isinstance(fields[name], kind), f"{name!r} is missing or of the wrong type")
    return fields[name]


def _need(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(f"The saved table model is inconsistent: {fault}.")
