"""Numbers as people write them: 1,234.5 or 1.234,5 or $12 or 7% or (3) or 80 kg."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

from dualsvm.rows import Vector

_AROUND = "^[^0-9.,]*({})([eE][-+]?[0-9]+)?[^0-9.,]*$"
_EITHER = "^[^0-9.,]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9.,]*$"  # 1,234 is a little over one, or over a thousand.
_COMMA = _AROUND.format("[0-9]+,[0-9]+|[0-9]{1,3}([. '\xa0\u202f][0-9]{3})+,[0-9]+|[0-9]{1,3}([.][0-9]{3}){2,}")
_POINT = _AROUND.format("[0-9]*[.][0-9]+|[0-9]{1,3}([, '\xa0\u202f][0-9]{2,3})+([.][0-9]+|,[0-9]{3})")
_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*([^\W\d]{1,8}[23]?(?:/\w{1,3})?|°[CF]?)")
CURRENCY = r"\b([a-z]{1,2}\$|(usd|eur|gbp|chf|jpy|cny|inr|cad|aud|sek|nok|dkk|kr|rs)\b)"  # Those with letters.
LARGEST = 1e150  # Squares must stay finite.


def plain_numbers(cells: pl.DataFrame, decimal: str) -> pl.DataFrame:
    """The cells that are digits and a `decimal` mark alone, as numbers, in one parallel pass. The rest are null.

    >>> plain_numbers(pl.DataFrame({"x": ["0,5", "1.234", "7"]}), "comma")["x"].to_list()
    [0.5, None, 7.0]
    """
    if decimal == "comma":
        cells = cells.select(pl.all().str.replace(".", "_", literal=True).str.replace(",", ".", literal=True))
    return cells.cast(pl.Float64, strict=False)


def read_numbers(cells: pl.Series, unit: str, decimal: Callable[[str], str]) -> Vector:
    """The value of each cell, or NaN. If a cell reads either way, `decimal(cell)` says which mark is the decimal one.

    >>> read_numbers(pl.Series(["1.234,5", "7%", "(3)", "80 kg", "?"]), "kg", lambda cell: "comma").tolist()
    [1234.5, 0.07, -3.0, 80.0, nan]
    """
    if (either := cells.str.contains(_EITHER)).any():
        thousands = "," if decimal(cells.filter(either)[0]) == "point" else "."
        cells = cells.str.replace(thousands, "", literal=True).zip_with(either, cells)
    x = _floats(cells.str.strip_chars().str.replace(",", ".", literal=True))
    if len(rest := np.flatnonzero(np.isnan(x) & cells.is_not_null().to_numpy())):
        x[rest] = _decorated(cells.gather(rest), unit)
    return x


def decimal_of(cells: Iterable[str | None]) -> str | None:
    """The decimal mark of most of the cells that can be read in one way only.

    >>> decimal_of(["1.234", "0,5"]), decimal_of(["1.234", "17"])
    ('comma', None)
    """
    either, comma, point = (re.compile(pattern).match for pattern in (_EITHER, _COMMA, _POINT))
    lead = sum(bool(comma(c)) - bool(point(c)) for c in cells if c and ("." in c or "," in c) and not either(c))
    return None if lead == 0 else "comma" if lead > 0 else "point"


def telling(cells: pl.Series) -> list[str]:
    """Some cells from which `decimal_of` can learn, however far down they are.

    >>> telling(pl.Series(["1.234", "17", "0,5"]))
    ['0,5']
    """
    return cells.filter(cells.str.contains("[.,]") & ~cells.str.contains(_EITHER)).head(200).to_list()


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
    text = text.str.replace_all(CURRENCY + r"|\p{Sc}|[\x00\u200b\ufeff'\u2019]", "").str.strip_chars()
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
