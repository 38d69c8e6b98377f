"""Cells from delimited text, a block at a time."""

import bz2
import csv
import gzip
import io
import lzma
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import chardet
import polars as pl

from . import limits
from .layout import HEAD, Header, find_header

BLOCK = 8 << 20  # Characters split at a time.
SEPARATORS = "\t;|, "  # On a tie the earlier wins: commas and spaces also occur inside cells.
# Among more candidates, a detector takes a few Western accents for Baltic, Cyrillic or Korean text.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def unpacked(path: Path, mode: str = "rb", encoding: str | None = None) -> Any:
    """Open a file, compressed or not."""
    return _OPENERS.get(path.suffix.lower(), open)(path, mode, encoding=encoding)


def encoding_of(path: Path) -> str:
    """The encoding of a text file, judged by the first part of it that is not plain ASCII."""
    with unpacked(path) as file:
        first = file.read(1 << 16)
        parts = iter(lambda: file.read(1 << 16) + file.readline(1 << 16), b"")
        part = first + file.readline(1 << 16)
        part = next((later for later in parts if not later.isascii()), first) if part.isascii() else part
    if not (encoding := chardet.detect(part, include_encodings=ENCODINGS)["encoding"]):
        raise ValueError(f"{path} is not a table that can be read: save it as CSV, xlsx or Parquet.")
    return encoding


def text_header(path: Path, encoding: str, wanted: Sequence[str]) -> tuple[Header, str]:
    """The header of a text file, and the separator under which it is one."""
    with unpacked(path, "rt", encoding) as file:
        head = _block(file, 1 << 16)
        while head.count("\n") < 8 and (more := _block(file, len(head))):  # A wide table.
            head += more
    guesses = []
    for separator in [*filter(head.__contains__, SEPARATORS), "\x1f"]:  # The last is for a table of one column.
        rows = list(islice(_records(_squeeze(head) if separator == " " else head, separator), HEAD))
        limits.check(max(map(len, rows), default=0), limits.COLUMNS, "The table has more than {} columns.")
        header = find_header(rows, wanted)
        below = [row for row in rows[header.at + 1 :] if row]
        if separator in " \t" and set(map(len, below)) == {len(header.names) + 1} and any(row[-1] for row in below):
            header = header._replace(names=["", *header.names])  # R writes no name above its row names.
        guesses.append((header, separator))
        if header.score >= (len(wanted), 0.9):
            break
    return max(guesses, key=lambda guess: guess[0].score)


def text_cells(path: Path, encoding: str, separator: str, width: int) -> Iterator[pl.DataFrame]:
    """Every row of a text file, as `width` strings. The last batch is never a small remainder."""
    with unpacked(path, "rt", encoding) as file:
        block, done = _block(file, BLOCK), 0
        while block:
            following = _block(file, BLOCK)
            if len(following) < BLOCK // 8:
                block, following = block + following, ""
            block = _squeeze(block) if separator == " " else block
            # Polars insists on RFC 4180, but people type `a, "b, c"` and `5" pipe`.
            cells = None if _loose_quotes(block, separator) else _split(block, separator, width)
            if cells is None:
                cells = _split(_requoted(block, separator, width, f"{path}, row", done), separator, width)
            assert cells is not None
            block, done = following, done + len(cells)
            yield cells


def _split(block: str, separator: str, width: int) -> pl.DataFrame | None:
    try:
        return pl.read_csv(
            block.encode(),
            has_header=False,
            separator=separator,
            schema=dict.fromkeys(map(str, range(width)), pl.String),
            truncate_ragged_lines=True,
            raise_if_empty=False,
            missing_columns="insert",
            extra_columns="ignore",
        )
    except pl.exceptions.ComputeError:
        return None


def _block(file: io.TextIOBase, size: int) -> str:
    """About `size` characters, up to the end of a row."""
    lines = [file.read(size), file.readline(limits.LINE + 1)]
    limits.check(len(lines[1]), limits.LINE, "A line has more than {} characters.", "Is this file a table?")
    quotes = sum(line.count('"') for line in lines if '"' in line)
    while quotes % 2 and len(lines) < 1000:  # Inside a cell of several lines.
        lines.append(file.readline(1 << 16))
        quotes += lines[-1].count('"')
    return "".join([*lines, "" if len(lines) < 1000 else file.readline(limits.LINE)])


def _records(text: str, separator: str) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _squeeze(text: str) -> str:
    """Columns aligned by spaces, with one space between them."""
    text = text.replace("\t", " ").replace("\xa0", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace(" \n", "\n").replace("\n ", "\n").strip(" ")


def _loose_quotes(block: str, separator: str) -> bool:
    return (
        separator != " "
        and '"' in block
        and (' "' in block and pl.Series([block]).str.contains(f'(^|[{separator}\n]) +"')[0])
    )


def _requoted(block: str, separator: str, width: int, where: str, done: int) -> str:
    rewritten = io.StringIO()
    writer = csv.writer(rewritten, delimiter=separator, lineterminator="\n")
    for number, row in enumerate(_records(block, separator), done + 1):
        if any("\n" in cell and cell.count(separator) >= max(1, width - 3) for cell in row):
            raise ValueError(f"{where} {number}: a cell opens a quotation mark and does not close it.")
        writer.writerow(row)
    return rewritten.getvalue()
