"""What a column means to a model: a number, a category, a date, free text, or nothing (an identifier).

The target plays no part in this, so it is judged on all the rows.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
import polars as pl

from dualsvm.rows import Vector
from dualsvm.tables.columns import Column, as_text, sample
from dualsvm.tables.columns.dates import CLOCK, YEARS, are_times, from_numbers, is_date
from dualsvm.tables.columns.numbers import CURRENCY, read_inexact, read_numbers, unit_of
from dualsvm.tables.spellings import MISSING, NO_NUMBER, key

SAMPLE = 1000  # Cells of a column by which its kind is judged.
FEW = 20  # So few different values can be categories however short the table is.
EXPECTED_TIES = 9  # Among as many random whole numbers. Then there are none once in 8,000 columns.
UNIX_TIMES = 8e8, 2.2e9  # The seconds from 1970 to 1995, and to 2039.
IDENTIFIER = "an identifier"
FREE_TEXT = "free text"

_PLAIN = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+")
_NUMBER_LIKE = re.compile(rf"\W*({CURRENCY})?\W*\d", re.IGNORECASE)
_MEASURE = re.compile(r" ?[\d.,:-]{1,8} ?\D{0,6}")
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\s,;|\u3040-\u9fff]+")  # Chinese and Japanese have no spaces.
_VECTOR = re.compile(r"\[\s*([-+]?[\d.]+(e[-+]?\d+)?[,\s]+)+[-+]?[\d.]+(e[-+]?\d+)?\s*\]")
_CODE_NAME = re.compile(r"(^|[\W_])(id|uuid|guid|zip|zip ?code|post(al)? ?code)$|^id[\W_]")
_SERIAL_NAME = re.compile(r"(#|(^|[\W_])(number|no|nr|num|key|row))$|^(index|idx|unnamed.*)$")
_TIME_NAME = re.compile("year|da(y|te)|time|week|month|age$")
_STAMP_NAME = re.compile(r"time|date|epoch|unix|(^|[\W_])(ts|at|utc)$")
_TEXT_NAME = re.compile(r"(comments?|notes?|remarks?|description)$")


def guess_columns(cells: pl.DataFrame, names: Sequence[str]) -> list[Column]:
    """The kind of each column. A few stray cells do not change it.

    >>> cells = pl.DataFrame({"0": ["3", "?", "5", "x"], "1": ["a", "b", "a", "b"], "2": ["2024-01-31"] * 4})
    >>> [column.kind for column in guess_columns(cells, ["size", "group", "day"])]
    ['number', 'category', 'date']
    """
    fewer = cells if len(cells) <= SAMPLE else cells[sample(len(cells), SAMPLE)]
    fewer = fewer.select(pl.col(pl.String))
    # The usual case is quick to see: most cells are bare numbers, and the rest are empty.
    counts = (part.null_count().to_dicts() for part in (fewer, fewer.cast(pl.Float64, strict=False)))
    plain = {j for empty, unread in zip(*counts) for j in empty if empty[j] == unread[j] < len(fewer) / 2}
    return [Column(name, "number") if j in plain else _guess(cells[j], name) for j, name in zip(cells.columns, names)]


def _sample(cells: pl.Series, missing: re.Pattern[str]) -> Counter[str]:
    cells = cells.drop_nulls() if cells.null_count() else cells
    found = Counter(as_text(cells if len(cells) <= SAMPLE else cells.gather(sample(len(cells), SAMPLE))).to_list())
    return Counter({cell: n for cell, n in found.items() if cell[-1:].isdigit() or not missing.fullmatch(key(cell))})


def _guess(cells: pl.Series, name: str) -> Column:
    if cells.dtype in (pl.Date, pl.Datetime):
        return Column(name, "date")
    if cells.dtype.is_numeric() or cells.dtype.is_temporal():
        return Column(name, "number", CLOCK if cells.dtype.is_temporal() else "")
    seen = _sample(cells, NO_NUMBER)
    texts = list(seen.elements())
    if cells.dtype != pl.String or not texts:
        return Column(name, "category")
    if all(map(_PLAIN.fullmatch, seen)):
        return Column(name, "number")
    some = Counter(texts[:: len(texts) // 40 + 1])
    if are_times(list(some), 0.5) and are_times(texts):
        return Column(name, "number", CLOCK)
    if sum(n for text, n in some.items() if is_date(text)) >= 0.75 * some.total():
        return Column(name, "date")
    if 2 * sum(n for text, n in seen.items() if _NUMBER_LIKE.match(text)) <= len(texts):
        return Column(name, "category")
    x = read_numbers(pl.Series(texts), unit := unit_of(texts), lambda cell: "point")
    if np.isnan(x).any():
        inexact = np.where(np.isnan(x), read_inexact(pl.Series(texts), unit, lambda cell: "point"), x)
        # A few bounds, such as <=50K and >50K, are categories.
        if len(seen) > min(FEW, len(texts) / 2) or (len(seen) >= 5 and not np.isnan(inexact).any()):
            x = inexact
    unparsed = Counter(compress(texts, np.isnan(x)))
    allowed = max(1, len(texts) // 20)
    if len(np.unique(x[~np.isnan(x)])) > FEW:  # No set of categories, whatever else the column holds.
        allowed = len(texts)
    elif max(unparsed.values(), default=0) >= 3:  # 1, 2, 3 and "more".
        allowed = 0
    is_number = unparsed.total() <= allowed and 2 * unparsed.total() < len(texts)
    if not is_number:
        return Column(name, "category")
    # Beside <0.5, ND means not detected. Elsewhere it may mean no data.
    return Column(name, "number", unit, literals=("nd", "n.d") if any(cell[0] == "<" for cell in seen) else ())


def useless_text(cells: pl.Series, name: str) -> str | None:
    """Why a column of text is no set of categories, if it is not.

    >>> useless_text(pl.Series([f"A{i}" for i in range(50)]), "order")
    'an identifier'
    """
    if isinstance(cells.dtype, pl.List) and cells.dtype.inner.is_numeric():
        return "vectors of several lengths"
    seen = _sample(cells, MISSING)
    filled = seen.total()
    distinct = len(set(map(key, seen)))
    if cells.count() > SAMPLE and distinct > filled / 4:  # A sample overstates how few values repeat.
        filled = cells.count()
        distinct = as_text(cells).n_unique()
    if distinct > FEW and all(map(_VECTOR.fullmatch, seen)):
        return "vectors written as text (save the table as Parquet, or give each entry a column)"
    length = sum(len(_WORD.findall(cell)) for cell in seen) / max(1, len(seen))  # In words.
    wordy = length >= 3.5
    if wordy and (_TEXT_NAME.search(key(name)) or distinct > max(FEW, filled / 4)):
        return FREE_TEXT
    if distinct > max(FEW, min(5000, filled / (4 if is_code(name) else 2))) or distinct == filled > 5:
        if not is_code(name) and all(map(_MEASURE.fullmatch, seen)):
            return "numbers in several units or forms"
        return FREE_TEXT if length >= 1.8 else IDENTIFIER
    return None


def is_code(name: str) -> bool:
    """Whether a name says that its values only tell things apart.

    >>> is_code("Store ID"), is_code("StoreID"), is_code("lactic acid")
    (True, True, False)
    """
    return bool(_CODE_NAME.search(key(name)) or re.search(r"[a-z]I[Dd]$", name))


def meaning_of_numbers(name: str, x: Vector) -> str:
    """What numbers are: a "number" that measures something, a "date", a "category" of codes, or `IDENTIFIER`.

    >>> [meaning_of_numbers(name, np.arange(60.0) % 15) for name in ("age", "store_id", "Sample Number")]
    ['number', 'category', 'an identifier']
    """
    if is_code(name) and not np.any(x % 1 > 0):
        distinct = len(np.unique(x))
        return IDENTIFIER if distinct > max(FEW, min(len(x) / 4, 500)) or distinct == len(x) else "category"
    if _counts_rows(key(name), x):
        return IDENTIFIER
    return "date" if _are_dates(key(name), x) else "number"


def _are_dates(name: str, x: Vector) -> bool:
    """Whether numbers are dates such as 20240131, or Unix times. Those need a name or an order to show it."""
    if x[0] < 1e7 or len(x := x[~np.isnan(x)]) < FEW:
        return False
    if YEARS[0] <= x.min() / 1e4 and x.max() / 1e4 < YEARS[1]:
        return not np.any(x % 1) and not np.isnan(from_numbers(x[sample(len(x))])).any()
    steps = np.diff(x)
    is_shown = bool(_STAMP_NAME.search(name)) or steps.min() >= 0 or steps.max() <= 0
    return is_shown and any(UNIX_TIMES[0] * unit <= x.min() and x.max() < UNIX_TIMES[1] * unit for unit in (1, 1000))


def _counts_rows(name: str, x: Vector) -> bool:
    """Whether numbers are serial numbers. Years and days count up too, but they measure time."""
    if x[0] % 1 > 0:
        return False
    head = x[:SAMPLE]
    hinted = bool(_SERIAL_NAME.search(name))
    if not hinted and len(np.unique(head)) < 0.9 * len(head):
        return False
    x = x[~np.isnan(x)]
    distinct = np.unique(x)
    if len(distinct) < FEW / 2 or np.any(distinct % 1) or _TIME_NAME.search(name):
        return False
    density = len(distinct) / (distinct[-1] - distinct[0] + 1)
    is_unbroken = density >= 0.9
    if not hinted:
        # Deleted rows leave gaps. Measurements that lay so close would repeat.
        has_gaps = np.diff(x).min() == 1 and len(x) * density / 2 >= EXPECTED_TIES
        return bool(is_unbroken or has_gaps) and len(distinct) == len(x) >= FEW and not 1800 <= distinct[0] <= 2100
    same_length = distinct[0] >= 1000 and distinct[-1] < 10 * distinct[0] and len(distinct) == len(x)
    return bool(same_length or (is_unbroken and len(distinct) >= len(x) / 4))
