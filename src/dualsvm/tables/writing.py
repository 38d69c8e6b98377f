"""Predictions as delimited text that a spreadsheet shows, and never runs."""

from collections.abc import Iterable
from typing import BinaryIO

import polars as pl

from dualsvm.tables.values import as_text

# A spreadsheet runs a cell that starts like this, unless it is a number or only signs, as the labels "+" and "-" are.
_FORMULA = r"^\s*[=@+\-\uff1d\uff20\uff0b\uff0d]|^[\t\r]"
_HARMLESS = r"^([-+]+|[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?)$"


def write_predictions(batches: Iterable[pl.DataFrame], file: BinaryIO, separator: str = ",", bom: bool = False) -> int:
    """Write the batches as one table in UTF-8, and return the number of rows.

    >>> import io
    >>> write_predictions([pl.DataFrame({"prediction": ["=1+1", "-", "-1"]})], file := io.BytesIO())
    3
    >>> file.getvalue()
    b"prediction\\n'=1+1\\n-\\n-1\\n"
    """
    rows = 0
    for batch in batches:
        if not rows:
            names = _inert(pl.Series(batch.columns))
            header = pl.DataFrame([names.to_list()], orient="row").write_csv(separator=separator, include_header=False)
            file.write(header.encode("utf-8-sig" if bom else "utf-8"))
        columns = [column.alias(str(j)) for j, column in enumerate(batch.get_columns())]
        cells = pl.DataFrame([c if c.dtype.is_numeric() else _inert(as_text(c)).alias(c.name) for c in columns])
        file.write(cells.write_csv(separator=separator, include_header=False).encode())
        rows += len(batch)
    return rows


def _inert(cells: pl.Series) -> pl.Series:
    risky = cells.str.contains(_FORMULA) & ~cells.str.contains(_HARMLESS)
    return ("'" + cells).zip_with(risky, cells) if risky.any() else cells
