"""Cells from delimited text, a block at a time."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import chardet
import polars as pl

from dualsvm.runtime.files import unpacked
from dualsvm.tables import limits
from dualsvm.tables.read.layout import HEAD, Header, find_header

CELLS = "cells"
BLOCK = 8 << 20  # Characters split at a time.
SNIFFED = 32 << 20  # Bytes by which the encoding is judged.
SEPARATORS = "\t;|, "  # On a tie the earlier wins: commas and spaces also occur inside cells.
ONE_COLUMN = "\x1f"  # A separator that no text holds.
# Among more candidates, a detector takes a few Western accents for Baltic, Cyrillic or Korean text.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def encoding_of(path: Path) -> str:
    """The encoding of a text file."""
    with unpacked(path) as file:
        encoding = chardet.detect(file.read(SNIFFED + 1), max_bytes=SNIFFED, include_encodings=ENCODINGS)["encoding"]
    if not encoding:
        raise ValueError(f"{path} is not a table that can be read: save it as CSV, xlsx or Parquet.")
    return "utf-8" if encoding == "ascii" else encoding  # Accents may come further down.


def text_header(path: Path, encoding: str, wanted: Sequence[str], has_header: bool | None) -> tuple[Header, str]:
    """The header of a text file, and the separator under which it is one."""
    with unpacked(path) as content, io.TextIOWrapper(content, encoding) as file:
        head = _block(file, 1 << 16)
        while head.count("\n") < 8 and (more := _block(file, len(head))):  # A wide table.
            head += more
    guesses = []
    for separator in [*filter(head.__contains__, SEPARATORS), ONE_COLUMN]:
        text = _unescaped(_squeeze(head) if separator == " " else head, separator)
        rows = list(islice(_records(text, separator), HEAD))
        limits.check_columns(max(map(len, rows), default=0))
        header = find_header(rows, wanted, has_header)
        if _has_row_names(header, rows, text, separator):
            header = header._replace(names=["", *header.names])
        elif len(header.names) == 1 and header.score[0] and separator != ONE_COLUMN:
            continue  # The cells of a lone column of text hold spaces and commas.
        guesses.append((header, separator))
        if header.score >= (len(wanted), 0.9):
            break
    return max(guesses, key=lambda guess: guess[0].score)


def _has_row_names(header: Header, rows: list[list[str]], text: str, separator: str) -> bool:
    """Whether each row starts with a name that has none above it, as R writes them.

    A comma inside a cell makes rows as wide. So beside commas, the names must be quoted or be row numbers.
    """
    below = [row for row in rows[header.at + 1 :] if row]
    if set(map(len, below)) != {len(header.names) + 1} or not any(row[-1] for row in below):
        return False
    names = [row[0] for row in below]
    are_marked = f'\n"{names[0]}"' in text or names[:3] == ["1", "2", "3"]
    is_plain = separator == "\t" or (separator == " " and len(header.names) > 1)
    return is_plain or (are_marked and len(set(names)) == len(names))


def text_cells(path: Path, encoding: str, separator: str, width: int, counted: bool) -> Iterator[pl.DataFrame]:
    """Every row of a text file, as `width` strings. The last batch is never a small remainder.

    If `counted`, a last column tells how many cells each row had: Polars reads an absent cell as an empty one.
    """
    with unpacked(path) as content, io.TextIOWrapper(content, encoding) as file:
        block = _block(file, BLOCK)
        done = 0
        while block:
            following = _block(file, BLOCK)
            if len(following) < BLOCK // 8:
                block = block + following
                following = ""
            block = _squeeze(block) if separator == " " else block
            block = _well_quoted(block, separator, width, f"{path}, row", done)
            cells = pl.read_csv(
                block.encode(),
                has_header=False,
                separator=separator,
                schema=dict.fromkeys(map(str, range(width)), pl.String),
                truncate_ragged_lines=True,
                raise_if_empty=False,
                missing_columns="insert",
                extra_columns="ignore",
            )
            if counted:
                cells = cells.with_columns(_cell_counts(block, separator).head(len(cells)).alias(CELLS))
            block = following
            done = done + len(cells)
            yield cells


def _block(file: io.TextIOBase, size: int) -> str:
    """About `size` characters, up to the end of a row."""
    lines = [file.read(size), file.readline(limits.LINE + 1)]
    limits.check(len(lines[1]), limits.LINE, "A line has more than {} characters.", "Is this file a table?")
    quotes = sum(line.count('"') for line in lines if '"' in line)
    while quotes % 2 and len(lines) < 1000:  # Inside a cell of several lines.
        lines.append(file.readline(1 << 16))
        quotes += lines[-1].count('"')
    lines.append("" if len(lines) < 1000 else file.readline(limits.LINE))
    return "".join(lines).replace("\ufeff", "")  # Files that were joined each keep their byte order mark.


def _records(text: str, separator: str) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _squeeze(text: str) -> str:
    """Columns aligned by spaces, with one space between them."""
    text = text.replace("\t", " ").replace("\xa0", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace(" \n", "\n").replace("\n ", "\n").strip(" ")


def _cell_counts(block: str, separator: str) -> pl.Series:
    lines = pl.Series([block]).str.replace_all('"[^"]*"', "").str.split("\n").explode()
    return lines.str.count_matches(separator, literal=True) + 1


def _follows_rfc(block: str, separator: str) -> bool:
    cell = f'(("[^"]*")+|[^"{separator}\n]*)'
    return '"' not in block or pl.Series([block]).str.contains(f"^({cell}[{separator}\n])*{cell}$")[0]


def _unescaped(block: str, separator: str) -> str:
    """The block with its quotation marks doubled, if a backslash escapes them or if they are only text."""
    if _follows_rfc(block, separator):
        return block
    doubled = re.sub(r'\\([\\"])', lambda found: '""' if found[1] == '"' else found[1], block)
    if '\\"' in block and _follows_rfc(doubled, separator):
        return doubled
    if separator == "\t" and len({line.count("\t") for line in block.split("\n") if line}) == 1:
        # Between tabs nothing needs quoting, so a message may open a quotation and never close it.
        return re.sub(r'(?<![^\t\n])"(?!([^"\t\n]|"")*" *[\t\n])[^\t\n]*', _quoted, block)
    return block


def _quoted(cell: re.Match[str]) -> str:
    return '"' + cell[0].replace('"', '""') + '"'


def _well_quoted(block: str, separator: str, width: int, where: str, done: int) -> str:
    """The block as RFC 4180 has it. People type `a, "b, c"`, which Polars misreads, and `5" pipe`, which it refuses."""
    if _follows_rfc(block, separator) or _follows_rfc(block := _unescaped(block, separator), separator):
        return block
    rewritten = io.StringIO()
    writer = csv.writer(rewritten, delimiter=separator, lineterminator="\n")
    for number, row in enumerate(_records(block, separator), done + 1):
        if any("\n" in cell and cell.count(separator) >= max(1, width - 3) for cell in row):
            raise ValueError(f"{where} {number}: a cell opens a quotation mark and does not close it.")
        writer.writerow(row)
    return rewritten.getvalue()
