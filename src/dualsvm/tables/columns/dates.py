"""Dates as people write them, counted in days as spreadsheets count them: so a serial number is the same date."""

import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from dualsvm.rows import Vector
from dualsvm.tables.columns import positions_among

UNIX_DAY = 25569  # 1 January 1970.
YEARS = 1800, 2050  # Numbers between these may be years.
_MONTHS = "january february march april may june july august september october november december"
_MONTH = {name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, 9)}
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([ T])\d\d:\d\d:\d\d(?:\.\d+)?)?")
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    r"(?P<a>[0-9]{4}|[0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/., 年]) ?"
    r"(?P<b>[0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., 月] ?(?P<c>[0-9]{4}|[0-9]{1,2})日?"
    r"(?:[t ,]+(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}(?:\.[0-9]+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|[a-z]{2,3}t)? ?(?:[-+][0-9]{1,2}(?::?[0-9]{2})?)?)?$"  # The local clock's time is kept.
)
_PERIODS = {  # A month or a quarter is read as its first day.
    r"^([0-9]{4})[-/m]([01][0-9])$": "${1}-${2}-01",
    r"^([01]?[0-9])[-/]([0-9]{4})$": "${2}-${1}-01",
    r"^([a-z]{3,9})[- ]([0-9]{4})$": "1 ${1} ${2}",
    **{rf"^([0-9]{{4}})[- ]?q{q + 1}$|^q{q + 1}[- ]([0-9]{{4}})$": f"${{1}}${{2}}-{3 * q + 1}-01" for q in range(4)},
}
_PERIOD = re.compile(
    r"(1[89]|20)\d\d([-/m](0\d|1[012])|[- ]?q[1-4])"
    rf"|(({'|'.join(_MONTH)}|q[1-4])[- ]|(0?[1-9]|1[012])[-/])(1[89]|20)\d\d"
)
_WEEK = r"(19|20)[0-9]{2}-?w[0-5][0-9]"  # As ISO 8601 has it.
CLOCK = "h:mm:ss"  # The unit of a column of times of day, or of durations. They count in days too.
_TIME = r"^ *(?:1899-12-3[01] |1900-01-(?P<days>[0-9]{2}) )?"  # A workbook's times fall on its first days.
_TIME += r"(?P<hour>[0-9]+):(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9](?:\.[0-9]+)?))? ?(?P<half>[ap]m)? *$"


def read_dates(cells: pl.Series, order: Callable[[str, str | None], str]) -> Vector:
    """The day of each cell, or NaN. If a cell reads either way, `order(cell, what the others suggest)` decides.

    >>> read_dates(pl.Series(["2024-01-31", "31 Jan 2024", "31/1/24 6:00 pm", "?"]), lambda cell, seen: seen).tolist()
    [45322.0, 45322.0, 45322.75, nan]
    """
    if (x := _iso_days(cells)) is not None:
        return x
    distinct = cells.drop_nulls().unique(maintain_order=True)
    x, day_first, month_first, time = _readings(distinct)
    unsure = np.isnan(x)
    by_day, by_month = unsure & ~np.isnan(day_first), unsure & ~np.isnan(month_first)
    only_day = (by_day & ~by_month).sum()
    only_month = (by_month & ~by_day).sum()
    # One slip does not outvote a column, but a real mixture leaves the rest in doubt.
    seen = "day-first" if only_day > 10 * only_month else "month-first" if only_month > 10 * only_day else None
    if len(either := np.flatnonzero(by_day & by_month & (day_first != month_first))) or seen:
        seen = order(distinct[int(either[0])] if len(either) else "", seen)
    first, second = (month_first, day_first) if seen == "month-first" else (day_first, month_first)
    x = np.where(unsure, np.where(np.isnan(first), second, first), x) + time
    x = np.where(np.isnan(x), distinct.cast(pl.Float64, strict=False).to_numpy(), x)  # A serial number.
    return np.append(x, np.nan)[positions_among(cells, distinct)]


def _iso_days(cells: pl.Series) -> Vector | None:
    """The days, if every cell is like 2024-01-31. That is by far the commonest, and far quicker than the pattern."""
    if not (iso := _ISO.fullmatch(next(iter(cells.drop_nulls().head(1)), ""))):
        return None
    stamps = cells.str.to_datetime(f"%Y-%m-%d{iso[1]}%T%.f" if iso[1] else "%Y-%m-%d", strict=False, cache=not iso[1])
    x = days(stamps)
    ancient = np.any(x < -300_000)  # "3-4-24" is not in the year 3.
    return None if ancient or stamps.null_count() > cells.null_count() else x


def _readings(cells: pl.Series) -> tuple[Vector, Vector, Vector, Vector]:
    """Each cell's day if its order is certain, its day if read day-first and month-first, and its time of day."""
    text = cells.str.normalize("NFKC").str.to_lowercase().str.strip_chars()
    if (is_week := text.str.contains(f"^{_WEEK}$")).any():
        mondays = (text.str.replace("-", "") + "1").str.to_date("%Gw%V%u", strict=False)
        text = mondays.cast(pl.String).zip_with(is_week, text)
    for period, first_day in _PERIODS.items() if text.str.contains(f"^({_PERIOD.pattern})$").any() else ():
        text = text.str.replace(period, first_day)
    parts = text.str.extract_groups(_DATE).struct.unnest()
    a, b, c = (pl.col(name).cast(pl.Int32, strict=False) for name in "abc")
    named_a, named_b = (pl.col(name).replace_strict(_MONTH, default=None, return_dtype=pl.Int32) for name in "ab")
    year = pl.when(c >= 100).then(c).when(pl.col("c").str.len_bytes() == 2).then((c + 31) % 100 + 1969)
    sure = pl.coalesce(
        _date(pl.when(a >= 1000).then(a), pl.coalesce(b, named_b), c),
        _date(year, named_b, a),
        _date(year, named_a, b),
        pl.when(pl.col("mark") == ".").then(_date(year, b, a)),  # Nobody who writes 1.2.2024 means January.
    )
    read = parts.select(sure=sure, day=_date(year, b, a), month=_date(year, a, b), time=_time().fill_null(0))
    return days(read["sure"]), days(read["day"]), days(read["month"]), read["time"].to_numpy()


def is_date(cell: str) -> bool:
    """Whether a cell has the shape of a date.

    >>> is_date("31 Jan 2024"), is_date("40-47-84")
    (True, False)
    """
    text = unicodedata.normalize("NFKC", cell).lower().strip()
    if not (found := re.match(_DATE, text)):
        return bool(_PERIOD.fullmatch(text) or re.fullmatch(_WEEK, text))
    a, b, c = (int(part) if part.isdigit() else _MONTH.get(part, 0) for part in found.group("a", "b", "c"))
    month, day = sorted((b, c) if a >= 1000 else (a, b))
    return 1 <= month <= 12 and day <= 31 and (a >= 1000 or len(found["c"]) > 1)


def read_times(cells: pl.Series) -> Vector:
    """Each time as a share of a day, or NaN. A bare number is that share already, as in a spreadsheet.

    >>> read_times(pl.Series(["6:00 PM", "36:00:00", "0.5", "?"])).tolist()
    [0.75, 1.5, 0.5, nan]
    """
    parts = cells.str.to_lowercase().str.extract_groups(_TIME).struct.unnest()
    times = parts.select(_time() + pl.col("days").cast(pl.Float64).fill_null(0)).to_series()
    return times.fill_null(cells.cast(pl.Float64, strict=False)).to_numpy()


def are_times(cells: Sequence[str], share: float = 0.9) -> bool:
    """Whether most cells are times, in one form. Beside 1:02:03, 59:10 may be minutes or hours.

    >>> are_times(["8:30", "17:05"]), are_times(["59:10", "1:02:03"])
    (True, False)
    """
    forms = [cell.count(":") for cell in cells if ":" in cell and re.match(_TIME, cell.lower())]
    return len(forms) >= share * len(cells) and len(set(forms)) == 1


def days(moments: pl.Series) -> Vector:
    """Polars dates or times as days."""
    seconds = moments.cast(pl.Datetime("ms")) if moments.dtype == pl.Date else moments.dt.replace_time_zone(None)
    whole, part = np.divmod(seconds.dt.epoch("ms").cast(pl.Float64).to_numpy(), 86_400_000)
    return whole + UNIX_DAY + part / 86_400_000


def from_numbers(x: Vector) -> Vector:
    """Days, given days or numbers too large for that: 20240131, or the seconds or milliseconds since 1970.

    >>> from_numbers(np.array([45322, 20240131, 1706659200, 1706659200e3, 20240231])).tolist()
    [45322.0, 45322.0, 45322.0, 45322.0, nan]
    """
    if not np.any(x > 1e7):
        return x
    year, month_and_day = np.divmod(np.where(x < 1e8, x, np.nan), 10_000)
    parts = pl.DataFrame({"y": year, "m": month_and_day // 100, "d": month_and_day % 100}).cast(pl.Int32, strict=False)
    compact = days(parts.select(_date(*map(pl.col, "ymd"))).to_series())
    return np.select([x > 1e11, x > 1e8, x > 1e7], [UNIX_DAY + x / 86_400_000, UNIX_DAY + x / 86_400, compact], x)


def as_date(day: float) -> str:
    """A day as people read it.

    >>> as_date(45322.5)
    '2024-01-31'
    """
    return str(np.datetime64(int(day // 1 - UNIX_DAY), "D"))


def _time() -> pl.Expr:
    """The share of a day, from the groups of a pattern."""
    hour, minute, second = (pl.col(name).cast(pl.Float64) for name in ("hour", "minute", "second"))
    hour = pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12 + 12 * (pl.col("half") == "pm"))
    return (3600 * hour + 60 * minute + second.fill_null(0)) / 86400


def _date(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    return pl.format("{}-{}-{}", year, month, day).str.to_date("%Y-%m-%d", strict=False)
