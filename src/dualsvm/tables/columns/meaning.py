"""What a column means to a model: a number, a category, a date, or nothing (an identifier, free text).

The target plays no part in this, so it is judged on all the rows.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
import polars as pl

from dualsvm.rows import Vector
from dualsvm.tables.columns import Column, as_text
from dualsvm.tables.columns.dates import CLOCK, are_times, is_date
from dualsvm.tables.columns.numbers import CURRENCY, read_numbers, unit_of
from dualsvm.tables.spellings import MISSING, NO_NUMBER, key

SAMPLE = 1000  # Cells of a column by which its kind is judged.
FEW = 20  # So few different values can be categories however short the table is.
IDENTIFIER, FREE_TEXT = "an identifier", "free text"

_PLAIN = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+")
_NUMBER_LIKE = re.compile(rf"\W*({CURRENCY})?\W*\d", re.IGNORECASE)
_MEASURE = re.compile(r" ?[\d.,:-]{1,8} ?\D{0,6}")
_CODE_NAME = re.compile(r"(^|[\W_])(id|uuid|guid|zip|zip ?code|post(al)? ?code)$|^id[\W_]")
_COUNTER_NAME = re.compile(r"(id|number|#|(^|[\W_])(no|nr|num|key|row|index|idx))$|^unnamed")
_TEXT_NAME = re.compile(r"(comments?|notes?|remarks?|description)$")


def guess_columns(cells: pl.DataFrame, names: Sequence[str]) -> list[Column]:
    """The kind of each column. A few stray cells do not change it.

    >>> cells = pl.DataFrame({"0": ["3", "?", "5", "x"], "1": ["a", "b", "a", "b"], "2": ["2024-01-31"] * 4})
    >>> [column.kind for column in guess_columns(cells, ["size", "group", "day"])]
    ['number', 'category', 'date']
    """
    sample = cells if len(cells) <= SAMPLE else cells[_spread(len(cells))]
    columns = zip(cells.get_columns(), sample.get_columns(), names)
    return [Column(name, "number") if _is_plain(some) else _guess(whole, name) for whole, some, name in columns]


def _is_plain(cells: pl.Series) -> bool:
    """Whether most cells are bare numbers, and the rest empty. It is the usual case, and quick to see."""
    if cells.dtype != pl.String:
        return False
    return cells.cast(pl.Float64, strict=False).null_count() == cells.null_count() < len(cells) / 2


def _spread(rows: int) -> np.ndarray:
    # Not evenly spaced: a table may repeat with any period.
    return np.sort(np.random.default_rng(0).choice(rows, SAMPLE, replace=False))


def _sample(cells: pl.Series, missing: re.Pattern[str]) -> Counter[str]:
    cells = cells.drop_nulls() if cells.null_count() else cells
    found = Counter(as_text(cells if len(cells) <= SAMPLE else cells.gather(_spread(len(cells)))).to_list())
    return Counter({cell: n for cell, n in found.items() if cell[-1:].isdigit() or not missing.fullmatch(key(cell))})


def _guess(cells: pl.Series, name: str) -> Column:
    if cells.dtype in (pl.Date, pl.Datetime):
        return Column(name, "date")
    if cells.dtype.is_numeric() or cells.dtype.is_temporal():
        return Column(name, "number", CLOCK if cells.dtype.is_temporal() else "")
    sample = _sample(cells, NO_NUMBER)
    texts = list(sample.elements())
    if cells.dtype != pl.String or not texts:
        return Column(name, "category")
    if all(map(_PLAIN.fullmatch, sample)):
        return Column(name, "number")
    some = Counter(texts[:: len(texts) // 40 + 1])
    if sum(n for text, n in some.items() if is_date(text)) >= 0.75 * some.total():
        return Column(name, "date")
    if are_times(texts):
        return Column(name, "number", CLOCK)
    if 2 * sum(n for text, n in sample.items() if _NUMBER_LIKE.match(text)) <= len(texts):
        return Column(name, "category")
    x = read_numbers(pl.Series(texts), unit := unit_of(texts), lambda cell: "point")
    strays, allowed = Counter(compress(texts, np.isnan(x))), max(1, len(texts) // 20)
    if len(np.unique(x[~np.isnan(x)])) > FEW:  # No set of categories, whatever else the column holds.
        allowed = len(texts)
    elif max(strays.values(), default=0) >= 3:  # 1, 2, 3 and "more".
        allowed = 0
    is_number = strays.total() <= allowed and 2 * strays.total() < len(texts)
    return Column(name, "number", unit) if is_number else Column(name, "category")


def useless_text(cells: pl.Series, name: str) -> str | None:
    """Why a column of text is no set of categories, if it is not.

    >>> useless_text(pl.Series([f"A{i}" for i in range(50)]), "order")
    'an identifier'
    """
    sample = _sample(cells, MISSING)
    filled, distinct = sample.total(), len(set(map(key, sample)))
    if cells.count() > SAMPLE and distinct > filled / 4:  # A sample overstates how few values repeat.
        filled, distinct = cells.count(), as_text(cells).n_unique()
    wordy = sum(len(cell.split()) for cell in sample) >= 3.5 * len(sample) > 0
    if wordy and (_TEXT_NAME.search(key(name)) or distinct > max(FEW, filled / 4)):
        return FREE_TEXT
    if distinct > max(FEW, min(5000, filled / (4 if is_code(name) else 2))) or distinct == filled > 5:
        if wordy:
            return FREE_TEXT
        measures = not is_code(name) and all(map(_MEASURE.fullmatch, sample))
        return "numbers in several units or forms" if measures else IDENTIFIER
    return None


def is_code(name: str) -> bool:
    """Whether a name says that its values only tell things apart.

    >>> is_code("Store ID"), is_code("StoreID"), is_code("lactic acid")
    (True, True, False)
    """
    return bool(_CODE_NAME.search(key(name)) or re.search(r"[a-z]I[Dd]$", name))


def meaning_of_numbers(name: str, x: Vector) -> str:
    """ "number" if they measure something; "category" for codes that repeat; or else `IDENTIFIER`.

    >>> [meaning_of_numbers(name, np.arange(60.0) % 15) for name in ("age", "store_id", "Sample Number")]
    ['number', 'category', 'an identifier']
    """
    if is_code(name) and not np.any(x % 1 > 0):
        distinct = len(np.unique(x))
        return IDENTIFIER if distinct > max(FEW, min(len(x) / 4, 500)) or distinct == len(x) else "category"
    return IDENTIFIER if _counts_rows(key(name), x) else "number"


def _counts_rows(name: str, x: Vector) -> bool:
    """Whether numbers are serial numbers."""
    if x[0] % 1 > 0:
        return False
    head, hinted = x[:SAMPLE], bool(_COUNTER_NAME.search(name))
    if not hinted and len(np.unique(head)) < 0.9 * len(head):
        return False
    x = x[~np.isnan(x)]
    distinct = np.unique(x)
    if len(distinct) < FEW / 2 or np.any(distinct % 1):
        return False
    unbroken = len(distinct) >= 0.9 * (distinct[-1] - distinct[0] + 1)
    if not hinted:  # Years and days count up too, but they measure time.
        is_time = re.search("year|da(y|te)|time|week|month|age$", name) or 1800 <= distinct[0] <= 2100
        return unbroken and len(distinct) == len(x) >= FEW and not is_time
    same_length = distinct[0] >= 1000 and distinct[-1] < 10 * distinct[0] and len(distinct) == len(x)
    return bool(same_length or (unbroken and len(distinct) >= len(x) / 4))
