"""A fitted estimator together with all that it takes to answer for the rows of a raw table."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp

from dualsvm.rows import Index, Matrix, Rows, spans
from dualsvm.tables import state
from dualsvm.tables.cleaning import Cleaning, Scaled, Scaling
from dualsvm.tables.columns import Cells, Column, Values, sample
from dualsvm.tables.dataset import Target
from dualsvm.tables.dependence.copies import Sketch, fingerprints
from dualsvm.tables.evaluation import Evaluation, HeldOut, evaluate_classes, evaluate_numbers, evaluate_outliers
from dualsvm.tables.messages import Note, count, listing
from dualsvm.tables.new_rows import read_rows
from dualsvm.tables.options import ReadOptions, Task
from dualsvm.tables.read import Data
from dualsvm.tables.spellings import vector_of
from dualsvm.tables.split import Holdout

ENTRIES = 1 << 21  # Features or scores held at a time.
MOST_SHUFFLED = 200  # Columns whose importance is measured,
WORK = 5e9  # and the multiply-adds that this may take.


@dataclass(frozen=True, eq=False)
class TableModel:
    """What `train` builds, and what `dualsvm.save` keeps.

    The estimator sees `cleaning.transform(values)`. Its classes are positions in `target.labels`, and its numbers
    are `(y - target.mean) / target.scale`.

    >>> from dualsvm.tables import example, train
    >>> flowers, target = example("iris")
    >>> model = train(flowers, target, C=1.0).model
    >>> model.predict(flowers.head(2)).tolist()
    ['setosa', 'setosa']
    """

    task: Task
    cleaning: Cleaning | Scaling
    target: Target | None
    estimator: Any
    holdout: Holdout | None = None  # The split that a model of the first release was fitted on one side of.
    row_mask: Matrix | None = None  # A bit for each row of the training file: whether the model was fitted on it.
    sketch: Sketch | None = None  # To know those rows in another file.

    @property
    def columns(self) -> list[Column] | None:
        """The columns that new rows must have. None for a model of LIBSVM files."""
        return self.cleaning.columns if isinstance(self.cleaning, Cleaning) else None

    @property
    def final_estimator(self) -> Any:
        """The estimator that answers: after a search, its best."""
        return getattr(self.estimator, "best_estimator_", self.estimator)

    @property
    def fitted_rows(self) -> int:
        """The number of rows that the model was fitted on."""
        if self.row_mask is None:
            return self.final_estimator.shape_fit_[0]
        return int(np.bitwise_count(self.row_mask).sum())

    def predict(self, data: Data, spelling: ReadOptions | None = None, **options: Any) -> Matrix:
        """The answer for each row of a file or a data frame: a label, a number, or "normal" or "outlier".

        `options` are those of `predictions`.
        """
        batches = self.predictions(data, spelling, **options)
        return np.concatenate([batch["prediction"].to_numpy() for batch in batches])

    def predictions(
        self,
        data: Data,
        spelling: ReadOptions | None = None,
        keep: Sequence[str] = (),
        notes: list[Note] | None = None,
        *,
        threshold: float | None = None,
        interval: float | None = None,
        flag: bool = False,
        force: bool = False,
    ) -> Iterator[pl.DataFrame]:
        """The answers in batches, so that a file of any length fits in memory.

        The columns are "row", those named in `keep`, "prediction", and then "probability LABEL" for each label if
        the model has probabilities, or "score" for outliers. `notes` receives what was skipped.

        Of two classes, the second is answered from a `threshold` on its probability, or else on the decision value.
        An `interval` such as 0.9 adds "low" and "high", which hold the truth that often. `flag` adds "outside", which
        names a row's columns that are outside the training range. `force` accepts short rows and useless columns.
        """
        self._check_request(threshold, interval)
        notes = [] if notes is None else notes
        for batch in read_rows(data, self.cleaning, None, spelling, notes, keep, strict=not force):
            answers = pl.concat(self._frame(X, threshold, interval) for X in self._blocks(batch.values))
            if flag:
                answers = answers.with_columns(outside=self._outside(batch.values))
            taken = {"row", *answers.columns}
            kept = {f"{c.name} (input)" if c.name in taken else c.name: c for c in batch.kept}
            yield pl.DataFrame({"row": batch.rows, **kept}).hstack(answers)

    def evaluate(self, data: Data, spelling: ReadOptions | None = None, notes: list[Note] | None = None) -> Evaluation:
        """Score the model on a file or a data frame that has the target too. Warn if it was trained on those rows."""
        unseen = list[str]()
        parts = []
        prints = []
        for batch in read_rows(data, self.cleaning, self.target, spelling, [] if notes is None else notes):
            y = self.target.values(batch.target, unseen) if self.target and batch.target else None
            parts.append(HeldOut(batch.rows, y, *self.answer(batch.values)))
            prints.append(self.fingerprints(batch.values, batch.target))
        held = HeldOut.joined(parts)
        labels = (*self.target.labels, *unseen) if self.target else ()
        self.check_test_rows(held, labels, np.concatenate(prints))
        return self.judge(held, labels)

    def features(self, data: Data, spelling: ReadOptions | None = None) -> Rows:
        """The rows of a file or a data frame as `estimator` takes them, and as an exported model does."""
        (batch,) = read_rows(data, self.cleaning, None, spelling, [], whole=True, strict=True)
        return self.cleaning.transform(batch.values)

    def answer(self, values: Any) -> tuple[Matrix, Matrix | None]:
        """The `answers` and the `scores` of a `HeldOut`."""
        parts = [(self._answers(X), self._scores(X)) for X in self._blocks(values)]
        answers, scores = zip(*parts)
        return np.concatenate(answers), None if scores[0] is None else np.concatenate(scores)

    def judge(
        self, held: HeldOut, labels: Sequence[Any], groups: Index | None = None, folds: Index | None = None
    ) -> Evaluation:
        """Score answers, whose classes are positions among `labels`, against this model's baseline."""
        if self.target is None:
            return evaluate_outliers(held.answers, self.estimator.nu, groups)
        if self.task == "regression":
            return evaluate_numbers(held.truth, held.answers, self.target.mean, groups)
        majority = labels.index(self.target.labels[self.target.majority])
        balanced = self.estimator.class_weight == "balanced"
        return evaluate_classes(held.truth, held.answers, held.scores, labels, majority, groups, folds, balanced)

    def check_test_rows(self, held: HeldOut, labels: Sequence[Any], prints: Matrix) -> None:
        """Warn of labels that the model never saw, and of rows that it did."""
        if self.sketch and (share := self.sketch.share_seen(prints)):
            which = "These are rows" if share > 0.99 else f"About {share:.0%} of the test rows are rows"
            warnings.warn(
                f"{which} that the model was trained on, so the scores are too good for new rows.", stacklevel=3
            )
        if self.target and (unseen := labels[len(own := self.target.labels) :]):
            if (new := int(np.sum(held.truth >= len(own)))) == len(held.truth):
                raise ValueError(
                    f"The model's labels are {listing(own)}, but the test rows have only {listing(unseen)}."
                )
            warnings.warn(
                f"The model never saw the label of {count(new, 'test row')}: {listing(unseen)}.", stacklevel=3
            )

    def importances(self, X: Rows) -> dict[str, float]:
        """Each column's share of how far the answers for `X` move when the rows swap its values, the largest first.

        Of very many columns, only the likeliest are tried.
        """
        names, column = np.unique([vector_of(source) for source in self.cleaning.sources], return_inverse=True)
        vectors = getattr(self.final_estimator, "support_vectors_", X[:1])
        cost = (vectors.size + 40 * vectors.shape[0]) * min(len(names), MOST_SHUFFLED) + 1  # Of a row.
        X = X[sample(X.shape[0], max(20, int(WORK / cost)))]
        donors = X[np.random.default_rng(0).permutation(X.shape[0])]
        before = self._outcomes(X)
        promise = getattr(self.estimator, "feature_importances_", None)
        if promise is None:
            promise = np.abs(X.T @ (before - before.mean(axis=0))).sum(axis=1)
        tried = np.argsort(-np.bincount(column, promise), kind="stable")[:MOST_SHUFFLED]
        moves = np.array([np.abs(self._outcomes(swapped(X, donors, column == j)) - before).mean() for j in tried])
        shares = (moves / (moves.sum() or 1)).tolist()
        return {str(names[tried[at]]): shares[at] for at in np.argsort(-moves, kind="stable")}

    def fingerprints(self, values: Any, target: Cells | None) -> Matrix:
        """Those of some rows, in the columns that the model reads."""
        if self.columns is not None:
            values = Values({column.name: values.columns[column.name] for column in self.columns})
        return fingerprints(values, target)

    def training_rows(self, numbers: Index, y: Matrix | None) -> Index:
        """Given the row `numbers` and the target of the training file, the positions of the rows that were fitted."""
        if len(numbers) > self.fitted_rows and self.holdout:
            return self.holdout.split(self.task, y, len(numbers))[0]
        if len(numbers) > self.fitted_rows and self.row_mask is not None:
            return np.flatnonzero(np.isin(numbers, np.flatnonzero(np.unpackbits(self.row_mask))))
        return np.arange(len(numbers))

    def to_state(self) -> dict[str, Any]:
        """The model as JSON values, arrays and one estimator."""
        return state.pack(self)

    @classmethod
    def from_state(cls, saved: Any) -> "TableModel":
        """The model that `to_state` described. Raise ValueError if `saved` is inconsistent."""
        return cls(**state.unpack(saved))

    def _check_request(self, threshold: float | None, interval: float | None) -> None:
        if threshold is not None:
            if self.target is None or len(self.target.labels) != 2:
                raise ValueError("A threshold is for a model of two classes.")
            if hasattr(self.estimator, "predict_proba") and not 0 <= threshold <= 1:
                raise ValueError(f"This model's threshold is a probability, from 0 to 1; got {threshold:g}.")
            if np.isnan(threshold):
                raise ValueError("The threshold is not a number.")
        if interval is not None:
            if not hasattr(self.estimator, "predict_interval"):
                raise ValueError("Intervals need a regression that was trained with no kernel or parameter given.")
            if not 0 < interval < 1:
                raise ValueError(f"The interval is a share of the rows, such as 0.9; got {interval:g}.")

    def _blocks(self, values: Any) -> Iterator[Rows]:
        """The features of some rows, a few megabytes at a time."""
        dense = self.cleaning.dense_width if isinstance(self.cleaning, Cleaning) else 1
        size = max(256, ENTRIES // max(1, dense, len(self.target.labels) if self.target else 1))
        return (self.cleaning.transform(values[rows]) for rows in spans(values.shape[0], size))

    def _answers(self, X: Rows) -> Matrix:
        answers = self.estimator.predict(X)
        if self.target is None:
            return answers < 0
        return answers if self.target.labels else answers * self.target.scale + self.target.mean

    def _scores(self, X: Rows) -> Matrix | None:
        if self.task != "classification":
            return None
        scores = getattr(self.estimator, "predict_proba", self.estimator.decision_function)(X)
        return scores[:, 1] if scores.shape[1:] == (2,) else scores

    def _outcomes(self, X: Rows) -> Matrix:
        """What changes smoothly with a row, with a column for each class or just one."""
        method = self.estimator.predict if self.task == "regression" else self.estimator.decision_function
        return method(X).reshape(X.shape[0], -1)

    def _frame(self, X: Rows, threshold: float | None, interval: float | None) -> pl.DataFrame:
        target = self.target
        if target is None:
            score = self.estimator.decision_function(X)
            verdicts = pl.Series(["normal", "outlier"]).gather((score < 0).astype(np.intp))
            return pl.DataFrame({"prediction": verdicts, "score": score})
        if not target.labels:
            columns = {"prediction": self._answers(X)}
            if interval is not None:
                ends = self.estimator.predict_interval(X, interval) * target.scale + target.mean
                columns |= {"low": ends[:, 0], "high": ends[:, 1]}
            return pl.DataFrame(columns)
        columns = {}
        if hasattr(self.estimator, "predict_proba"):
            scores = self.estimator.predict_proba(X)
            columns = {f"probability {label}": chances for label, chances in zip(target.labels, scores.T)}
        if threshold is not None:
            answers = ((scores[:, 1] if columns else self.estimator.decision_function(X)) >= threshold).astype(np.intp)
        elif columns and self.estimator.class_weight is None:  # The most probable class, without predicting twice.
            answers = scores.argmax(axis=1)
        else:
            answers = self._answers(X)
        return pl.DataFrame({"prediction": pl.Series(target.labels).gather(answers), **columns})

    def _outside(self, values: Any) -> pl.Series:
        """For each row, the names of its columns that are outside the training range."""
        names = np.full(values.shape[0], "", object)
        for step in getattr(self.cleaning, "steps", ()):
            if isinstance(step, Scaled):
                names[step.is_outside(values.columns[step.column.name])] += f"{step.column.name}; "
        return pl.Series(names.tolist()).str.strip_suffix("; ").replace("", None)


def swapped(rows: Rows, donors: Rows, is_own: Matrix) -> Rows:
    """The rows, each with its donor's value of one column. `is_own` marks that column's features."""
    return rows.multiply(~is_own) + donors.multiply(is_own) if sp.issparse(rows) else np.where(is_own, donors, rows)


def mask_of(numbers: Index) -> Matrix:
    """Row numbers as the bits of a `row_mask`."""
    return np.packbits(np.bincount(numbers) > 0)
