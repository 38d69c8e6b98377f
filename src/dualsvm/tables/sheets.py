"""Cells from a workbook."""

import re
import zipfile
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

import fastexcel
import polars as pl

from . import limits
from .layout import HEAD, Header, find_header
from .words import listing, name_key, quote


def sheet_cells(path: Path, wanted: Sequence[str], sheet: str | None) -> tuple[pl.DataFrame, Header, str | None]:
    """The cells, as strings, of the first sheet that names the wanted columns. Also its name, if there are others."""
    _check_size(path)
    try:
        book = fastexcel.read_excel(path.read_bytes())
        names = [name for name in book.sheet_names if sheet is None or name_key(name) == name_key(sheet)]
        if not names:
            raise ValueError(f"{path} has no sheet named {quote(sheet)}. Its sheets are {listing(book.sheet_names)}.")
        guesses = []
        for name in names:
            cells = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            guesses.append((cells, find_header(cells.head(HEAD).fill_null("").rows(), wanted), name))
            if wanted and guesses[-1][1].score[0] == len(wanted) and len(cells) > 10:
                break
        cells, header, name = max(guesses, key=lambda guess: (guess[1].score[0], len(guess[0])))
        exact = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    except fastexcel.FastExcelError as error:
        raise ValueError(f"{path} is damaged, locked by a password, or not a workbook.") from error
    cells.columns, exact.columns = [str(j) for j in range(cells.width)], [f"exact {j}" for j in range(cells.width)]
    # As a string, a number is rounded to nine decimals.
    cells = cells.hstack(exact).select(
        pl.when(pl.col(j).cast(pl.Float64, strict=False) != pl.col(f"exact {j}"))
        .then(pl.col(f"exact {j}").cast(pl.String))
        .otherwise(pl.col(j))
        .alias(j)
        for j in cells.columns
    )
    return cells, header, name if len(book.sheet_names) > 1 else None


def _check_size(path: Path) -> None:
    """A sheet is loaded whole, as the rectangle around its cells, however well it packs."""
    if not zipfile.is_zipfile(path):
        return
    advice = "Delete stray cells far from the table, or save the sheet as CSV."
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        limits.check(size, limits.TRAINING_BYTES, "The workbook unpacks to more than {} bytes.", advice)
        for member in (name for name in archive.namelist() if name.startswith("xl/worksheets/sheet")):
            with archive.open(member) as file:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', file.read(4096))
            if corner:
                cells = reduce(lambda n, letter: 26 * n + letter - 64, corner[1], 0) * int(corner[2])
                limits.check(cells, limits.TRAINING_CELLS // 5, "A sheet spans more than {} cells.", advice)
