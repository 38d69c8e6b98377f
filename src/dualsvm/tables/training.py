"""One run: read, split, fit and evaluate, and then fit on all the rows."""

import contextlib
import copy
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

import dualsvm
from dualsvm.rows import Index, Matrix, Rows
from dualsvm.tables.cleaning import NothingToLearn, fit_cleaning
from dualsvm.tables.columns import Values, sample
from dualsvm.tables.dataset import Dataset, Target, read_dataset
from dualsvm.tables.dependence import find_dependence
from dualsvm.tables.dependence.copies import Sketch
from dualsvm.tables.dependence.groups import Dependence
from dualsvm.tables.dependence.subjects import without_subject
from dualsvm.tables.evaluation import Evaluation, HeldOut
from dualsvm.tables.evidence import target_leaks
from dualsvm.tables.messages import Note, count, listing, quote, recorded
from dualsvm.tables.model import TableModel, mask_of
from dualsvm.tables.new_rows import read_rows
from dualsvm.tables.options import NUMBERS, Options, Task
from dualsvm.tables.read import Data, name_of
from dualsvm.tables.split import Split, make_split, search_folds

TUNED_EFFORT = 4  # How much harder `tune` makes the automatic search.
EXACT_ROWS = 100_000  # An exact fit of more may take minutes, so the automatic model
DEFAULT_LIMIT = 1000  # holds at most this many support vectors.
SHUFFLED_ROWS = 300  # Enough to rank the columns.
LINEAR_ROWS = 100_000  # More rows hardly improve the linear model that the automatic one is compared with.


@dataclass(frozen=True, eq=False)
class Part:
    """Some rows of a run.

    >>> from dualsvm.tables import example
    >>> train(*example("iris"), C=1.0).test.X.shape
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
    >>> run = train(*example("iris"), C=1.0)
    >>> run.to_json()["rows"], len(run.held_out.rows), len(run.fitted.rows)
    ({'train': 120, 'test': 30}, 150, 150)
    """

    source: str
    options: Options
    model: TableModel
    split: Split
    held_out: HeldOut  # The answers that `evaluation` scores.
    evaluation: Evaluation
    linear: Evaluation | None  # That of a linear model on the same split, beside an automatic one.
    notes: list[Note]
    warnings: list[str]
    seconds: float  # For the model's fits alone, with their searches.
    _dataset: Dataset
    _test_file: Dataset | None

    @cached_property
    def fitted(self) -> Part:
        """The rows that `model` was fitted on."""
        return _part(self.model, self._dataset) if self.options.refit else self.train

    @cached_property
    def train(self) -> Part:
        """The training rows of the split, or of its first fold, as `model` cleans them."""
        return _part(self.model, self._dataset[self.split.folds[0][0]] if self.split.folds else self._dataset)

    @cached_property
    def test(self) -> Part:
        """The other rows of that split, or those of the test file."""
        return _part(self.model, self._test_file or self._dataset[self.split.folds[0][1]])

    @property
    def features(self) -> list[str]:
        """The name of each column of `train.X`."""
        return self.model.cleaning.features

    @property
    def sources(self) -> list[str]:
        """The user's column that each feature came from."""
        return self.model.cleaning.sources

    @cached_property
    def importances(self) -> dict[str, float]:
        """Each column's share of how far the answers move when its values are shuffled, the largest first."""
        rows = sample(len(self._dataset.rows), SHUFFLED_ROWS)
        return self.model.importances(self.model.cleaning.transform(self._dataset.values[rows]))

    def to_json(self) -> dict[str, Any]:
        """What `dualsvm train --json` prints."""
        model = self.model
        estimator = self.model.final_estimator
        is_automatic = self.options.is_automatic(model.task)
        shown = ("kernel", *NUMBERS, "class_weight", "probability", "max_support_vectors")
        parameters = {"kernel": "linear"} | {name: x for name, x in estimator.get_params().items() if name in shown}
        sides = self.split.folds[0] if self.split.folds else (self._dataset.rows, self.held_out.rows)
        return self.evaluation.to_json() | {
            "target": model.target and model.target.column.name,
            "rows": {"train": len(sides[0]), "test": len(sides[1])},
            "split": self.split.to_json(),
            "evaluated_rows": self.evaluation.rows,
            "fitted_rows": model.fitted_rows,
            "linear": self.linear and self.linear.metrics,
            "columns": {column.name: column.kind for column in model.columns or ()},
            "features": model.cleaning.width,
            "importances": self.importances if is_automatic else None,
            "automatic": is_automatic,
            "parameters": parameters,
            "tuning": _search_as_json(model),
            "seed": self.options.seed,
            "support_vectors": len(estimator.support_) if hasattr(estimator, "support_") else None,
            "restricted": hasattr(estimator, "model_") and estimator.model_.restricted,
            "optimality": {name: np.asarray(x).item() for name, x in estimator.optimality_._asdict().items()},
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
        _check_options(dataset.task, chosen)
        if chosen.is_automatic(dataset.task) and chosen.max_support_vectors is None and len(dataset.rows) > EXACT_ROWS:
            chosen = replace(chosen, max_support_vectors=DEFAULT_LIMIT)
            why = f"as the table has more than {EXACT_ROWS:,} rows (--max-support-vectors sets another limit)"
            dataset.notes.append(Note("limited", None, f"the model to {DEFAULT_LIMIT:,} support vectors, {why}"))
        dependence = find_dependence(dataset, chosen, is_tested_apart=test is not None)
        dataset = without_subject(dataset, dependence.subject)
        trainer = _Trainer(dataset, dependence, chosen)
        if test is None:
            split = make_split(dataset, dependence, chosen)
            test_file = None
            model, held, evaluation, linear = trainer.with_split(split)
        else:
            split = Split(dependence, [])
            test_file = trainer.read_test_file(test)
            model, held, evaluation, linear = trainer.with_test_file(test_file)
    if isinstance(dataset.values, Values) and dataset.y is not None:
        # The time of a series always seems to give the target away, and the split has dealt with that.
        suspects = [cells for name, cells in dataset.values.columns.items() if name != dependence.column]
        cautions += target_leaks(suspects, dataset.y, dataset.task == "classification")
    if test is None and dependence.doubt:
        dataset.notes.append(Note("read", None, f"the rows as independent, though {dependence.doubt}"))
    notes = [*dataset.notes, *model.cleaning.describe(dataset.values)]
    found = split, held, evaluation, linear, notes, cautions, trainer.seconds
    return Run(name_of(data), chosen, model, *found, dataset, test_file)


Result = tuple[TableModel, HeldOut, Evaluation, Evaluation | None]  # The last is a linear model's.


class _Trainer:
    """Fits the models of one run, each with its own cleaning, and counts the seconds."""

    def __init__(self, dataset: Dataset, dependence: Dependence, options: Options) -> None:
        self.dataset = dataset
        self.dependence = dependence
        self.options = options
        self.is_automatic = options.is_automatic(dataset.task)
        self.seconds = 0.0
        self.whole = self._unfitted(dataset)  # First, so that a table with nothing to learn is refused at once.
        _warn_of_rare_labels(dataset)

    def read_test_file(self, test: Data) -> Dataset:
        """The rows of the test file. Its target has the labels of training first, and then any others."""
        target = self.whole.target
        notes = list[Note]()
        unseen = list[str]()
        (batch,) = read_rows(test, self.whole.cleaning, target, self.options.spelling, notes, whole=True)
        self.dataset.notes.extend(note._replace(reason=f"{note.reason}, in the test file") for note in notes)
        y = target.values(batch.target, unseen) if target and batch.target else None
        target = target and replace(target, labels=(*target.labels, *unseen))
        return Dataset(self.dataset.task, batch.values, target, y, batch.rows, [])

    def with_test_file(self, tested: Dataset) -> Result:
        """Fit on all the rows, and judge on those of a file."""
        model = self._fit(self.whole, self.dataset, self.dependence, self.options.max_time)
        held = _answers(model, tested)
        labels = tested.target.labels if tested.target else ()
        model.check_test_rows(held, labels, model.fingerprints(tested.values, tested.target_cells))
        linear = self.is_automatic and model.judge(_answers(self._linear(model, self.dataset), tested), labels)
        return model, held, model.judge(held, labels), linear or None

    def with_split(self, split: Split) -> Result:
        """Fit and answer each fold, and then fit on all the rows."""
        dataset = self.dataset
        options = self.options
        limit = options.max_time and options.max_time / (2 if options.refit else 1)  # Half is for the last fit.
        models: list[TableModel] = []
        tested = []
        answers = []
        linear = []
        for training, held in split.folds:
            part = dataset[training]
            rest = dataset[held]
            try:
                unfitted = self._unfitted(part)
            except NothingToLearn:  # All that varies may be in this fold's test rows.
                if not models:
                    raise
                continue
            with warnings.catch_warnings(action="ignore") if options.refit else contextlib.nullcontext():
                model = self._fit(unfitted, part, self.dependence[training], limit and limit / len(split.folds))
            models.append(model)
            tested.append(held)
            answers.append(_answers(model, rest))
            if self.is_automatic:
                linear.append(_answers(self._linear(model, part), rest))
        final = judge = models[0]
        if options.refit:
            # The latest rows, or a fifth of a small table, may change what is best. A fifth of a large one will not.
            is_settled = len(split.folds) == 1 and self.dependence.time is None
            final = self._fit(self.whole, dataset, self.dependence, limit, models[0].estimator if is_settled else None)
            judge = final if len(split.folds) > 1 else judge
        groups = self.dependence[np.concatenate(tested)].groups
        labels = dataset.target.labels if dataset.target else ()
        folds = np.arange(len(tested)).repeat(list(map(len, tested)))
        rival = judge.judge(HeldOut.joined(linear), labels, groups, folds) if linear else None
        held_out = HeldOut.joined(answers)
        return final, held_out, judge.judge(held_out, labels, groups, folds), rival

    def _unfitted(self, part: Dataset) -> TableModel:
        """A model with the cleaning and the target of some rows, and no estimator yet."""
        target = None if part.target is None or part.y is None else _fit_target(part.target, part.y)
        return TableModel(part.task, fit_cleaning(part.values, self.is_automatic), target, None)

    def _fit(
        self, model: TableModel, part: Dataset, dependence: Dependence, max_time: float | None, search: Any = None
    ) -> TableModel:
        """Give `model` its estimator. The choices of an earlier `search`, if there is one, are not made again."""
        rows = _part(model, part)
        options = self.options
        estimator = make_estimator(part.task, replace(options, max_time=max_time))
        with self._timed():
            if self.is_automatic and search is not None:
                estimator = search.refit(rows.X, rows.y, groups=dependence.groups)
            elif self.is_automatic:
                cv = None if dependence.time is None else search_folds(part, dependence, options.seed)
                estimator.set_params(cv=cv).fit(rows.X, rows.y, groups=None if cv else dependence.groups)
                estimator.set_params(cv=None)  # A saved model need not list the rows.
            elif options.tune:
                # A search has fitted its best on these rows only if it is new, and then with no limit.
                is_fitted = search is None and options.max_support_vectors is None
                search = search or _tuned(estimator, rows, search_folds(part, dependence, options.seed), options)
                plain = estimator
                estimator = copy.copy(search)
                if not is_fitted:
                    estimator.best_estimator_ = plain.set_params(**search.best_params_).fit(rows.X, rows.y)
            else:
                estimator.fit(rows.X, rows.y)
        sketch = Sketch.of(model.fingerprints(part.values, part.target_cells), dependence.has_copies)
        return replace(model, estimator=estimator, sketch=sketch, row_mask=mask_of(part.rows))

    def _linear(self, model: TableModel, part: Dataset) -> TableModel:
        """A linear model on the same features."""
        estimator: Any = dualsvm.LinearSVR(loss="squared_epsilon_insensitive")
        rows = sample(len(part.rows), LINEAR_ROWS)
        if part.task == "classification":
            estimator = dualsvm.LinearSVC(class_weight="balanced" if self.options.balanced else None)
            rows = np.union1d(rows, np.unique(np.asarray(part.y), return_index=True)[1])  # Each class is among them.
        some = _part(model, part[rows])
        with warnings.catch_warnings(action="ignore"):  # Its faults are what its score is there to show.
            estimator.set_params(random_state=0, n_jobs=self.options.n_jobs).fit(some.X, some.y)
        return replace(model, estimator=estimator)

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started


def make_estimator(task: Task, options: Options) -> Any:
    """The unfitted estimator that the options describe."""
    names = ["n_jobs", "max_time", "backend", "verbose", "max_support_vectors"]
    is_automatic = options.is_automatic(task)
    names += [] if is_automatic else ["kernel", *options.in_effect(task)]
    given = {name: x for name in names if (x := getattr(options, name)) is not None}
    if is_automatic and options.tune:
        given["effort"] = TUNED_EFFORT
    if task == "outliers":
        return dualsvm.OneClassSVM(**given)
    if task == "regression":
        return (dualsvm.AutoSVR if is_automatic else dualsvm.SVR)(**given)
    given |= {"class_weight": "balanced" if options.balanced else None, "probability": options.probability}
    return (dualsvm.AutoSVC if is_automatic else dualsvm.SVC)(random_state=options.seed, **given)


def _check_options(task: Task, options: Options) -> None:
    if task != "classification" and (options.balanced or options.probability):
        raise ValueError(f"Class balance and probabilities are for classification, but the task is {task}.")
    if task == "outliers" and options.tune:
        raise ValueError("Tuning needs a target to score against, and outlier detection has none.")
    if task == "outliers" and options.max_support_vectors is not None:
        raise ValueError("--max-support-vectors is for classification and regression.")
    for name in NUMBERS:
        if name not in options.in_effect(task) and getattr(options, name) != getattr(Options, name):
            warnings.warn(f"--{name} has no effect on {task} with the {options.kernel or 'rbf'} kernel.", stacklevel=2)


def _tuned(plain: Any, rows: Part, folds: list[Any], options: Options) -> Any:
    """A fitted `SVCCV` or `SVRCV` like the unfitted `plain`. A parameter that the options give is not searched."""
    search: Any = dualsvm.SVRCV()
    if isinstance(plain, dualsvm.SVC):
        search = dualsvm.SVCCV(scoring="balanced_accuracy" if options.balanced else None)
    given = plain.get_params() | {"cv": folds}
    given |= {f"{name}s": [x] for name in ("C", "gamma", "epsilon") if (x := getattr(options, name)) is not None}
    search.set_params(**{name: given[name] for name in search.get_params() if name in given})
    search.set_params(preprocessor=_Cleaner()).fit(rows.values, rows.y)
    search.best_estimator_ = search.best_estimator_[-1]  # The table's model has the same cleaning.
    return search.set_params(preprocessor=None, cv=max(2, len(folds)))  # A saved model need not list the rows.


class _Cleaner:
    """The cleaning as a transformer, so that a search fits it inside each fold."""

    def __sklearn_clone__(self) -> "_Cleaner":
        return _Cleaner()

    def fit_transform(self, values: Any, y: Any) -> Rows:
        self.transform = fit_cleaning(values).transform
        return self.transform(values)


def _part(model: TableModel, rows: Dataset) -> Part:
    """Rows as a model's estimator takes them."""
    y = rows.y
    target = model.target
    if target and rows.target and y is not None:
        is_alike = target.labels == rows.target.labels[: len(target.labels)]
        y = target.scaled(y if is_alike else target.values(rows.target.cells(y), []))
    return Part(rows.rows, rows.values, model.cleaning.transform(rows.values), y)


def _answers(model: TableModel, rows: Dataset) -> HeldOut:
    """A model's answers, among the labels of `rows`. The rows that it was fitted on may have lacked some."""
    answers, scores = model.answer(rows.values)
    if model.target and rows.target and scores is not None and model.target.labels != rows.target.labels:
        own = np.array([rows.target.labels.index(label) for label in model.target.labels])
        known = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
        answers = own[answers]
        scores = np.full((len(known), len(rows.target.labels)), known.min() - 1)
        scores[:, own] = known
    return HeldOut(rows.rows, rows.y, answers, scores)


def _fit_target(target: Target, y: Matrix) -> Target:
    """The mean and the scale of some rows' numbers, or the labels that they have."""
    if y.min() == y.max():
        only = quote(target.labels[y[0]]) if target.labels else f"{y[0]:g}"
        fault = f"The target {quote(target.column.name)} is {only} in every training row."
        raise NothingToLearn(f"{fault} It needs two different values at least.")
    if not target.labels:
        return replace(target, mean=float(y.mean()), scale=float(y.std()))
    sizes = np.bincount(y)
    labels = tuple(label for label, size in zip(target.labels, sizes) if size)
    return replace(target, labels=labels, majority=int(sizes[sizes > 0].argmax()))


def _warn_of_rare_labels(dataset: Dataset) -> None:
    if dataset.target is None or dataset.y is None or not dataset.target.labels:
        return
    sizes = np.bincount(dataset.y)
    target = dataset.target
    if len(rare := np.flatnonzero(sizes < min(4, sizes.max() / 5))):
        names = listing(target.labels[i] for i in rare)
        labels = f"{count(len(rare), 'label')} of {quote(target.column.name)}: {names}"
        warnings.warn(f"There are too few training rows to learn {labels}. Check the spelling.", stacklevel=2)


def _search_as_json(model: TableModel) -> dict[str, Any] | None:
    """The search that chose the model, or None if there was none."""
    search = model.estimator
    if (results := getattr(search, "cv_results_", None)) is None:
        return None
    scores = [score if np.isfinite(score) else None for score in results["mean_test_score"].tolist()]
    return {
        "scoring": search.scoring or ("r2" if model.task == "regression" else "accuracy"),
        "folds": search.n_splits_,
        "best_parameters": search.best_params_,
        "best_score": scores[search.best_index_],
        "points": [point | {"score": score} for point, score in zip(results["params"], scores)],
    }
