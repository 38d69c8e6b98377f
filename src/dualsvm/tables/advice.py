"""The estimators' warnings, for someone whose table was scaled for them and who gives options, not parameters."""

import re

# A pattern in an estimator's warning, and what takes its place.
_REWORDED = {
    r"the features are not scaled, or one class": "or one class",
    r"class_weight='balanced'": "--balanced",
    r"the target is not scaled, so .*": "C or gamma is too small, or epsilon too large.",
    r"scale them, or lower gamma": "lower it, or give --tune",
    r"max_time=": "--max-time ",
    r" Fit again with warm_start=True to go on\.": "",
    r"; cv_results_\S+ shows where": "",
    r"(?<= folds): \d+ has \d+[^.]*": "",  # The estimator knows the labels only by their positions.
}


def reworded(warning: str) -> str:
    """A warning with only the advice that applies to a table.

    >>> reworded("The search stopped at max_time=5, with 3 points scored.")
    'The search stopped at --max-time 5, with 3 points scored.'
    """
    for pattern, replacement in _REWORDED.items():
        warning = re.sub(pattern, replacement, warning)
    return warning
