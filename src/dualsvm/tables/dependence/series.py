"""Whether the rows are a series in time, and which column is its clock."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from dualsvm.rows import Matrix, Vector
from dualsvm.tables.columns import Cells, sample
from dualsvm.tables.columns.dates import YEARS
from dualsvm.tables.columns.meaning import guess_columns
from dualsvm.tables.dataset import Dataset
from dualsvm.tables.dependence.groups import (
    MANY,
    SAMPLE,
    WITNESSES,
    count_changes,
    features_of,
    read_column,
)
from dualsvm.tables.spellings import key

IN_ORDER = 0.9  # The share of the changes of time that go one way. A file may start again for each shop.
SORTED = 2 / 3  # The same share, for a measurement by which each batch of rows was sorted.
WANDERING = 0.6  # The step to the next row, as a share of that to a far one. It is 1 for independent rows.
SHORTEST_SERIES = 60  # Rows. Fewer wander by chance.
TIME_NAME = re.compile(
    r"(^|[\W_])(year|date|timestamp)$|^(yr|time|day|week|month|quarter|period|t)([\W_]?(no|number|id|index|step|\(.*\)))?$"
)


def time_columns(dataset: Dataset) -> Iterator[Cells]:
    """The columns of dates, and then those of numbers that are named or written as times."""
    heads = {name: raw.head(200) for name, raw in dataset.aside.items()}
    columns = [cells.column for cells in features_of(dataset).values()]
    columns += guess_columns(pl.DataFrame(list(heads.values())), list(heads))
    for column in sorted(columns, key=lambda column: column.kind):
        name = column.name
        is_time = column.kind == "date"
        if column.kind == "number":
            is_time = bool(TIME_NAME.search(key(name)))
            is_time |= name not in heads and are_years(features_of(dataset)[name].x)
        if is_time and (cells := read_column(name, dataset)).column.kind != "category":
            yield cells


def are_years(x: Vector) -> bool:
    """Whether numbers look like years, or like years with their months: 2024 or 202401."""
    if x[0] < YEARS[0] or not len(x := x[~np.isnan(x)]) or np.any(x % 1):
        return False
    years = x // 100 if np.all((x % 100 >= 1) & (x % 100 <= 12) & (x > YEARS[1])) else x
    return bool(YEARS[0] <= years.min() and years.max() < YEARS[1])


def shows_time(cells: Cells, y: Matrix | None, is_asked: bool) -> str | None:
    """Why the rows are a series in this time, if they are."""
    known = ~cells.missing
    is_date = cells.column.kind == "date"
    time = cells.x[known]
    if is_asked and is_date and count_changes(time):
        return "you asked"
    if len(time) < 0.9 * len(known) or len(np.unique(time[sample(len(time))])) < 5:
        return None
    # Other numbers, such as months, go round in circles.
    starts_again = is_date or are_years(time) or "year" in key(cells.column.name)
    if _one_way(time) >= (IN_ORDER if starts_again else 1):
        return "the rows are in that order"
    if not is_date or y is None:
        return None
    _, moment, sizes = np.unique(time, return_inverse=True, return_counts=True)
    is_series = _wanders(np.bincount(moment, y[known]) / sizes)
    return "the target on one date is near that on the next" if is_series else None


def target_wanders(dataset: Dataset) -> bool:
    """Whether the target wanders down the file. So it does in time, but also along a road, or by a sorted column."""
    if dataset.y is None:
        return False
    y = dataset.y[:SAMPLE]
    if dataset.task == "regression":
        return _one_way(y) < IN_ORDER and _wanders(y)
    shares = np.bincount(y) / len(y)
    by_chance = len(y) * (1 - shares @ shares)
    are_in_runs = 3 * len(shares) <= count_changes(y) < WANDERING * by_chance  # Fewer runs are a sort by class.
    return len(y) >= SHORTEST_SERIES and bool(are_in_runs)


def features_wander(dataset: Dataset) -> bool:
    """Whether most measurements wander down the file."""
    head = dataset[np.arange(len(dataset.rows))[:SAMPLE]]
    numbers = [cells for cells in features_of(head).values() if cells.column.kind == "number"]
    votes = []
    for cells in (numbers[j] for j in sample(len(numbers), WITNESSES)):
        x = cells.x[~cells.missing]
        if len(np.unique(x)) <= MANY or _one_way(x) >= IN_ORDER:  # A setting, or an axis of a grid.
            continue
        if head.y is not None and head.task == "classification":  # A run of one class is alike in any case.
            y = head.y[~cells.missing]
            x = x - np.bincount(y, x)[y] / np.bincount(y)[y]
        votes.append(_wanders(x))
    return 2 * sum(votes) > len(votes)


def is_sorted(cells: Cells) -> bool:
    """Whether the file is sorted by a column that is no clock. A clock ticks evenly."""
    if cells.column.kind == "text":
        return False
    x = cells.x[~cells.missing]
    if cells.column.kind == "category":
        return 0 < count_changes(x) < len(np.unique(x))
    if _one_way(x) < SORTED:
        return False
    steps = np.abs(np.diff(x))
    steps = steps[steps > 0]
    return bool(np.mean(np.isclose(steps, np.median(steps), rtol=0.1)) < 0.5)


def _wanders(x: Vector) -> bool:
    """Whether each value is far nearer to the next than to those a little further on, beyond any slow trend."""
    if len(x) < SHORTEST_SERIES:
        return False

    def step(lag: int) -> float:
        steps = x[lag:] - x[:-lag]
        return float(np.mean(np.abs(steps - np.median(steps))))

    far = max(8, len(x) // 40)
    return step(1) < WANDERING * max(step(far), step(far * 2 // 3))  # One lag may be the period of a cycle.


def _one_way(x: Vector) -> float:
    """The share of the changes that go the commoner way."""
    steps = np.diff(x)
    return int(max(np.sum(steps > 0), np.sum(steps < 0))) / max(1, count_changes(x))
