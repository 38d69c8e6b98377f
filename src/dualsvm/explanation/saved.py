"""A saved table model keeps its support vectors but not its other rows. Find them again in the user's file."""

import copy
import dataclasses
import warnings
from typing import Any

import numpy as np

from dualsvm.explanation.reason import Reason
from dualsvm.plot.fitted import Fitted
from dualsvm.tables import Part, Spelling, TableModel
from dualsvm.tables.new_rows import read_rows
from dualsvm.tables.read import Data, name_of


def explain_row(model: TableModel, data: Data, spelling: Spelling | None, number: int) -> Reason:
    """Why a row gets its prediction, against the training rows if `data` has them."""
    row = _find_row(model, data, spelling, number)
    try:
        with warnings.catch_warnings(action="ignore"):  # What is odd about the other rows does not concern this one.
            fitted = with_training_rows(model, data, spelling)
    except ValueError:
        fitted = _with_support_vectors(model)
        warnings.warn("Without the training rows, the row is compared with the support vectors (SV).", stacklevel=2)
    return Reason(fitted, row)


def with_training_rows(model: TableModel, data: Data, spelling: Spelling | None) -> Fitted:
    """Find the rows of `data` that were fitted. Raise ValueError unless the support vectors turn up in it."""
    target, count = model.target, model.fitted_rows
    (batch,) = read_rows(data, model.cleaning, target, spelling, [], whole=True)
    y = target.values(batch.target, []) if target and batch.target else None
    kept = model.training_rows(batch.rows, y)
    values, y = batch.values[kept], None if target is None or y is None else target.scaled(y[kept])
    fitted = Fitted(model, Part(batch.rows[kept], values, model.cleaning.transform(values), y))
    if fitted.is_training:
        return fitted
    raise ValueError(
        f"{name_of(data)} does not give the {count:,} rows that the model was trained on. Give the same file, in the"
        " same order, and any --sheet that train was given. For a row of another file, give --row."
    )


def _with_support_vectors(model: TableModel) -> Fitted:
    """The model as if its support vectors had been all its training rows, which would give the same machine."""
    estimator = copy.copy(model.final_estimator)
    count, sizes = len(estimator.model_.support), estimator.model_.n_support
    estimator.model_ = dataclasses.replace(estimator.model_, support=np.arange(count))
    names: Any = np.array([f"SV {at + 1}" for at in range(count)])
    rows = Part(names, None, estimator.model_.support_vectors, np.arange(len(sizes)).repeat(sizes))
    return Fitted(dataclasses.replace(model, estimator=estimator), rows)


def _find_row(model: TableModel, data: Data, spelling: Spelling | None, number: int) -> Part:
    """The row that has this number in the output of `predict`."""
    ends = []
    for batch in read_rows(data, model.cleaning, None, spelling, []):
        if len(at := np.flatnonzero(batch.rows == number)):
            return Part(batch.rows[at], batch.values[at], model.cleaning.transform(batch.values[at]), None)
        ends += [batch.rows[0], batch.rows[-1]]
    raise ValueError(
        f"{name_of(data)} has no data in row {number}. Its rows are numbered as a spreadsheet shows them,"
        f" from {ends[0]} to {ends[-1]}."
    )
