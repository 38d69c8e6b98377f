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
    for separator in SEPARATORS:
        if separator in head or separator == SEPARATORS[0]:
            rows = list(islice(_records(_squeeze(head) if separator == " " else head, separator), HEAD))
            limits.check(max(map(len, rows), default=0), limits.COLUMNS, "The table has more than {} columns.")
            header = find_header(rows, wanted)
            if separator in " \t" and {len(row) for row in rows[header.at + 1 :] if row} == {len(header.names) + 1}:
                # R writes no name above its row names. A tab that ends each row looks alike, but leaves a cell empty.
                header = header._replace(
                    names=[""] * any(row[-1] for row in rows[header.at + 1 :] if row) + header.names
                )
            guesses.append((header, separator))
    return max(guesses, key=lambda guess: guess[0].score)


def text_cells(path: Path, encoding: str, separator: str, width: int) -> Iterator[pl.DataFrame]:
    """Every row of a text file, as `width` strings. The last batch is never a small remainder."""
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    with unpacked(path, "rt", encoding) as file:
        block, done = _block(file, BLOCK), 0
        while block:
            following = _block(file, BLOCK)
            if len(following) < BLOCK // 8:
                block, following = block + following, ""
            cells = pl.read_csv(
                _standard(block, separator, width, f"{path}, row", done).encode(),
                has_header=False,
                separator=separator,
                schema=schema,
                truncate_ragged_lines=True,
                missing_columns="insert",
                extra_columns="ignore",
            )
            block, done = following, done + len(cells)
            yield cells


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
    text = text.replace("\t", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace(" \n", "\n").replace("\n ", "\n").strip(" ")


def _standard(block: str, separator: str, width: int, where: str, done: int) -> str:
    """A block as RFC 4180 has it, which Polars insists on. People type `5" pipe` and `a, "b, c"`."""
    block = _squeeze(block) if separator == " " else block
    cell = f'("([^"]|"")*"|[^"{separator}\n]*)'
    if '"' not in block or pl.Series([block]).str.contains(rf"\A({cell}[{separator}\n])*{cell}\z")[0]:
        return block
    rewritten = io.StringIO()
    writer = csv.writer(rewritten, delimiter=separator, lineterminator="\n")
    for number, row in enumerate(_records(block, separator), done + 1):
        if any("\n" in cell and cell.count(separator) >= max(1, width - 3) for cell in row):
            raise ValueError(f"{where} {number}: a cell opens a quotation mark and does not close it.")
        writer.writerow(row)
    return rewritten.getvalue()
