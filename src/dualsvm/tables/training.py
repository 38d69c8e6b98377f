"""One run: read, split, clean, fit, evaluate."""

import time
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dualsvm.rows import Index, Matrix, Rows
from dualsvm.tables.cleaning import fit_cleaning
from dualsvm.tables.columns import Values
from dualsvm.tables.dataset import Dataset, Target, read_dataset
from dualsvm.tables.evaluation import Evaluation
from dualsvm.tables.messages import Note, count, listing, quote, recorded
from dualsvm.tables.model import TableModel
from dualsvm.tables.new_rows import read_rows
from dualsvm.tables.options import NUMBERS, Options, Spelling, Task
from dualsvm.tables.read import Data, name_of
from dualsvm.tables.split import Holdout, bands, copies, giveaways


@dataclass(frozen=True, eq=False)
class Part:
    """The training rows or the test rows of a run.

    >>> from dualsvm.tables import example
    >>> train(*example("iris")).test.X.shape
    (30, 4)
    """

    rows: Index  # Each row's number in its file, as a spreadsheet shows it; its position, in a data frame.
    values: Any  # Before cleaning. For a fold: `fit_cleaning(values[fold]).transform(values[rest])`.
    X: Rows  # After cleaning.
    y: Matrix | None  # As the estimator has it: positions among the labels, or z-scores. None for outliers.


@dataclass(frozen=True, eq=False)
class Run:
    """All that a call of `train` knows. The summary, the JSON and the report are drawn from it.

    >>> from dualsvm.tables import example
    >>> train(*example("iris")).to_json()["rows"]
    {'train': 120, 'test': 30}
    """

    source: str
    options: Options
    model: TableModel
    train: Part
    test: Part
    evaluation: Evaluation
    notes: list[Note]
    warnings: list[str]
    seconds: float  # For the fit alone, with the search if there is one.

    @property
    def features(self) -> list[str]:
        """The name of each column of `train.X`."""
        return self.model.cleaning.features

    @property
    def sources(self) -> list[str]:
        """The user's column that each feature came from."""
        return self.model.cleaning.sources

    def to_json(self) -> dict[str, Any]:
        """What `dualsvm train --json` prints."""
        model, estimator = self.model, self.model.final_estimator
        shown = ("kernel", *NUMBERS, "class_weight", "probability")
        optimality = {name: np.asarray(x).item() for name, x in estimator.optimality_._asdict().items()}
        return self.evaluation.to_json() | {
            "target": model.target and model.target.column.name,
            "rows": {"train": len(self.train.rows), "test": len(self.test.rows)},
            "columns": {column.name: column.kind for column in model.columns or ()},
            "features": model.cleaning.width,
            "parameters": {name: x for name, x in estimator.get_params().items() if name in shown},
            "tuning": describe(model.estimator),
            "seed": self.options.seed,
            "support_vectors": len(estimator.support_),
            "optimality": optimality,
            "seconds": self.seconds,
            "notes": [note._asdict() for note in self.notes],
            "warnings": self.warnings,
        }


def train(data: Data, target: str | None = None, *, test: Data = None, **options: Any) -> Run:
    """Train on a file or a pandas or Polars frame, and evaluate on `test` or on rows that are held out.

    `options` are the fields of `Options`. A LIBSVM file, and `task="outliers"`, need no `target`.

    >>> from dualsvm.tables import example
    >>> run = train(*example("wine"), C=2.0)
    >>> run.evaluation.beats_baseline, run.train.X.shape
    (True, (142, 13))
    """
    chosen = Options(**options)
    with recorded() as cautions:
        dataset = read_dataset(data, None if target is None else str(target), chosen)
        holdout = Holdout(float(chosen.test_size), int(chosen.seed)) if test is None else None
        cleaning, found, training, testing, unseen = _prepare(dataset, holdout, test, chosen.spelling)
        estimator = make_estimator(dataset.task, chosen)
        started = time.perf_counter()
        if chosen.tune:
            estimator = tune(estimator, training.values, training.X, training.y, chosen)
        else:
            estimator.fit(training.X, training.y)
        seconds = time.perf_counter() - started
        model = TableModel(dataset.task, cleaning, found, estimator, holdout)
        y = testing.y
        if found is not None and y is not None and dataset.task == "regression":
            y = y * found.scale + found.mean
        evaluation = model.score([(testing.X, y)], unseen)
    if isinstance(training.values, Values) and training.y is not None:
        cautions += giveaways(training.values, training.y, dataset.task == "classification")
    cautions += copies(training.X, testing.X)
    notes = [*dataset.notes, *cleaning.describe(dataset.values)]
    return Run(name_of(data), chosen, model, training, testing, evaluation, notes, cautions, seconds)


def _prepare(
    dataset: Dataset, holdout: Holdout | None, test: Data, spelling: Spelling
) -> tuple[Any, Target | None, Part, Part, list[str]]:
    """Split the rows and clean them. Also return the labels that only the test rows have."""
    values, y, rows, unseen = dataset.values, dataset.y, dataset.rows, list[str]()
    if holdout:
        kept, held = holdout.split(dataset.task, y, len(rows))
        test_rows, test_values, test_y = rows[held], values[held], None if y is None else y[held]
        rows, values, y = rows[kept], values[kept], None if y is None else y[kept]
    target = None if dataset.target is None or y is None else _fit_target(dataset.target, y)
    cleaning = fit_cleaning(values)
    if not holdout:
        notes = list[Note]()
        (batch,) = read_rows(test, cleaning, target, spelling, notes, whole=True)
        test_rows, test_values = batch.rows, batch.values
        test_y = target.values(batch.target, unseen) if target and batch.target else None
        dataset.notes.extend(note._replace(reason=f"{note.reason}, in the test file") for note in notes)

    def part(rows: Index, values: Any, y: Matrix | None) -> Part:
        return Part(rows, values, cleaning.transform(values), None if target is None or y is None else target.scaled(y))

    return cleaning, target, part(rows, values, y), part(test_rows, test_values, test_y), unseen


def make_estimator(task: Task, options: Options) -> Any:
    """The unfitted estimator that the options describe."""
    import dualsvm

    if task != "classification" and (options.balanced or options.probability):
        raise ValueError(f"Class balance and probabilities are for classification, but the task is {task}.")
    used = options.in_effect(task)
    for name in NUMBERS:
        if name not in used and getattr(options, name) != getattr(Options, name):
            warnings.warn(f"--{name} has no effect on {task} with the {options.kernel} kernel.", stacklevel=2)
    names = [*used, "kernel", "n_jobs", "max_time", "backend", "verbose"]
    shared = {name: x for name in names if (x := getattr(options, name)) is not None}
    if task == "outliers":
        return dualsvm.OneClassSVM(**shared)
    if task == "regression":
        return dualsvm.SVR(**shared)
    weights = "balanced" if options.balanced else None
    return dualsvm.SVC(class_weight=weights, probability=options.probability, random_state=options.seed, **shared)


def _fit_target(target: Target, y: Matrix) -> Target:
    name = quote(target.column.name)
    if y.min() == y.max():
        only = quote(target.labels[y[0]]) if target.labels else f"{y[0]:g}"
        raise ValueError(f"The target {name} is {only} in every training row. It needs two different values at least.")
    if not target.labels:
        return replace(target, mean=float(y.mean()), scale=float(y.std()))
    sizes = np.bincount(y)
    if len(rare := np.flatnonzero(sizes < min(3, sizes.max() / 5))):
        labels = f"{count(len(rare), 'label')} of {name}: {listing(target.labels[i] for i in rare)}"
        warnings.warn(f"There are too few training rows to learn {labels}. Check the spelling.", stacklevel=2)
    return replace(target, majority=int(sizes.argmax()))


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
