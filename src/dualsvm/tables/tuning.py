"""`--tune`: choose the parameters by cross-validation on the training rows, with the cleaning fitted in each fold."""

from typing import Any

import numpy as np

from dualsvm.rows import Index, Matrix, Rows
from dualsvm.tables.cleaning import fit_cleaning
from dualsvm.tables.options import Options
from dualsvm.tables.split import bands

FOLDS = 5


def tune(plain: Any, values: Any, X: Rows, y: Matrix | None, options: Options) -> Any:
    """A fitted `SVCCV` or `SVRCV` like the unfitted `plain`. A parameter that the options give is not searched."""
    from dualsvm.estimators.search import SVCCV, SVRCV

    if y is None:
        raise ValueError("Tuning needs a target to score against, and outlier detection has none.")
    given = plain.get_params()
    search = SVRCV() if "epsilon" in given else SVCCV(scoring="balanced_accuracy" if options.balanced else None)
    given |= {f"{name}s": [x] for name in ("C", "gamma", "epsilon") if (x := getattr(options, name)) is not None}
    search.set_params(**{name: given[name] for name in search.get_params() if name in given})
    folds = deal(bands(y) if "epsilon" in given else y, options.seed)
    search.cv = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in np.unique(folds)]
    search._fit(X, y, None, None, lambda train: fit_cleaning(values[train]).transform(values))
    return search.set_params(cv=len(search.cv))  # A saved model need not list the rows.


def deal(strata: Matrix, seed: int) -> Index:
    """Each row's fold. The rows are shuffled, and each stratum is dealt out evenly.

    >>> np.bincount(deal(np.array([0] * 10 + [1] * 5), seed=0)[10:]).tolist()
    [1, 1, 1, 1, 1]
    """
    order = np.lexsort((np.random.default_rng(seed).random(len(strata)), strata))
    return order.argsort() % FOLDS


def describe(estimator: Any) -> dict[str, Any] | None:
    """The search as JSON values, or None if there was none."""
    if (results := getattr(estimator, "cv_results_", None)) is None:
        return None
    scores = [score if np.isfinite(score) else None for score in results["mean_test_score"].tolist()]
    return {
        "scoring": estimator.scoring or ("r2" if "epsilon" in estimator.best_params_ else "accuracy"),
        "folds": estimator.n_splits_,
        "best_parameters": estimator.best_params_,
        "best_score": scores[estimator.best_index_],
        "points": [point | {"score": score} for point, score in zip(results["params"], scores)],
    }
