"""A user's data frame as a Polars one."""

from typing import Any

import numpy as np
import polars as pl

from dualsvm.tables.words import quote


def as_polars(frame: Any) -> pl.DataFrame | pl.LazyFrame:
    """A pandas or Polars frame in Polars. A column of mixed objects becomes text."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame
    if not hasattr(frame, "iloc") or frame.ndim != 2:
        raise TypeError(f"Expected a path, or a pandas or Polars data frame; got {type(frame).__name__}.")
    columns = {}
    for name, column in frame.items():  # Polars' own conversion needs PyArrow.
        if str(name) in columns:
            raise ValueError(f"The data frame has several columns named {quote(name)}. Rename all but one.")
        if column.dtype.name in ("object", "category"):  # Flags and numbers among these keep their type as labels.
            column = column.astype(object).convert_dtypes()
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            columns[str(name)] = pl.Series(column.to_numpy(), nan_to_null=True)
        elif isinstance(column.dtype, np.dtype) and column.dtype.kind == "m":
            columns[str(name)] = pl.Series(column.to_numpy("timedelta64[us]"))
        elif column.dtype.kind == "M":
            columns[str(name)] = pl.Series(column.dt.tz_localize(None).to_numpy("datetime64[us]"))
        else:
            kind = {"b": pl.Boolean, "i": pl.Int64, "u": pl.UInt64, "f": pl.Float64}.get(column.dtype.kind, pl.String)
            column = column.astype("string") if kind == pl.String else column
            columns[str(name)] = pl.Series(column.to_numpy(object, na_value=None).tolist(), dtype=kind)
    return pl.DataFrame(columns)
