"""Lines of the form `number ... index:value ...`, which fill LIBSVM's data files and its model files."""

import contextlib
import io
import itertools
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple, TextIO

import numpy as np

from dualsvm.runtime.files import packed, unpacked

Path = str | os.PathLike[str]
Array = np.ndarray

MAX_INDEX = 2**31 - 2
MAX_LINE = 1 << 28  # Characters.
BLOCK = 1 << 22  # Characters read at a time.
SCAN_FROM = 1 << 12  # Characters from which the compiled reader pays, and
IMPORT_FROM = 3 << 19  # from which it also pays for importing Numba.
ZERO_BASED = re.compile(r"(?:\s*#.*\n)*?\s*#.*\b(?:zero|0)-based", re.IGNORECASE)
WORDS = 1 << 16  # Written at a time.
WIDTHS = {"d": 10, "g": 13, ".17g": 24, "r": 25}  # Room for a number in each %-format. "r" is short and exact.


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
    zero_based: bool = False  # Whether a comment at the top says so, as scikit-learn's `dump_svmlight_file` can.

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

    >>> parse(io.StringIO("+1 2:0.5 7:3  # a comment\\n\\n-1 qid:4\\n"), "example")[1:4]
    (array([0.5, 3. ]), array([2, 7], dtype=int32), array([0, 2, 2]))
    """
    blocks = [_read_slowly("", name, leading, line)]
    zero_based = False
    while text := file.read(BLOCK):
        text += (rest := file.readline(MAX_LINE)) + "\n"
        zero_based |= len(blocks) == 1 and bool(ZERO_BASED.match(text))
        newlines = text.count("\n")
        if len(rest) == MAX_LINE:
            raise LineError(name, line + newlines - 1, f"the line is longer than {MAX_LINE:,} characters")
        worthwhile = len(text) > (SCAN_FROM if "numba" in sys.modules else IMPORT_FROM)
        block = _read_quickly(text, leading, newlines) if worthwhile else None
        blocks.append(block or _read_slowly(text, name, leading, line))
        line += newlines - 1
    heads, values, indices, counts = map(np.concatenate, zip(*blocks))
    return Lines(heads.reshape(len(counts), leading), values, indices, np.append(0, counts.cumsum()), zero_based)


def _read_quickly(text: str, leading: int, newlines: int) -> tuple[Array, ...] | None:
    from dualsvm.libsvm.scan import scan

    data = text.encode()
    heads = np.empty(min(leading * newlines, len(text)))
    values = np.empty(len(text) // 3 + 1)  # No pair is shorter than ` 1:`.
    indices = np.empty(len(values), np.int32)
    counts = np.empty(newlines, np.intp)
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


def render(lines: Lines, head: str = "r", value: str = "r", end: str = "\n") -> Iterator[str]:
    """The text of `lines`, in pieces of a bounded size. `head` and `value` are forms of `WIDTHS`.

    Words are arrays of bytes, padded with zeros that are dropped at the end.

    >>> list(render(Lines(np.array([[1.0], [-1.0]]), np.array([0.5, 3]), np.array([2, 7]), np.array([0, 2, 2]))))
    ['1 2:0.5 7:3\\n-1\\n']
    """
    n, leading = lines.heads.shape
    offsets = lines.starts + (leading + 1) * np.arange(n + 1)  # Of each line, among the heads, pairs and ends.
    cuts = offsets.searchsorted(np.arange(0, offsets[-1], WORDS)).tolist()
    for first, last in itertools.pairwise(sorted({*cuts, n})):
        at = offsets[first : last + 1] - offsets[first]
        entries = slice(lines.starts[first], lines.starts[last])
        heads = _spell(lines.heads[first:last], head).reshape(-1, leading)
        heads = np.strings.add(np.where(np.arange(leading), b" ", b""), heads)
        indices = _spell(lines.indices[entries], "d")
        values = _spell(lines.values[entries], value)
        pairs = np.rec.fromarrays(np.broadcast_arrays(b" ", indices, b":", values))
        words = np.empty(at[-1], f"S{max(heads.itemsize, pairs.itemsize, len(end))}")
        is_pair = np.ones(at[-1], bool)
        for places, part in (at[:-1, None] + np.arange(leading), heads), (at[1:] - 1, end):
            words[places] = part
            is_pair[places] = False
        words[is_pair] = np.asarray(pairs).view(f"S{pairs.itemsize}")
        yield words.tobytes().translate(None, b"\0").decode()


def _spell(numbers: Array, form: str) -> Array:
    """Each number in a `form` of `WIDTHS`. Formatting is the slow part of writing, so repeats are looked up."""
    bits = numbers.ravel().view(f"i{numbers.itemsize}")  # Unlike floats, these tell 0 from -0.
    ordered = np.sort(bits)
    distinct = np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
    if 4 * len(distinct) > len(bits):
        return _format(numbers.ravel(), form)
    words = _format(distinct.view(numbers.dtype), form)
    return words.astype(f"S{np.strings.str_len(words).max(initial=1)}").take(distinct.searchsorted(bits))


def _format(numbers: Array, form: str) -> Array:
    text = (f"%-{WIDTHS[form]}{form}" * len(numbers) % tuple(numbers.tolist())).encode()  # One call is quickest.
    return np.frombuffer(text.replace(b".0 ", b"   ").replace(b" ", b"\0"), f"S{WIDTHS[form]}")
