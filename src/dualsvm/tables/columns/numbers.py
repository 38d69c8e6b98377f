"""Numbers as people write them: 1,234.5 or 1.234,5 or $12 or 7% or (3) or 80 kg; <0.5 or 1.1M; -9999 for none."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import takewhile

import numpy as np
import polars as pl

from dualsvm.rows import Matrix, Vector

_AROUND = "^[^0-9.,]*({})([eE][-+]?[0-9]+)?[^0-9.,]*$"
_EITHER = "^[^0-9.,]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9.,]*$"  # 1,234 is a little over one, or over a thousand.
_COMMA = _AROUND.format("[0-9]+,[0-9]+|[0-9]{1,3}([. '\xa0\u202f][0-9]{3})+,[0-9]+|[0-9]{1,3}([.][0-9]{3}){2,}")
_POINT = _AROUND.format("[0-9]*[.][0-9]+|[0-9]{1,3}([, '\xa0\u202f][0-9]{2,3})+([.][0-9]+|,[0-9]{3})")
_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*([^\W\d]{1,8}[23]?(?:[/ ]\w{1,3})?|°[CF]?)")
CURRENCY = r"\b([a-z]{1,2}\$|(usd|eur|gbp|chf|jpy|cny|inr|cad|aud|sek|nok|dkk|kr|rs)\b)"  # Those with letters.
_BOUND = (  # Or an estimate, or a number with the mark of a footnote.
    r"^([<>≤≥~≈]=?|(less|more|greater) than|under|over|below|above|up to|at (least|most)|about|(approx|ca)\.?) *"
    r"| *([+*†]+|or (more|less))$"
)
_UNDETECTED = r"^(< *[a-z]+|b[dq]l|trace|not detected)$"  # Less than a laboratory can measure.
_POWERS = {
    3: "k thousand tsd",
    4: "万",
    6: "m mn mln mio million",
    8: "亿 億",
    9: "b bn mrd billion",
    12: "tn trillion",
}
_MAGNITUDES = {word: 10.0**power for power, words in _POWERS.items() for word in words.split()}
_RANGE = "^([^-\u2013]+?) *(?:[-\u2013]|to) *([^-\u2013]+)$"
# Numbers that programs write for no value: a run of nines or eights, or the end of a type's range.
_CODE = re.compile(
    r"-?(9+[6-9](\.9+)?|88+(\.8+)?|77+(\.7+)?|3276[78]|65535|214748364[78]|[\d.]+e\+[2-9]\d)"
    r"|-(\d+00|1|9|111+|9\.9+|999+\.\d+)"
)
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


def read_inexact(cells: pl.Series, unit: str, decimal: Callable[[str], str]) -> Vector:
    """The number that each cell names as a bound or with a magnitude, or NaN.

    >>> read_inexact(pl.Series(["<0.5", "100+", "$1.5M", "20k", "<LOD", "tall"]), "", lambda cell: "point").tolist()
    [0.5, 100.0, 1500000.0, 20000.0, 0.0, nan]
    """
    text = cells.str.strip_chars().str.to_lowercase()
    sign = re.escape(unit.removesuffix("s")) + "s?" if unit else r"\p{Sc}"  # "1 year" is among the "years".
    bare = text.str.replace(f" *{sign}$", "").str.replace_all(_BOUND, "")
    factor = np.ones(len(cells))
    if not unit:
        suffix = bare.str.extract(r"[0-9] ?(\pL+)\.?$")
        factors = suffix.replace_strict(_MAGNITUDES, default=None, return_dtype=pl.Float64)
        if not cells.str.contains(r"[0-9] ?[kKM]|\p{Sc}").any():  # With no sign of magnitudes, m is a metre.
            factors = factors.set(suffix.is_in(["m", "b"]).fill_null(False), None)
        if 3 * factors.count() < 2 * suffix.count():  # Beside 12A and 12C, 12B is a code.
            factors = factors.clear(len(factors))
        bare = bare.str.replace(r" ?\pL+\.?$", "").zip_with(factors.is_not_null(), bare)
        factor = factors.fill_null(1).to_numpy()
    return np.where(text.str.contains(_UNDETECTED).to_numpy(), 0.0, read_numbers(bare, unit, decimal) * factor)


def read_ranges(cells: pl.Series, unit: str, decimal: Callable[[str], str]) -> Vector:
    """The middle of each range, or NaN.

    >>> read_ranges(pl.Series(["10-20", "3 to 4", "2024-01"]), "", lambda cell: "point").tolist()
    [15.0, 3.5, nan]
    """
    low, high = (read_numbers(cells.str.extract(_RANGE, group).fill_null(""), unit, decimal) for group in (1, 2))
    return np.where(low < high, (low + high) / 2, np.nan)


def missing_codes(x: Vector) -> list[float]:
    """The values that stand for no value: they look like codes, and lie far from all the others.

    >>> missing_codes(np.array([3.5, -9999, 7, 12, 0])), missing_codes(np.array([-200.0, -150, 0, 40, -200]))
    ([-9999.0], [])
    """
    if not (_looks_like_code(np.fmin.reduce(x)) or _looks_like_code(np.fmax.reduce(x))):
        return []
    values, counts = np.unique(x[~np.isnan(x)], return_counts=True)
    low, high = (len(list(takewhile(_looks_like_code, ends[:3]))) for ends in (values, values[::-1]))
    if len(rest := values[low : len(values) - high]) < 2 or np.mean(rest % 10 >= 9) > 0.5:  # Prices end in nines.
        return []
    spread = rest[-1] - rest[0]
    spacing = np.diff(rest[:10]).mean()

    def is_code(value: float, times: int) -> bool:
        if times < 3 and "999" not in str(value):
            return False
        if value > 0:
            return value - rest[-1] > 2 * spread
        is_only_negative = rest[0] >= 0 and len(rest) >= 10 and rest[0] - value > 5 * spacing
        is_far = rest[0] - value > (spread / 2 if "99" in str(value) else spread)
        return (value < -1 and is_far) or (is_only_negative and (value < -1 or rest[0] > 1))

    ends = [*range(low), *range(len(values) - high, len(values))]
    return [float(values[i]) for i in ends if is_code(values[i], counts[i])]


def are_new_codes(x: Vector, low: float, high: float) -> Matrix:
    """Which values are runs of nines, far outside the range that training had. Each is judged alone, as in a stream.

    >>> are_new_codes(np.array([-9999.0, 999, -500, 20]), 0, 700).tolist()
    [True, False, False, False]
    """
    spread = high - low
    is_far = (x < low - spread) | (x > high + 10 * spread)  # Amounts have long tails upwards.
    nines = [value for value in np.unique(x[is_far]) if re.fullmatch(r"(-9|99)9+(\.9+)?", f"{value:.12g}")]
    return np.isin(x, nines)


def _looks_like_code(value: float) -> bool:
    return bool(_CODE.fullmatch(f"{value:.12g}"))


def decimal_of(cells: Iterable[str | None]) -> str | None:
    """The decimal mark of most of the cells that can be read in one way only.

    >>> decimal_of(["1.234", "0,5"]), decimal_of(["1.234", "17"])
    ('comma', None)
    """
    either, comma, point = (re.compile(pattern).match for pattern in (_EITHER, _COMMA, _POINT))
    lead = sum(bool(comma(c)) - bool(point(c)) for c in cells if c and ("." in c or "," in c) and not either(c))
    return None if lead == 0 else "comma" if lead > 0 else "point"


def unambiguous(cells: pl.Series) -> list[str]:
    """Some cells from which `decimal_of` can learn, however far down they are.

    >>> unambiguous(pl.Series(["1.234", "17", "0,5"]))
    ['0,5']
    """
    return cells.filter(cells.str.contains("[.,]") & ~cells.str.contains(_EITHER)).head(200).to_list()


def unit_of(cells: list[str]) -> str:
    """The unit that follows the numbers, if there is just one: 5 kg and 5 g are not the same number.

    >>> unit_of(["80 kg", "72kg", "65"]), unit_of(["1st", "2nd", "3rd"])
    ('kg', '')
    """
    matches = [found for cell in cells if (found := _UNIT.fullmatch(_plain(cell)))]
    units = Counter(found[1].lower() for found in matches)
    for singular in [unit for unit in units if len(unit) > 2 and f"{unit}s" in units]:
        units[f"{singular}s"] += units.pop(singular)
    are_magnitudes = len(units) > 1 or any(re.search(r"\d[kKMB]$|illion|[万亿億]", found[0]) for found in matches)
    if are_magnitudes and units.keys() <= _MAGNITUDES.keys():  # As in 1.5M, but not in 300 K or 1.5m.
        return ""
    unit, times = units.most_common(1)[0] if units else ("", 0)
    return unit if times >= 0.9 * units.total() and 2 * times >= len(cells) else ""


def finite(x: Vector) -> Vector:
    """`x` with NaN in place of infinities."""
    largest = max(np.fmax.reduce(x, axis=None, initial=0), -np.fmin.reduce(x, axis=None, initial=0))
    return np.where(np.abs(x) > LARGEST, np.nan, x) if largest > LARGEST else x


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
