"""The first stage: a file or a data frame as a header and batches of rows, or a LIBSVM file as a sparse matrix."""

import codecs
import contextlib
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import scipy.sparse as sp

from dualsvm.rows import Index
from dualsvm.runtime.files import unpacked
from dualsvm.tables import limits
from dualsvm.tables.messages import Note, count, listing, quote
from dualsvm.tables.options import Spelling
from dualsvm.tables.read.layout import ROW, is_data, other_rows
from dualsvm.tables.read.text import encoding_of, text_cells, text_header
from dualsvm.tables.spellings import locate

Data: TypeAlias = Any  # A path, or a pandas or Polars data frame.
BATCH = 2_000_000  # Cells of a frame or a Parquet file taken at a time.
SPARE = 2  # Cells read past the header's last, to notice a row that has too many.
# These would pass for a workbook, or for text with odd cells.
OTHER_FORMATS = {".zip": "unpack it first"} | dict.fromkeys(
    (".json", ".jsonl", ".ndjson", ".arff", ".xml", ".html", ".htm", ".npz"), "save it as CSV, xlsx or Parquet"
)


class Table:
    """The rows of `data` below the header that names the `wanted` columns. They can be read once.

    A batch has a column "row", with each row's number in the file (its position, in a frame), and the columns
    "0", "1", ... that `header` names. Their own names could mean something else to Polars.

    >>> table = Table(pl.DataFrame({"age": [31, 45]}))
    >>> table.header, table.whole().rows()
    (['age'], [(0, 31), (1, 45)])
    """

    def __init__(self, data: Data, wanted: Sequence[str] = (), spelling: Spelling | None = None) -> None:
        self.spelling = spelling or Spelling()
        self.name = name_of(data)
        self.notes: list[Note] = []
        self.separator: str | None = None
        self.habits: dict[str, str] = {}  # Each column's decimal mark or date order, as the batches so far show it.
        self.header: list[str]
        self._batches: Iterator[pl.DataFrame]
        if not is_path(data):
            self._open_frame(as_polars(data), first_row=0)
            return
        with plain_errors(self.name):
            self._open_file(Path(data), wanted)
        if not any(self.header):
            raise ValueError(f"{self.name} is empty.")

    def locate(self, names: Sequence[str]) -> list[int]:
        """The position of each name in the header."""
        return locate(names, self.header, self.name) if names else []

    def batches(self) -> Iterator[pl.DataFrame]:
        """The rows, a few megabytes at a time."""
        rows = 0
        with plain_errors(self.name):
            for batch in self._batches:
                rows += len(batch)
                if len(batch):
                    yield batch
        if not rows:
            raise ValueError(f"{self.name} has no rows below its header.")

    def whole(self) -> pl.DataFrame:
        """All the rows at once."""
        batches, rows, size = [], 0, 0
        for batch in self.batches():
            batches.append(batch)
            rows, size = rows + len(batch), size + int(batch.estimated_size())
            limits.check(rows, limits.TRAINING_ROWS, "The table has more than {} rows.")
            limits.check(rows * len(self.header), limits.TRAINING_CELLS, "The table has more than {} cells.")
            limits.check(size, 2 * limits.TRAINING_BYTES, "The table takes more than {} bytes of memory.")
        return pl.concat(batches)

    def _open_file(self, path: Path, wanted: Sequence[str]) -> None:
        magic = first_bytes(path)
        if path.suffix.lower() in OTHER_FORMATS:
            raise ValueError(f"{self.name} is not a table that can be read: {OTHER_FORMATS[path.suffix.lower()]}.")
        if magic == b"PAR1":
            self._open_frame(pl.scan_parquet(path.resolve(), glob=False), first_row=1)
            return
        cells: Iterable[pl.DataFrame]
        if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            from dualsvm.tables.read.workbook import sheet_cells

            sheet, header, name = sheet_cells(path, wanted, self.spelling.sheet)
            if name is not None:
                self.notes.append(Note("read", None, f"the sheet {quote(name)} (--sheet picks another)"))
            cells = [sheet]
        else:
            encoding = self.spelling.encoding or encoding_of(path)
            if encoding == "Windows-1252":
                self.notes.append(Note("read", None, "the text as Windows-1252 (--encoding picks another)"))
            header, self.separator = text_header(path, encoding, wanted)
            cells = text_cells(path, encoding, self.separator, len(header.names) + SPARE)
        if header.score[0] < 1 and is_data(header.names):
            named = f" No row names {listing(wanted, 'or')}." if wanted else ""
            raise ValueError(f"{self.name} starts with numbers.{named} Add a first row that names the columns.")
        self.header = header.names
        if header.at:
            self.notes.append(Note("skipped", None, f"{count(header.at, 'row')} above the header"))
        self._batches = self._data_rows(cells, header.at + 1)

    def _open_frame(self, frame: pl.DataFrame | pl.LazyFrame, first_row: int) -> None:
        self.header = [" ".join(name.split()) for name in frame.collect_schema()]
        limits.check(len(self.header), limits.COLUMNS, "The table has more than {} columns.")
        if not self.header:
            raise ValueError(f"{self.name} has no columns.")
        frame = frame.rename({name: str(j) for j, name in enumerate(frame.collect_schema())})
        frame = frame.with_row_index(ROW, first_row)
        size = max(1000, BATCH // len(self.header))
        if isinstance(frame, pl.DataFrame):
            self._batches = frame.iter_slices(size)
        else:
            rows = frame.select(pl.len()).collect().item()
            self._batches = (frame.slice(start, size).collect() for start in range(0, rows, size))

    def _data_rows(self, batches: Iterable[pl.DataFrame], above: int) -> Iterator[pl.DataFrame]:
        """Number the rows of a file, and keep those that are data."""
        width, done, empty, skipped = len(self.header), 0, 0, dict[str, list[int]]()
        for cells, following in pairwise(chain(batches, [None])):
            assert cells is not None
            first, batch = done == 0, cells.with_row_index(ROW, done + 1).slice(max(0, above - done))
            done += len(cells)
            empty += len(blanks := _empty_rows(batch))
            batch = _without(batch, blanks)
            others = dict(other_rows(batch[:, 1 : 1 + width], self.header, first, following is None))
            for i, what in others.items():
                skipped.setdefault(what, []).append(batch[ROW][i])
            batch = _without(batch, list(others))
            self._check_widths(batch)
            yield batch[:, : 1 + width]
        if empty:
            self.notes.append(Note("skipped", None, count(empty, "empty row")))
        for what, rows in skipped.items():
            more = f" and {len(rows) - 1:,} more" if len(rows) > 1 else ""
            self.notes.append(Note("skipped", None, f"row {min(rows)}{more}: {what}"))

    def _check_widths(self, batch: pl.DataFrame) -> None:
        """One cell too many or too few would move values into the wrong columns."""
        width = len(self.header)
        for spare in map(batch.to_series, range(1 + width, batch.width)):
            if spare.count() and len(rows := batch[ROW].filter(spare.str.strip_chars() != "")):
                raise ValueError(
                    f"{self.name}, row {rows[0]}, has more cells than the header has names ({width}). "
                    "Put quotation marks around a cell that holds the separator."
                )
        if self.separator == " " and len(rows := batch[ROW].filter(batch[str(width - 1)].is_null())):
            raise ValueError(
                f"{self.name}, row {rows[0]}, has fewer cells than the header has names ({width}). "
                "Between spaces, write a missing value as NA, and quote a name of several words."
            )


def is_path(data: Data) -> bool:
    """Whether `data` names a file."""
    return isinstance(data, str | os.PathLike)


def name_of(data: Data) -> str:
    """What messages call `data`."""
    return os.fspath(data) if is_path(data) else "The data frame"


def first_bytes(path: Path) -> bytes:
    """The four bytes that tell the kinds of file apart."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is {'a folder' if path.is_dir() else 'a stream'}, not a file.")
    with open(path, "rb") as file:
        return file.read(4)


@contextlib.contextmanager
def plain_errors(name: str) -> Iterator[None]:
    """Turn what the reading libraries raise into one sentence about the file."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(f"{name} is not text in one encoding. Save it as UTF-8, or give --encoding.") from error
    except (pl.exceptions.PolarsError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{name} is damaged or cut short: {str(error).splitlines()[0]}") from error


def _empty_rows(batch: pl.DataFrame) -> list[int]:
    suspects = np.arange(len(batch))
    for j in range(1, batch.width):
        cells = batch.to_series(j) if len(suspects) == len(batch) else batch.to_series(j).gather(suspects)
        suspects = suspects[cells.str.strip_chars().fill_null("").eq("").to_numpy()]
        if not len(suspects):
            break
    return suspects.tolist()


def _without(batch: pl.DataFrame, positions: list[int]) -> pl.DataFrame:
    return batch.filter(pl.repeat(True, len(batch), eager=True).scatter(positions, False)) if positions else batch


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


_LINE = re.compile(rb"[-+]?[\d.][-+.\deE,]*(\s+qid:\S+)?\s+\d+:[-+]?[\w.+-]+(\s|$)")


def is_libsvm(data: Data) -> bool:
    """Whether `data` is a file of `label index:value ...` lines."""
    if not is_path(data) or not first_bytes(Path(data)):
        return False
    with unpacked(data) as file:
        head = file.read(1 << 16).removeprefix(codecs.BOM_UTF8)
    lines = (line.partition(b"#")[0].strip() for line in head.splitlines())
    # A row of zeros is a bare label, which tells nothing. A table would have begun with a header.
    telling = (line for line in lines if not re.fullmatch(rb"[-+.\deE]*", line))
    return bool(_LINE.match(next(telling, b"")))


def read_libsvm(data: Data) -> tuple[sp.csr_array, pl.Series, Index]:
    """The rows of a LIBSVM file, their labels, and their numbers."""
    from dualsvm.libsvm.data import read_libsvm_data  # Only such files need it.

    X, y = read_libsvm_data(data, first_index=0)  # Column j is index j in every file, whether or not it uses 0.
    if len(bad := np.flatnonzero(~np.isfinite(y))):
        raise ValueError(f"{name_of(data)}, row {bad[0] + 1}: the label is not a finite number.")
    whole = np.all(y % 1 == 0) and np.all(np.abs(y) < 2**53)
    return X, pl.Series(y.astype(np.int64) if whole else y), np.arange(1, len(y) + 1)
