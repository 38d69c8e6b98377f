"""`Lines` as text. Words are arrays of bytes, padded with zeros that are dropped at the end."""

import itertools
from collections.abc import Iterator

import numpy as np

from dualsvm.formats.libsvm_lines import Array, Lines

WIDTHS = {"d": 10, "g": 13, ".17g": 24, "r": 25}  # Room for a number in each %-format. "r" is short and exact.
OPENINGS = np.array([sign + b"0." + b"0" * zeros for sign in (b"", b"-") for zeros in range(4)])
TRIPLES = np.array([b"%03d" % n for n in range(1000)] + [(b"%03d" % n).rstrip(b"0") for n in range(1000)])


def render(lines: Lines, head: str = "r", value: str = "r", end: str = "\n") -> Iterator[str]:
    """The text of `lines`, in pieces of a bounded size. `head` and `value` are forms of `WIDTHS`.

    >>> list(render(Lines(np.array([[1.0], [-1.0]]), np.array([0.5, 3]), np.array([2, 7]), np.array([0, 2, 2]))))
    ['1 2:0.5 7:3\\n-1\\n']
    """
    n, leading = lines.heads.shape
    offsets = lines.starts + (leading + 1) * np.arange(n + 1)  # Of each line, among the heads, pairs and ends.
    cuts = offsets.searchsorted(np.arange(0, offsets[-1], 1 << 16)).tolist()
    for first, last in itertools.pairwise(sorted({*cuts, n})):
        at, entries = offsets[first : last + 1] - offsets[first], slice(lines.starts[first], lines.starts[last])
        heads = _spell(lines.heads[first:last], head).reshape(-1, leading)
        heads = np.strings.add(np.where(np.arange(leading), b" ", b""), heads)
        indices, values = _spell(lines.indices[entries], "d"), _spell(lines.values[entries], value)
        pairs = np.rec.fromarrays(np.broadcast_arrays(b" ", indices, b":", values))
        words, is_pair = np.empty(at[-1], f"S{max(heads.itemsize, pairs.itemsize, len(end))}"), np.ones(at[-1], bool)
        for places, part in (at[:-1, None] + np.arange(leading), heads), (at[1:] - 1, end):
            words[places], is_pair[places] = part, False
        words[is_pair] = np.asarray(pairs).view(f"S{pairs.itemsize}")
        yield words.tobytes().translate(None, b"\0").decode()


def _spell(numbers: Array, form: str) -> Array:
    """Each number in a `form` of `WIDTHS`. Formatting is the slow part of writing, so repeats are looked up."""
    bits = numbers.ravel().view(f"i{numbers.itemsize}")  # Unlike floats, these tell 0 from -0.
    ordered = np.sort(bits)
    distinct = np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
    if 4 * len(distinct) > len(bits):
        return _six_digits(numbers.ravel()) if form == "g" else _format(numbers.ravel(), form)
    words = _format(distinct.view(numbers.dtype), form)
    return words.astype(f"S{np.strings.str_len(words).max(initial=1)}").take(distinct.searchsorted(bits))


def _format(numbers: Array, form: str) -> Array:
    text = (f"%-{WIDTHS[form]}{form}" * len(numbers) % tuple(numbers.tolist())).encode()  # One call is quickest.
    return np.frombuffer(text.replace(b".0 ", b"   ").replace(b" ", b"\0"), f"S{WIDTHS[form]}")


def _six_digits(x: Array) -> Array:
    """`%g`. Scaled values mostly lie between 0.0001 and 1 in size, and tables spell those several times faster."""
    size = np.minimum(np.abs(x), 1)
    zeros = (size < 0.1).astype(np.intp) + (size < 0.01) + (size < 0.001)
    digits = size * np.array([1e6, 1e7, 1e8, 1e9])[zeros]
    odd = (digits < 1e5) | (digits > 999_999) | (np.abs(digits - np.rint(digits)) > 0.499)  # Or too near a tie.
    high, low = np.divmod(np.where(odd, 0, np.rint(digits)).astype(np.intp), 1000)
    parts = OPENINGS[zeros + 4 * (x < 0)], TRIPLES[high + 1000 * (low == 0)], TRIPLES[low + 1000]
    words = np.asarray(np.rec.fromarrays(parts, formats="S7,S3,S3")).view("S13")
    words[odd] = _format(x[odd], "g")
    return words
