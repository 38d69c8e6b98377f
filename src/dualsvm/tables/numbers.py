"""Numbers as people write them: 1,234.5 or 1.234,5 or $12 or 7% or (3) or 80 kg."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable

import numpy as np
import polars as pl

from ..data import Vector

_EITHER = r"^[^\d.,]*[1-9]\d{0,2}[.,]\d{3}[^\d.,]*$"  # 1,234 is a little over one, or over a thousand.
_COMMA = r"^[^\d.,]*(\d+,\d+|\d{1,3}([. '\u00a0\u202f]\d{3})+,\d+|\d{1,3}(\.\d{3}){2,})([eE][-+]?\d+)?[^\d.,]*$"
_POINT = r"^[^\d.,]*(\d*\.\d+|\d{1,3}([, '\u00a0\u202f]\d{2,3})+\.\d+|\d{1,3}(,\d{2,3})+,\d{3})([eE][-+]?\d+)?[^\d.,]*$"
_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*([^\W\d]{1,8}[23]?(?:/\w{1,3})?|°[CF]?)")
LARGEST = 1e150  # Squares must stay finite.


def read_numbers(cells: pl.Series, unit: str, decimal: Callable[[str], str]) -> Vector:
    """The value of each cell, or NaN. If a cell reads either way, `decimal(cell)` says which mark is the decimal one.

    >>> read_numbers(pl.Series(["1.234,5", "7%", "(3)", "80 kg", "?"]), "kg", lambda cell: "comma").tolist()
    [1234.5, 0.07, -3.0, 80.0, nan]
    """
    either = cells.filter(cells.str.contains(_EITHER))
    if len(either):
        thousands = "," if decimal(either[0]) == "point" else "."
        plain = pl.first().str.replace(thousands, "", literal=True)
        cells = cells.to_frame().select(pl.when(pl.first().str.contains(_EITHER)).then(plain).otherwise(pl.first()))[
            :, 0
        ]
    x = _floats(cells.str.strip_chars().str.replace(",", ".", literal=True))
    if len(rest := np.flatnonzero(np.isnan(x) & cells.is_not_null().to_numpy())):
        x[rest] = _decorated(cells.gather(rest), unit)
    return x


def decimal_of(cells: pl.Series) -> str | None:
    """The decimal mark of most of the cells that can be read in one way only.

    >>> decimal_of(pl.Series(["1.234", "0,5"])), decimal_of(pl.Series(["1.234", "17"]))
    ('comma', None)
    """
    marked = cells.filter(cells.str.contains("[.,]") & ~cells.str.contains(_EITHER)).head(2000)
    lead = int(marked.str.contains(_COMMA).sum()) - int(marked.str.contains(_POINT).sum())
    return None if lead == 0 else "comma" if lead > 0 else "point"


def unit_of(cells: list[str]) -> str:
    """The unit that follows the numbers, if there is just one: 5 kg and 5 g are not the same number.

    >>> unit_of(["80 kg", "72kg", "65"]), unit_of(["1st", "2nd", "3rd"])
    ('kg', '')
    """
    units = Counter(found[1].lower() for cell in cells if (found := _UNIT.fullmatch(_plain(cell))))
    unit, times = units.most_common(1)[0] if units else ("", 0)
    return unit if times >= 0.9 * units.total() and 2 * times >= len(cells) else ""


def finite(x: Vector) -> Vector:
    """`x` with NaN in place of infinities."""
    return np.where(huge, np.nan, x) if (huge := np.abs(x) > LARGEST).any() else x


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip()


def _floats(cells: pl.Series) -> Vector:
    return finite(cells.cast(pl.Float64, strict=False).to_numpy(writable=True))


def _decorated(cells: pl.Series, unit: str) -> Vector:
    text = cells.str.normalize("NFKC").str.to_lowercase().str.strip_chars().str.strip_suffix(unit)
    text = text.str.replace_all(r"\p{Sc}|\b(usd|eur|gbp|chf)\b|[\x00\u200b\ufeff'\u2019]", "").str.strip_chars()
    text = text.str.replace(r"^[\u2212\u2013-]\s*", "-").str.replace(r"^\((.*)\)$|^([\d.,]+)-$", "-$1$2")
    percent = text.str.ends_with("%").to_numpy()
    text = text.str.strip_suffix("%").str.strip_chars().str.replace_all(r" (\d{3})\b", "$1")
    cell = pl.first()
    plain = (
        pl.when(cell.str.contains(_COMMA))
        .then(cell.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True))
        .when(cell.str.contains(_POINT))
        .then(cell.str.replace_all(",", "", literal=True))
        .otherwise(cell)
    )
    return _floats(text.to_frame().select(plain).to_series()) / np.where(percent, 100, 1)
