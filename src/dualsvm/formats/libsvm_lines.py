"""Lines of the form `number ... index:value ...`, which fill LIBSVM's data files and its model files."""

import contextlib
import io
import math
import os
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple, TextIO

import numpy as np

from dualsvm.formats.compression import packed, unpacked

Path = str | os.PathLike[str]
Array = np.ndarray

MAX_INDEX = 2**31 - 2
MAX_LINE = 1 << 28  # Characters.
BLOCK = 1 << 22  # Characters read at a time.


class LineError(ValueError):
    """A fault in one line of a file."""

    def __init__(self, name: Path, line: int, fault: object) -> None:
        super().__init__(name, line, str(fault))  # All three, so that it can cross between processes.
        self.line = line

    def __str__(self) -> str:
        return "{}, line {}: {}.".format(*self.args)


class Lines(NamedTuple):
    """The leading numbers of each line, and the pairs as CSR arrays whose columns are the indices as written."""

    heads: Array
    values: Array
    indices: Array
    starts: Array

    @property
    def largest_index(self) -> int:
        return int(self.indices.max(initial=0))


@contextlib.contextmanager
def reading(path: Path) -> Iterator[TextIO]:
    """Open a file, compressed or not, as text with plain newlines."""
    with unpacked(path) as file, io.TextIOWrapper(file, "utf-8-sig", "replace") as text:
        yield text


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Callable[[str], object]]:
    """Yield a function that writes text. The file is written atomically, and compressed if its suffix says so."""
    with packed(path) as file:
        yield lambda text: file.write(text.encode())


def read_lines(path: Path) -> Lines:
    """The lines of a data file."""
    with reading(path) as file:
        lines = parse(file, path)
    if not len(lines.heads):
        raise ValueError(f"{path} holds no rows.")
    return lines


def parse(file: TextIO, name: Path, leading: int = 1, line: int = 1) -> Lines:
    """Read the rest of `file`, whose next line has the number `line`. Each starts with `leading` numbers.

    >>> parse(io.StringIO("+1 2:0.5 7:3  # a comment\\n\\n-1 qid:4\\n"), "example")[1:]
    (array([0.5, 3. ]), array([2, 7], dtype=int32), array([0, 2, 2]))
    """
    blocks = [_read_slowly("", name, leading, line)]
    while text := file.read(BLOCK):
        text += (rest := file.readline(MAX_LINE)) + "\n"
        newlines = text.count("\n")
        if len(rest) == MAX_LINE:
            raise LineError(name, line + newlines - 1, f"the line is longer than {MAX_LINE:,} characters")
        # Importing Numba takes as long as reading a megabyte or two without it.
        worthwhile = len(text) > (1 << 12 if "numba" in sys.modules else 3 << 19)
        block = _read_quickly(text, leading, newlines) if worthwhile else None
        blocks.append(block or _read_slowly(text, name, leading, line))
        line += newlines - 1
    heads, values, indices, counts = map(np.concatenate, zip(*blocks))
    return Lines(heads.reshape(len(counts), leading), values, indices, np.concatenate([[0], counts.cumsum()]))


def _read_quickly(text: str, leading: int, newlines: int) -> tuple[Array, ...] | None:
    from dualsvm.formats.libsvm_scan import scan

    data, room = text.encode(), len(text) // 3 + 1  # No pair is shorter than ` 1:`.
    heads, counts = np.empty(min(leading * newlines, len(text))), np.empty(newlines, np.intp)
    values, indices = np.empty(room), np.empty(room, np.int32)
    rows, hard = scan(np.frombuffer(data, np.uint8), leading, heads, values, indices, counts)
    if rows < 0:
        return None
    for place, start, end in hard:
        if not math.isfinite(value := float(data[start:end])):
            return None
        if place >= 0:
            values[place] = value
        else:
            heads[~place] = value
    entries = counts[:rows].sum()
    return heads[: rows * leading].copy(), values[:entries].copy(), indices[:entries].copy(), counts[:rows].copy()


def _read_slowly(text: str, name: Path, leading: int, first: int) -> tuple[Array, ...]:
    heads, values, indices, counts = (list[float]() for _ in range(4))
    for line, content in enumerate(text.split("\n"), first):
        if words := content.partition("#")[0].split():
            try:
                if len(words) < leading:
                    raise ValueError(f"the line should start with {leading} numbers")
                heads += [number(word, "the label" if leading == 1 else "a coefficient") for word in words[:leading]]
                row = _pairs(words[leading:])
            except ValueError as error:
                hint = ". The file is not plain UTF-8 text" if "\0" in content or "\ufffd" in content else ""
                raise LineError(name, line, f"{error}{hint}") from None
            order = sorted(row)
            indices += order
            values += map(row.__getitem__, order)
            counts.append(len(row))
    return np.array(heads, float), np.array(values, float), np.array(indices, np.int32), np.array(counts, np.intp)


def _pairs(words: list[str]) -> dict[int, float]:
    row = {}
    for word in words:
        key, colon, value = word.partition(":")
        if key == "qid":
            continue
        if not (colon and key.removeprefix("+").isdecimal()):
            raise ValueError(f"expected index:value, not {word[:40]!r}")
        if len(key) > 20 or (index := int(key)) > MAX_INDEX:
            raise ValueError(f"the index {key[:40]} is above the limit of {MAX_INDEX}")
        if index in row:
            raise ValueError(f"the index {index} appears twice")
        row[index] = number(value, "the value")
    return row


def number(word: str, what: str) -> float:
    """`word` as a finite number, or an error that says `what` it should have been."""
    try:
        if math.isfinite(value := float(word)) and "_" not in word:
            return value
    except ValueError:
        pass
    raise ValueError(f"{what} must be a finite number, not {word[:40]!r}")
