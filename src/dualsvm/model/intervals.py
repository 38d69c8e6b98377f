"""An interval about each of a regression's predictions. `training/intervals.py` learns what it takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dualsvm.model.steps import FeatureMap
from dualsvm.rows import Index, Matrix, Rows, Vector, float_rows

BANDS = 5  # The predictions are cut into so many equal bands, and the coverage holds in each,
BAND_ROWS = 100  # if there are this many rows for each.
NO_INTERVALS = "Intervals need an AutoSVR. It has none either after a fit with too few rows or too little time."


@dataclass(frozen=True, eq=False)
class Intervals:
    """The errors on held-out rows, and a model of their size. All are in z-scores of the target."""

    columns: Index  # The features that the size depends on, beside the prediction.
    log_size: FeatureMap  # Its curves add up to the logarithm of the size.
    predicted: Vector  # For each held-out row,
    scores: Vector  # and its error over its size.
    weight: Vector
    scale: float  # The target's,
    mean: float  # in the unit of the predictions.

    def around(self, predictions: Vector, X: Rows, coverage: float) -> Matrix:
        """A low and a high value for each row."""
        return self.formula(predictions[:, None], float_rows(X[:, self.columns]), coverage, np)

    def formula(self, predictions: Any, X: Any, coverage: float, xp: Any) -> Any:
        """The same from a column of predictions and the rows' `columns`, with the functions of `xp`."""
        edges, multiples = self._multiples(coverage)
        z = (predictions - self.mean) / self.scale
        multiple = multiples[0]
        for edge, above in zip(edges, multiples[1:]):
            multiple = xp.where(z > edge, above, multiple)
        log_size = xp.sum(self.log_size.formula(xp.concatenate([X, z], axis=1), xp), axis=1, keepdims=True)
        reach = xp.exp(log_size) * multiple * self.scale
        return xp.concatenate([predictions - reach, predictions + reach], axis=1)

    def _multiples(self, coverage: float) -> tuple[Vector, Vector]:
        """The edges between the bands, and how many times its size a row's interval reaches in each."""
        scores, weight = self.scores, self.weight
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must lie between 0 and 1, not {coverage!r}.")
        if coverage > len(scores) / (len(scores) + 1):
            raise ValueError(f"A coverage of {coverage:g} needs more than the {len(scores)} rows that were held out.")
        bands = int(np.clip(len(scores) // BAND_ROWS, 1, BANDS))
        edges = np.quantile(self.predicted, np.arange(1, bands) / bands)
        own_band = edges.searchsorted(self.predicted)
        by_band = [_conformal(scores[own_band == band], weight[own_band == band], coverage) for band in range(bands)]
        return edges, np.maximum(by_band, _conformal(scores, weight, coverage))  # A band's own may be small by chance.


def _conformal(scores: Vector, weight: Vector, coverage: float) -> float:
    """The score that a new row stays under with this probability."""
    if not len(scores):
        return 0.0
    order = scores.argsort()
    reached = weight[order].cumsum().searchsorted(coverage * (weight.sum() + weight.mean()))
    return float(scores[order[min(reached, len(scores) - 1)]])
