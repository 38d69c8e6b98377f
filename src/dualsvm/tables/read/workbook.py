"""Cells from a workbook."""

import re
import zipfile
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import fastexcel
import polars as pl

from dualsvm.tables import limits
from dualsvm.tables.messages import listing, quote
from dualsvm.tables.read.layout import HEAD, Header, find_header
from dualsvm.tables.spellings import name_key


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
        cells = _exact(cells, lambda kind: book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind).to_polars())
    except fastexcel.FastExcelError as error:
        raise ValueError(f"{path} is damaged, locked by a password, or not a workbook.") from error
    return cells, header, name if len(book.sheet_names) > 1 else None


def _exact(cells: pl.DataFrame, load: Callable[[Any], pl.DataFrame]) -> pl.DataFrame:
    """Spell the sheet's true numbers in full: as strings they come rounded to nine decimals."""
    columns = [
        x.cast(pl.String).zip_with((text.cast(pl.Float64, strict=False) != x).fill_null(False), text)
        for text, x in zip(cells, load("float"))
    ]
    if any(text.str.contains("[0-9],[0-9]").any() for text in columns):
        # Beside decimal commas typed as text, the number 1.234 must not pass for thousands. Only numbers load as flags.
        columns = [
            text.str.replace(r"^(-?[0-9]+[.][0-9]{3})$", "${1}0").zip_with(flag.is_not_null(), text)
            for text, flag in zip(columns, load("boolean"))
        ]
    return pl.DataFrame({str(j): text for j, text in enumerate(columns)})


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
