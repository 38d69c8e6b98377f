"""Cells from a workbook."""

import contextlib
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple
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


class _Merged(NamedTuple):
    """The positions that a merged cell spans."""

    rows: range
    columns: range


class _Sheet:
    """A sheet's cells as strings, and the best guess at its header."""

    def __init__(self, path: Path, name: str, wanted: Sequence[str], has_header: bool | None) -> None:
        self.path = path
        self.name = name
        with ThreadPoolExecutor() as threads:  # Each of these goes through the whole sheet.
            numbers = threads.submit(lambda: self._load("float").to_polars())
            xml = threads.submit(_xml, path, name)
            sheet = self._load("string")
            self.cells = sheet.to_polars()
        self.numbers = numbers.result()
        self.is_visible = sheet.visible == "visible"
        self.merged = _merged(xml.result(), sheet.available_columns()[0].absolute_index) if sheet.width else []
        head = self._filled(self.cells.head(HEAD)).fill_null("").rows()
        self.header = self._with_parts(find_header(head, wanted, has_header), head, wanted)

    def exact_cells(self) -> pl.DataFrame:
        """The cells, with their numbers spelt in full: as strings they come rounded to nine decimals."""
        columns = []
        for text, x in zip(self.cells, self.numbers):
            is_rounded = (text.cast(pl.Float64, strict=False) != x).fill_null(False)
            columns.append(x.cast(pl.String).zip_with(is_rounded, text) if is_rounded.any() else text)
        if any(text.str.contains("[0-9],[0-9]").any() for text in columns):
            # Beside decimal commas typed as text, the number 1.234 is no thousands. Only numbers load as flags.
            columns = [
                text.str.replace(r"^(-?[0-9]+[.][0-9]{3})$", "${1}0").zip_with(flag.is_not_null(), text)
                for text, flag in zip(columns, self._load("boolean").to_polars())
            ]
        return self._filled(pl.DataFrame({str(j): text for j, text in enumerate(columns)}))

    def _load(self, kind: Any) -> Any:
        book = fastexcel.read_excel(self.path.read_bytes())  # Threads cannot share one.
        return book.load_sheet(self.name, header_row=None, skip_rows=0, dtypes=kind)

    def _filled(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Give a merged cell's value to each of its rows. Not to its columns: a title would pass for a header."""
        sources: dict[int, Index] = defaultdict(lambda: np.arange(len(cells)))
        for rows, columns in self.merged:
            if 0 <= columns.start < cells.width:
                sources[columns.start][rows.start : rows.stop] = rows.start
        return cells.with_columns(cells.to_series(j).gather(rows) for j, rows in sources.items())

    def _with_parts(self, header: Header, head: list[tuple[str, ...]], wanted: Sequence[str]) -> Header:
        """A name that is merged over several columns takes the word below it in each, as in "Pressure low"."""
        names = list(header.names)
        for rows, columns in self.merged:
            is_above = rows.start <= header.at <= rows.stop < len(head) and not header.is_data
            if not (is_above and 0 <= columns.start < columns[-1] < len(names)):
                continue
            whole = head[rows.start][columns.start].strip()
            parts = [head[rows.stop][j].strip() for j in columns]
            if header.at == rows.stop:  # The words below are the header. They do, unless they repeat.
                is_needed = any(header.names.count(part) > 1 for part in parts)
            else:
                is_needed = name_key(whole) not in map(name_key, wanted)
            if is_needed and len(set(parts)) == len(parts) and all(part[:1].isalpha() for part in parts):
                names[columns.start : columns.stop] = [f"{whole} {part}" for part in parts]
        return header._replace(names=names)


def sheet_cells(path: Path, wanted: Sequence[str], spelling: ReadOptions) -> tuple[pl.DataFrame, Header, str | None]:
    """The cells, as strings, of the first visible sheet that names the wanted columns. Also its name, among several."""
    _check_size(path)
    try:
        book = fastexcel.read_excel(path.read_bytes())
        asked = spelling.sheet
        names = [name for name in book.sheet_names if asked is None or name_key(name) == name_key(asked)]
        if not names:
            raise ValueError(f"{path} has no sheet named {quote(asked)}. Its sheets are {listing(book.sheet_names)}.")
        sheets = []
        for name in names:
            sheet = _Sheet(path, name, wanted, spelling.header)
            if asked is not None or sheet.is_visible:
                sheets.append(sheet)
                if wanted and sheet.header.score[0] == len(wanted) and len(sheet.cells) > 10:
                    break
        if not sheets:
            raise ValueError(f"{path} has only hidden sheets. Give --sheet with {listing(names, 'or')}.")
        best = max(sheets, key=lambda sheet: (sheet.header.score[0], len(sheet.cells)))
        return best.exact_cells(), best.header, best.name if len(book.sheet_names) > 1 else None
    except (fastexcel.FastExcelError, ElementTree.ParseError) as error:
        raise ValueError(f"{path} is damaged, locked by a password, or not a workbook.") from error


def _xml(path: Path, name: str) -> bytes:
    """The source of an xlsx sheet, for what fastexcel does not tell. Empty for another kind of workbook."""
    with contextlib.suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as archive:
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
        links = {link.get("Id"): link for link in ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))}
        ids = {each.get("name"): value for each in sheets for field, value in each.items() if field.endswith("}id")}
        return archive.read(posixpath.join("/xl", links[ids[name]].attrib["Target"]).lstrip("/"))
    return b""


def _merged(xml: bytes, margin: int) -> list[_Merged]:
    """The merged cells of a sheet whose first `margin` columns are empty."""
    found = re.findall(rb'mergeCell ref="([A-Z]+)(\d+):([A-Z]+)(\d+)"', xml[xml.rfind(b"sheetData>") :])
    return [
        _Merged(range(int(top) - 1, int(end)), range(_column_number(left) - 1 - margin, _column_number(right) - margin))
        for left, top, right, end in found
    ]


def _column_number(letters: bytes) -> int:
    return reduce(lambda n, letter: 26 * n + letter - 64, letters, 0)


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
