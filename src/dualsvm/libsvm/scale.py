"""dsvm-scale: range files, and the scaling that they describe."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualsvm.libsvm.lines import (
    MAX_INDEX,
    MAX_LINE,
    Array,
    LineError,
    Lines,
    Path,
    number,
    read_lines,
    reading,
    render,
    writing,
)

ENTRIES = 1 << 18  # Scaled at a time.


def scale_file(
    data: Path, limits: Sequence[float], y_limits: Sequence[float] | None, save: Path | None, restore: Path | None
) -> None:
    """Print the scaled lines of a data file. Its ranges may be saved, or be replaced by saved ones."""
    lines = read_lines(data)
    ranges = own = measure(lines, limits, y_limits)
    if restore is not None:
        ranges = read_ranges(restore)
        ranges = ranges._replace(y=ranges.y or own.y)
        if unseen := sorted(set(own.indices.tolist()) - set(ranges.indices.tolist())):
            shown = ", ".join(map(str, unseen if len(unseen) <= 10 else [*unseen[:10], "..."]))
            message = f"feature index {shown} of {data} is not in the range file {restore}, and is scaled to 0."
            warnings.warn(message, stacklevel=1)
    elif save is not None:
        write_ranges(save, ranges)
    entries = 0
    for part in ranges.apply(lines):
        sys.stdout.writelines(render(part, ".17g", "g", " \n"))
        entries += len(part.values)
    if entries > len(lines.values):
        message = f"scaling raised the number of non-zeros from {len(lines.values)} to {entries}."
        warnings.warn(f"{message} If the features are sparse and not negative, use -l 0.", stacklevel=1)


class Ranges(NamedTuple):
    """Each feature's `low` becomes `limits[0]`, and its `high` becomes `limits[1]`. Other features vanish."""

    limits: Sequence[float]
    indices: Array  # Ascending.
    low: Array
    high: Array
    y: Sequence[float] | None  # The two limits, the low and the high of the labels, if they are scaled.

    def apply(self, lines: Lines) -> Iterator[Lines]:
        """The scaled lines, a bounded number at a time, since scaling can turn zeros into entries."""
        lower, upper = self.limits
        varies = self.low != self.high
        indices = self.indices[varies]
        low = self.low[varies]
        high = self.high[varies]
        zero = _scale(0.0, lower, upper, low, high)  # What a missing entry becomes.
        # Where that is not 0, a feature has an entry in every line: those fill a grid. The others stay sparse.
        filled = np.flatnonzero(zero)
        width = max(1, len(indices))
        slot = np.cumsum(zero != 0) - 1
        heads = lines.heads if self.y is None else _scale(lines.heads, *self.y)
        step = max(1, ENTRIES // (1 + len(filled) + len(lines.values) // len(heads)))
        for first in range(0, len(heads), step):
            starts = lines.starts[first : first + step + 1]
            n = len(starts) - 1
            pairs = slice(starts[0], starts[-1])
            at = indices.searchsorted(lines.indices[pairs])
            known = np.append(indices, -1)[at] == lines.indices[pairs]
            rows = np.repeat(np.arange(n), np.diff(starts))[known]
            at = at[known]
            values = _scale(lines.values[pairs][known], lower, upper, low[at], high[at])
            sparse = zero[at] == 0
            grid = np.tile(zero[filled], (n, 1))
            grid[rows[~sparse], slot[at[~sparse]]] = values[~sparse]
            places = np.append(width * np.arange(n)[:, None] + filled, (width * rows + at)[sparse])
            values = np.append(grid, values[sparse])
            order = places.argsort(kind="stable")
            order = order[values[order] != 0]
            starts = places[order].searchsorted(width * np.arange(n + 1))
            yield Lines(heads[first : first + n], values[order], indices[places[order] % width], starts)


def _scale(x: Any, lower: float, upper: float, low: Any, high: Any) -> Array:
    """In svm-scale's order of operations, so that the last digit agrees."""
    with np.errstate(all="ignore"):
        between = lower + (upper - lower) * (x - low) / (high - low)
    scaled = np.where(x == low, lower, np.where(x == high, upper, between))
    if not np.isfinite(scaled).all():
        raise ValueError("a scaled value is not finite: the numbers are too large, or the labels' saved range is empty")
    return scaled


def measure(lines: Lines, limits: Sequence[float], y_limits: Sequence[float] | None) -> Ranges:
    """The ranges of the features that vary. A missing entry counts as zero."""
    indices, at, counts = np.unique(lines.indices, return_inverse=True, return_counts=True)
    low = np.where(counts < len(lines.heads), 0.0, np.inf)
    high = 0.0 - low
    np.minimum.at(low, at, lines.values)
    np.maximum.at(high, at, lines.values)
    y = y_limits and [*y_limits, lines.heads.min(), lines.heads.max()]
    varies = low != high
    return Ranges(limits, indices[varies], low[varies], high[varies], y)


def write_ranges(path: Path, ranges: Ranges) -> None:
    with writing(path) as emit:
        if ranges.y:
            emit("y\n{:.17g} {:.17g}\n{:.17g} {:.17g}\n".format(*ranges.y))
        emit("x\n{:.17g} {:.17g}\n".format(*ranges.limits))
        columns = ranges.indices.tolist(), ranges.low.tolist(), ranges.high.tolist()
        emit("".join(map("{} {:.17g} {:.17g}\n".format, *columns)))


def read_ranges(path: Path) -> Ranges:
    blocks: dict[str, list[list[float]]] = {}
    with reading(path) as file:
        for line, text in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
            try:
                if (words := text.split()) in (["x"], ["y"]) and words[0] not in blocks:
                    block = blocks[name := words[0]] = []
                elif words:
                    if not blocks:
                        raise ValueError("a range file starts with a line that says x or y")
                    if len(words) != (count := 3 if name == "x" and block else 2):
                        raise ValueError(f"the line should have {count} numbers")
                    block.append([number(word, "each word") for word in words])
                    if count == 3 and (block[-1][0] % 1 or not 0 <= block[-1][0] <= MAX_INDEX):
                        raise ValueError(f"{words[0][:40]} is not an index")
            except ValueError as error:
                raise LineError(path, line, error) from None
    if not blocks.get("x") or ("y" in blocks and len(blocks["y"]) != 2):
        raise ValueError(f"{path} is not a whole range file: x needs its limits, and y its limits and its range.")
    limits, *features = blocks["x"]
    indices, low, high = np.array(sorted(features)).reshape(-1, 3).T
    if not np.diff(indices).all():
        raise ValueError(f"{path} has two ranges for one index.")
    y = [*blocks["y"][0], *blocks["y"][1]] if "y" in blocks else None
    return Ranges(limits, indices.astype(np.int32), low, high, y)
