"""The first stage: a file or a data frame as a header and batches of rows, or a LIBSVM file as a sparse matrix."""

import codecs
import contextlib
import functools
import multiprocessing
import os
import re
import threading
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
from dualsvm.tables.messages import Note, count, quote
from dualsvm.tables.options import ReadOptions
from dualsvm.tables.read.layout import HEAD, JUDGED, REORDERED, ROW, other_rows, skipped_rows
from dualsvm.tables.read.text import CELLS, encoding_of, text_cells, text_header
from dualsvm.tables.spellings import locate

Data: TypeAlias = Any  # A path, or a pandas or Polars data frame.
BATCH = 2_000_000  # Cells of a frame or a Parquet file taken at a time.
SPARE = 2  # Cells read past the header's last, to notice a row that has too many.
PATIENCE = 3.0  # Seconds in which Polars must do a trifle, or be taken for hung.
NO_HEADER = Note("read", None, "the first row as data, and numbered the columns from 1 (--header takes it for names)")
_PAIR = re.compile(rb"(\d+|qid):[^:]*")  # Of a LIBSVM line.
_IMPORTED_IN = os.getpid()
PARQUET = b"PAR1"
WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# These would pass for a workbook, or for text with odd cells.
OTHER_FORMATS = {".zip": "unpack it first"} | dict.fromkeys(
    (".json", ".jsonl", ".ndjson", ".arff", ".xml", ".html", ".htm", ".npz"), "save it as CSV, xlsx or Parquet"
)


class Table:
    """The rows of `data` below the header that names the `wanted` columns. They can be read once.

    A batch has a column "row", with each row's number in the file (its position, in a frame), and the columns
    "0", "1", ... that `header` names. Their own names could mean something else to Polars. If `strict`, a row of
    text with too few cells is an error.

    >>> table = Table(pl.DataFrame({"age": [31, 45]}))
    >>> table.header, table.whole().rows()
    (['age'], [(0, 31), (1, 45)])
    """

    def __init__(
        self, data: Data, wanted: Sequence[str] = (), spelling: ReadOptions | None = None, strict: bool = False
    ) -> None:
        check_fork()
        self.spelling = spelling or ReadOptions()
        self.strict = strict
        self.name = name_of(data)
        self.notes: list[Note] = []
        self.separator: str | None = None
        self.habits: dict[str, str] = {}  # Each column's decimal mark or date order, as the batches so far show it.
        self.header: list[str]
        self._is_workbook = False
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
        try:
            return locate(names, self.header, self.name) if names else []
        except ValueError as error:
            if NO_HEADER in self.notes:
                raise ValueError(f"{error} Its first row is data: give a number, or add a row of names.") from None
            raise

    def as_shown(self, cells: pl.Series) -> pl.Series:
        """Cells as their user sees them. A workbook's reader gives a date its midnight, and a time its first day."""
        if not self._is_workbook:
            return cells
        days, hours, rest = cells.str.extract_groups(r"^1900-01-([0-9]{2}) ([0-9]{2})(:[0-9:.]+)$").struct.unnest()
        durations = (24 * days.cast(int) + hours.cast(int)).cast(pl.String) + rest
        cells = cells.str.replace(r"^1899-12-31 ([0-9:.]+)$|^([0-9]{4}-[0-9]{2}-[0-9]{2}) 00:00:00$", "$1$2")
        return durations.zip_with(durations.is_not_null(), cells)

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
        batches = []
        rows = 0
        size = 0
        for batch in self.batches():
            batches.append(batch)
            rows = rows + len(batch)
            size = size + int(batch.estimated_size())
            limits.check(rows, limits.TRAINING_ROWS, "The table has more than {} rows.")
            limits.check(rows * len(self.header), limits.TRAINING_CELLS, "The table has more than {} cells.")
            limits.check(size, 2 * limits.TRAINING_BYTES, "The table takes more than {} bytes of memory.")
        return pl.concat(batches)

    def _open_file(self, path: Path, wanted: Sequence[str]) -> None:
        magic = first_bytes(path)
        if path.suffix.lower() in OTHER_FORMATS:
            raise ValueError(f"{self.name} is not a table that can be read: {OTHER_FORMATS[path.suffix.lower()]}.")
        if magic == PARQUET:
            self._open_frame(pl.scan_parquet(path.resolve(), glob=False), first_row=1)
            return
        cells: Iterable[pl.DataFrame]
        if magic in WORKBOOKS:
            from dualsvm.tables.read.workbook import sheet_cells

            sheet, header, name = sheet_cells(path, wanted, self.spelling)
            if name is not None:
                self.notes.append(Note("read", None, f"the sheet {quote(name)} (--sheet picks another)"))
            cells = [sheet]
            self._is_workbook = True
        else:
            encoding = self.spelling.encoding or encoding_of(path)
            if encoding == "Windows-1252":
                self.notes.append(Note("read", None, "the text as Windows-1252 (--encoding picks another)"))
            header, self.separator = text_header(path, encoding, wanted, self.spelling.header)
            self.strict |= self.separator == " "  # There no cell can be empty.
            cells = text_cells(path, encoding, self.separator, len(header.names) + SPARE, self.strict)
        self.header = header.names
        if header.at:
            self.notes.append(Note("skipped", None, f"{count(header.at, 'row')} above the header"))
        if header.is_data:
            self.notes.append(NO_HEADER)
        self._batches = self._data_rows(cells, header.at + (not header.is_data))

    def _open_frame(self, frame: pl.DataFrame | pl.LazyFrame, first_row: int) -> None:
        frame = _spread_vectors(frame)
        self.header = [" ".join(name.split()) for name in frame.collect_schema()]
        limits.check_columns(len(self.header))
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
        width = len(self.header)
        done = 0
        empty = 0
        skipped = dict[str, list[int]]()
        for cells, following in pairwise(chain(batches, [None])):
            assert cells is not None
            first = done == 0
            batch = cells.with_row_index(ROW, done + 1).slice(max(0, above - done))
            done += len(cells)
            empty += len(blanks := _empty_rows(batch))
            batch = _without(batch, blanks)
            found = other_rows(batch[:, 1 : 1 + min(width, JUDGED)], self.header[:JUDGED], first, following is None)
            others = {} if self.spelling.all_rows else dict(found)
            for i, what in others.items():
                if what == REORDERED:
                    raise ValueError(f"{self.name}, row {batch[ROW][i]}, is {what}. Give all its parts one order.")
                skipped.setdefault(what, []).append(batch[ROW][i])
            batch = _without(batch, list(others))
            self._check_widths(batch)
            yield batch[:, : 1 + width]
        if empty:
            self.notes.append(Note("skipped", None, count(empty, "empty row")))
        self.notes += [skipped_rows(rows, what) for what, rows in skipped.items()]

    def _check_widths(self, batch: pl.DataFrame) -> None:
        """One cell too many or too few would move values into the wrong columns."""
        width = len(self.header)
        for spare in map(batch.to_series, range(1 + width, batch.width - (CELLS in batch.columns))):
            if spare.count() and len(rows := batch[ROW].filter(spare.str.strip_chars() != "")):
                raise ValueError(
                    f"{self.name}, row {rows[0]}, has more cells than the header has names ({width}). "
                    "Put quotation marks around a cell that holds the separator."
                )
        named = max(j for j, name in enumerate(self.header, 1) if name)
        if CELLS in batch.columns and len(rows := batch[ROW].filter(batch[CELLS] < named)):
            advice = "Keep the separators around an empty cell, so that the others stay in their columns."
            if self.separator == " ":
                advice = "Between spaces, write a missing value as NA, and quote a name of several words."
            raise ValueError(
                f"{self.name}, row {rows[0]}, has fewer cells than the header has names ({named}). {advice}"
            )


def check_fork() -> None:
    """Polars' threads do not survive a fork. If the parent had started them, any work in the child waits for ever."""
    if os.getpid() == _IMPORTED_IN and multiprocessing.parent_process() is None:
        return
    if not _polars_answers(os.getpid()):
        raise RuntimeError(
            "A table cannot be read in this process: it was forked after Polars had started its threads."
            " Start it with multiprocessing.get_context('spawn'), or use joblib."
        )


@functools.cache
def _polars_answers(process: int) -> bool:
    def work() -> None:
        pl.read_csv(b"a,b\n1,2\n").lazy().select(pl.all() + 1).collect()

    probe = threading.Thread(target=work, daemon=True)
    probe.start()
    probe.join(PATIENCE)
    return not probe.is_alive()


def _spread_vectors(frame: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame | pl.LazyFrame:
    """Make a column of vectors of one length into the columns name[0], name[1], ..."""
    for name, dtype in frame.collect_schema().items():
        if isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric():
            vectors = pl.selectors.by_name(name).cast(pl.List(dtype.inner))
            lengths = frame.lazy().select(vectors.list.len().drop_nulls().unique()).collect().to_series()
            if len(lengths) == 1:
                limits.check_columns(lengths[0])
                entries = (vectors.list.get(j).alias(f"{name}[{j}]") for j in range(lengths[0]))
                frame = frame.with_columns(entries).drop(pl.selectors.by_name(name))
    return frame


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
    for j in range(1, batch.width - (CELLS in batch.columns)):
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
        if column.dtype == object and isinstance(next(iter(column.dropna()), None), np.ndarray | list):
            vectors = [np.asarray(cell).tolist() if np.ndim(cell) else None for cell in column]
            columns[str(name)] = pl.Series(vectors, strict=False)
            continue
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


def is_libsvm(data: Data) -> bool:
    """Whether `data` is meant as a file of `label index:value ...` lines. Its reader names any fault in it."""
    if not is_path(data) or first_bytes(Path(data)) in (b"", PARQUET, *WORKBOOKS):
        return False
    with unpacked(data) as file:
        head = file.read(1 << 16).replace(b"\0", b"").lstrip(codecs.BOM_UTF8 + codecs.BOM_UTF16)
    lines = [line.partition(b"#")[0].split() for line in head.splitlines()[:HEAD]]
    # A row of zeros is a bare label, which tells nothing. A table would have begun with a header.
    first: list[bytes] = next((words for words in lines if not re.fullmatch(rb"[-+.\deE]*", b" ".join(words))), [])
    is_timed = len(first) > 1 and re.search(rb"\d[-/.]\d+[-/.]\d", first[0])  # As in 2024-01-31 12:30.
    return 2 * sum(bool(_PAIR.fullmatch(word)) for word in first) >= len(first) > 1 and not is_timed


def read_libsvm(data: Data) -> tuple[sp.csr_array, pl.Series, Index]:
    """The rows of a LIBSVM file, their labels, and their numbers."""
    from dualsvm.libsvm.data import read_libsvm_data  # Only such files need it.

    check_fork()
    try:
        X, y = read_libsvm_data(data, first_index=0)  # Column j is index j in every file, whether or not it uses 0.
    except ValueError as error:
        raise ValueError(f"{error} Each line of a LIBSVM file is one number, and then index:value pairs.") from error
    if len(bad := np.flatnonzero(~np.isfinite(y))):
        raise ValueError(f"{name_of(data)}, row {bad[0] + 1}: the label is not a finite number.")
    whole = np.all(y % 1 == 0) and np.all(np.abs(y) < 2**53)
    return X, pl.Series(y.astype(np.int64) if whole else y), np.arange(1, len(y) + 1)
