"""A saved table model keeps its support vectors but not its other rows. Find them again in the user's file."""

import dataclasses
import warnings

import numpy as np

from dualsvm.explanation.fitted import Fitted, fitted_of
from dualsvm.explanation.reason import Reason
from dualsvm.tables import Part, ReadOptions, TableModel
from dualsvm.tables.new_rows import read_rows
from dualsvm.tables.read import Data, name_of


def explain_row(model: TableModel, data: Data, spelling: ReadOptions | None, number: int) -> Reason:
    """Why a row gets its prediction, against the training rows if `data` has them."""
    row = _find_row(model, data, spelling, number)
    try:
        with warnings.catch_warnings(action="ignore"):  # What is odd about the other rows does not concern this one.
            fitted = with_training_rows(model, data, spelling)
    except ValueError:
        fitted = _without_training_rows(fitted_of(model, dataclasses.replace(row, y=np.zeros(1, np.intp))))
        others = "an average row" if fitted.kind == "linear" else "the support vectors (SV)"
        warnings.warn(f"Without the training rows, the row is compared with {others}.", stacklevel=2)
    return Reason(fitted, row)


def with_training_rows(model: TableModel, data: Data, spelling: ReadOptions | None) -> Fitted:
    """Find the rows of `data` that were fitted. Raise ValueError unless the support vectors turn up in it."""
    target = model.target
    (batch,) = read_rows(data, model.cleaning, target, spelling, [], whole=True)
    y = target.values(batch.target, []) if target and batch.target else None
    kept = model.training_rows(batch.rows, y)
    values = batch.values[kept]
    y = None if target is None or y is None else target.scaled(y[kept])
    fitted = fitted_of(model, Part(batch.rows[kept], values, model.cleaning.transform(values), y))
    if fitted.is_training:
        return fitted
    raise ValueError(
        f"{name_of(data)} does not give the {model.fitted_rows:,} rows that the model was trained on. Give the same"
        " file, in the same order, and any --sheet that train was given. For a row of another file, give --row."
    )


def _without_training_rows(fitted: Fitted) -> Fitted:
    """With the support vectors in their place. A linear model has none, but its average row is at the origin."""
    model = fitted.model
    if fitted.kind == "linear":
        y = np.arange(len(fitted.labels) or 1)
        return dataclasses.replace(fitted, X=np.zeros((len(y), fitted.X.shape[1])), y=y)
    count = len(model.support)
    return dataclasses.replace(
        fitted,
        model=dataclasses.replace(model, support=np.arange(count)),
        X=model.support_vectors,
        y=np.arange(len(model.n_support)).repeat(model.n_support),
        row_numbers=np.char.add("SV ", np.arange(1, count + 1).astype(str)),
    )


def _find_row(model: TableModel, data: Data, spelling: ReadOptions | None, number: int) -> Part:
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
