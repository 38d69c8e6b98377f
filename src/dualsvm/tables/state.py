"""A table model as a tree of JSON values, arrays and one estimator. These keys are part of the file format."""

import dataclasses
import math
import typing
from typing import Any, TypeVar

import numpy as np

from dualsvm.model.predictor import TASKS, Predictor
from dualsvm.tables.cleaning import PERIODS, Cleaning, Encoded, Scaled, Scaling, Step, Words
from dualsvm.tables.columns import RULES, Column
from dualsvm.tables.dataset import Target
from dualsvm.tables.dependence.copies import Sketch
from dualsvm.tables.options import Task
from dualsvm.tables.spellings import tidy
from dualsvm.tables.split import Holdout

_HABITS = {"number": ("point", "comma"), "date": ("day-first", "month-first"), "category": (), "text": ()}
T = TypeVar("T")


def pack(model: Any) -> dict[str, Any]:
    """The state of a `TableModel`."""
    saved = {"task": model.task, "estimator": model.estimator, "row_mask": model.row_mask}
    for name in ("target", "holdout", "sketch"):
        saved[name] = getattr(model, name) and _fields(getattr(model, name))
    if isinstance(model.cleaning, Scaling):
        return saved | {"sparse": {"used": model.cleaning.used.astype(np.int64), "scale": model.cleaning.scale}}
    return saved | {"columns": [_fields(step) for step in model.cleaning.steps]}


def unpack(saved: Any) -> dict[str, Any]:
    """The fields of a `TableModel`, checked against each other."""
    task = _get(saved, "task", str)
    estimator = _get(saved, "estimator", object)
    own_task = estimator.task if isinstance(estimator, Predictor) else TASKS.get(type(estimator).__name__)
    _need(task == own_task, "its estimator does not suit its task")
    cleaning = _scaling(saved["sparse"]) if "sparse" in saved else _cleaning(_get(saved, "columns", list))
    _need(cleaning.width == getattr(estimator, "n_features_in_", None), "its columns do not match its estimator")
    target = None if task == "outliers" else _target(_get(saved, "target", dict), task, estimator)
    holdout = _get(saved, "holdout", dict | None) and _record(Holdout, saved["holdout"])
    _need(not holdout or (0 < holdout.test_size < 1 and holdout.seed >= 0), "its split is out of range")
    sketch = saved.get("sketch") and _record(Sketch, saved["sketch"])
    _need(not sketch or (_is_vector(sketch.smallest, np.uint64) and 0 <= sketch.chance <= 1), "its sketch is damaged")
    mask = saved.get("row_mask")
    _need(mask is None or _is_vector(mask, np.uint8), "its row mask has the wrong type")
    parts = {"holdout": holdout or None, "sketch": sketch or None, "row_mask": mask}
    return {"task": task, "cleaning": cleaning, "target": target, "estimator": estimator, **parts}


def _scaling(fields: Any) -> Scaling:
    used, scale = _get(fields, "used", np.ndarray), _get(fields, "scale", np.ndarray)
    _need(_is_vector(used, np.int64) and _is_vector(scale, np.float64), "its scaling has the wrong type")
    ascending = np.all(np.diff(used, prepend=-1) > 0) and used.max(initial=0) < 2**31
    _need(ascending and used.shape == scale.shape, "its features are out of order")
    _need(np.all(np.isfinite(scale) & (scale > 0)), "a scale is not positive")
    return Scaling(used, scale)


def _cleaning(columns: list[Any]) -> Cleaning:
    cleaning = Cleaning(tuple(map(_step, columns)))
    _need(len({column.name for column in cleaning.columns}) == len(columns), "a column is repeated")
    return cleaning


def _step(fields: Any) -> Step:
    column = _column(fields)
    if column.kind == "category":
        return _record(Encoded, fields, column=column)
    if column.kind == "text":
        text = _record(Words, fields, column=column)
        _need(len(text.words) == len(text.weights) and min(text.weights, default=0) > 0, "a word has no weight")
        return text
    step = _record(Scaled, fields, column=column)
    _need(math.isfinite(step.fill + step.mean + step.scale) and step.scale > 0, "a scale is not positive and finite")
    _need(set(step.extras) <= {"missing", "weekday", *PERIODS}, "a column has an unknown feature")
    return step


def _target(fields: Any, task: Task, estimator: Any) -> Target:
    target = _record(Target, fields, column=_column(fields))
    labels = target.labels
    has_classes = task == "classification"
    _need(math.isfinite(target.mean + target.scale) and target.scale > 0, "a scale is not positive and finite")
    _need(has_classes == bool(labels) == (target.column.kind == "category"), "its target does not suit its task")
    if has_classes:
        _need(set(map(type, labels)) in ({str}, {int}, {float}, {bool}), "its labels are of mixed types")
        _need(len({tidy(str(label)) for label in labels}) == len(labels), "a label is repeated")
        _need(np.array_equal(estimator.classes_, np.arange(len(labels))), "its labels do not match its estimator")
        _need(estimator.classes_.dtype.kind in "iu" and 0 <= target.majority < len(labels), "a label is out of range")
    return target


def _column(fields: Any) -> Column:
    kind = _get(fields, "kind", str)
    column = _record(Column, {"rules": 1} | fields, kind=kind)
    _need(kind in _HABITS and column.habit in ("", *_HABITS[kind]), "a column is of an unknown kind")
    _need(column.rules <= RULES, "a newer release wrote it")
    return column


def _fields(part: Any) -> dict[str, Any]:
    """A dataclass as one flat object, with the fields of its column among its own."""
    own = {name: list(x) if isinstance(x, tuple) else x for name, x in vars(part).items() if name != "column"}
    return _fields(part.column) | own if hasattr(part, "column") else own


def _record(cls: type[T], fields: Any, **given: Any) -> T:
    """The inverse of `_fields`. Each value must have its field's type; one with a default may be absent."""
    for field in dataclasses.fields(cls):  # type: ignore[arg-type]
        name = field.name
        kind = typing.get_origin(field.type) or field.type
        if name in given or (
            isinstance(fields, dict) and name not in fields and field.default is not dataclasses.MISSING
        ):
            continue
        given[name] = _get(fields, name, list if kind is tuple else kind)
        if kind is tuple:
            item = typing.get_args(field.type)[0]
            _need(item is Any or all(isinstance(x, item) for x in given[name]), f"{name!r} holds a wrong type")
            given[name] = tuple(given[name])
    return cls(**given)


def _is_vector(x: Any, dtype: type) -> bool:
    return isinstance(x, np.ndarray) and x.ndim == 1 and x.dtype == dtype


def _get(fields: Any, name: str, kind: Any) -> Any:
    present = isinstance(fields, dict) and name in fields
    _need(present and isinstance(fields[name], kind), f"{name!r} is missing or of the wrong type")
    return fields[name]


def _need(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(f"The saved table model is inconsistent: {fault}.")
