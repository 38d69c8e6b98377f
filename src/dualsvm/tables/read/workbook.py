"""Cells from a workbook."""

import contextlib
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import fastexcel
import numpy as np
import polars as pl

from dualsvm.rows import Index
from dualsvm.tables import limits
from dualsvm.tables.messages import listing, quote
from dualsvm.tables.options import ReadOptions
from dualsvm.tables.read.layout import HEAD, Header, find_header
from dualsvm.tables.spellings import name_key


def sheet_cells(path: Path, wanted: Sequence[str], spelling: ReadOptions) -> tuple[pl.DataFrame, Header, str | None]:
    """The cells, as strings, of the first visible sheet that names the wanted columns. Also its name, among several."""
    _check_size(path)
    try:
        book = fastexcel.read_excel(path.read_bytes())
        asked = spelling.sheet
        names = [name for name in book.sheet_names if asked is None or name_key(name) == name_key(asked)]
        if not names:
            raise ValueError(f"{path} has no sheet named {quote(asked)}. Its sheets are {listing(book.sheet_names)}.")

        def load(name: str, kind: Any) -> Any:
            return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)

        guesses = []
        for name in names:
            sheet = load(name, "string")
            if asked is not None or sheet.visible == "visible":
                cells = sheet.to_polars()
                merged = _merged_ranges(path, name, sheet)
                head = _filled(cells.head(HEAD), merged).fill_null("").rows()
                guesses.append((cells, find_header(head, wanted, spelling.header), name, merged))
                if wanted and guesses[-1][1].score[0] == len(wanted) and len(cells) > 10:
                    break
        if not guesses:
            raise ValueError(f"{path} has only hidden sheets. Give --sheet with {listing(names, 'or')}.")
        cells, header, name, merged = max(guesses, key=lambda guess: (guess[1].score[0], len(guess[0])))
        cells = _filled(_exact(cells, lambda kind: load(name, kind).to_polars()), merged)
    except (fastexcel.FastExcelError, ElementTree.ParseError) as error:
        raise ValueError(f"{path} is damaged, locked by a password, or not a workbook.") from error
    return cells, header, name if len(book.sheet_names) > 1 else None


def _merged_ranges(path: Path, name: str, sheet: Any) -> list[tuple[int, int, int]]:
    """The column, first row and end of each merged cell of an xlsx sheet. fastexcel does not tell them."""
    if not zipfile.is_zipfile(path) or not sheet.width:
        return []
    with zipfile.ZipFile(path) as archive, contextlib.suppress(KeyError):  # Another kind of workbook.
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
        links = {link.get("Id"): link for link in ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))}
        ids = {each.get("name"): value for each in sheets for field, value in each.items() if field.endswith("}id")}
        xml = archive.read(posixpath.join("/xl", links[ids[name]].attrib["Target"]).lstrip("/"))
        left = sheet.available_columns()[0].absolute_index + 1
        found = re.findall(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"', xml)
        return [(_column_number(letters) - left, int(top) - 1, int(end)) for letters, top, end in found]
    return []


def _filled(cells: pl.DataFrame, merged: list[tuple[int, int, int]]) -> pl.DataFrame:
    """Give a merged cell's value to each of its rows. Not to each of its columns: a title would pass for a header."""
    sources: dict[int, Index] = defaultdict(lambda: np.arange(len(cells)))
    for j, top, end in merged:
        if 0 <= j < cells.width:
            sources[j][top:end] = top
    return cells.with_columns(cells.to_series(j).gather(rows) for j, rows in sources.items())


def _column_number(letters: bytes) -> int:
    return reduce(lambda n, letter: 26 * n + letter - 64, letters, 0)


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
                cells = _column_number(corner[1]) * int(corner[2])
                limits.check(cells, limits.TRAINING_CELLS // 5, "A sheet spans more than {} cells.", advice)
