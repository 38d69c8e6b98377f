"""A fitted estimator together with all that it takes to answer for the rows of a raw table."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from dualsvm.rows import Matrix, Rows, spans
from dualsvm.tables import state
from dualsvm.tables.cleaning import Cleaning, Scaling
from dualsvm.tables.columns import Column, as_text
from dualsvm.tables.dataset import Target
from dualsvm.tables.evaluation import Evaluation, evaluate_classes, evaluate_numbers, evaluate_outliers
from dualsvm.tables.messages import Note, count, listing
from dualsvm.tables.new_rows import read_rows
from dualsvm.tables.options import Spelling, Task
from dualsvm.tables.read import Data
from dualsvm.tables.split import Holdout

ENTRIES = 1 << 21  # Features or scores held at a time.


@dataclass(frozen=True, eq=False)
class TableModel:
    """What `train` builds, and what `dualsvm.save` keeps.

    The estimator sees `cleaning.transform(values)`. Its classes are positions in `target.labels`, and its numbers
    are `(y - target.mean) / target.scale`.

    >>> from dualsvm.tables import example, train
    >>> flowers, target = example("iris")
    >>> model = train(flowers, target).model
    >>> model.predict(flowers.head(2)).tolist()
    ['setosa', 'setosa']
    >>> model.evaluate(flowers).beats_baseline
    True
    """

    task: Task
    cleaning: Cleaning | Scaling
    target: Target | None
    estimator: Any
    holdout: Holdout | None  # None if the test rows came in a file of their own.

    @property
    def columns(self) -> list[Column] | None:
        """The columns that new rows must have. None for a model of LIBSVM files."""
        return self.cleaning.columns if isinstance(self.cleaning, Cleaning) else None

    @property
    def final_estimator(self) -> Any:
        """The estimator that answers: after a search, its best."""
        return getattr(self.estimator, "best_estimator_", self.estimator)

    def predict(self, data: Data, spelling: Spelling | None = None) -> Matrix:
        """The answer for each row of a file or a data frame: a label, a number, or "normal" or "outlier"."""
        return np.concatenate([batch["prediction"].to_numpy() for batch in self.predictions(data, spelling)])

    def predictions(
        self, data: Data, spelling: Spelling | None = None, keep: Sequence[str] = (), notes: list[Note] | None = None
    ) -> Iterator[pl.DataFrame]:
        """The answers in batches, so that a file of any length fits in memory.

        The columns are "row", those named in `keep`, "prediction", and then "probability LABEL" for each label if
        the model has probabilities, or "score" for outliers. `notes` receives what was skipped.
        """
        for batch in read_rows(data, self.cleaning, None, spelling, [] if notes is None else notes, keep):
            features = (self.cleaning.transform(batch.values[rows]) for rows in self._spans(batch.values))
            answers = pl.concat(map(self._frame, features))
            taken = {"row", *answers.columns}
            kept = {f"{c.name} (input)" if c.name in taken else c.name: c for c in batch.kept}
            yield pl.DataFrame({"row": batch.rows, **kept}).hstack(answers)

    def evaluate(self, data: Data, spelling: Spelling | None = None, notes: list[Note] | None = None) -> Evaluation:
        """Score the model on a file or a data frame that has the target too."""
        unseen = list[str]()

        def parts() -> Iterator[tuple[Rows, Matrix | None]]:
            for batch in read_rows(data, self.cleaning, self.target, spelling, [] if notes is None else notes):
                y = self.target.values(batch.target, unseen) if self.target and batch.target else None
                for rows in self._spans(batch.values):
                    yield self.cleaning.transform(batch.values[rows]), None if y is None else y[rows]

        return self.score(parts(), unseen)

    def score(self, parts: Iterable[tuple[Rows, Matrix | None]], unseen: Sequence[str] = ()) -> Evaluation:
        """Score the model on pairs of features and targets. Classes past the model's own are named by `unseen`."""
        truths: list[Any] = []
        answers, scores = [], []
        for X, y in parts:
            truths.append(y)
            answers.append(self.estimator.predict(X))
            if self.task == "classification":
                scores.append(getattr(self.estimator, "predict_proba", self.estimator.decision_function)(X))
        answered = np.concatenate(answers)
        if self.target is None:
            return evaluate_outliers(answered < 0, self.estimator.nu)
        y = np.concatenate(truths)
        if self.task == "regression":
            return evaluate_numbers(y, answered * self.target.scale + self.target.mean, self.target.mean)
        labels, new = self.target.labels, int(np.sum(y >= len(self.target.labels)))
        if new == len(y):
            raise ValueError(
                f"The model's labels are {listing(labels)}, but the test rows have only {listing(unseen)}."
            )
        if new:
            warnings.warn(
                f"The model never saw the label of {count(new, 'test row')}: {listing(unseen)}.", stacklevel=2
            )
        ranks = np.concatenate(scores)
        ranks = ranks[:, 1] if ranks.shape[1:] == (2,) else ranks
        return evaluate_classes(y, answered, ranks, [*labels, *unseen], self.target.majority)

    def to_state(self) -> dict[str, Any]:
        """The model as JSON values, arrays and one estimator."""
        return state.pack(self.task, self.cleaning, self.target, self.estimator, self.holdout)

    @classmethod
    def from_state(cls, saved: Any) -> "TableModel":
        """The model that `to_state` described. Raise ValueError if `saved` is inconsistent."""
        return cls(*state.unpack(saved))

    def _spans(self, values: Any) -> list[slice]:
        dense = self.cleaning.width if isinstance(self.cleaning, Cleaning) else 1
        return spans(values.shape[0], max(256, ENTRIES // max(dense, len(self.target.labels) if self.target else 1)))

    def _frame(self, X: Rows) -> pl.DataFrame:
        if self.target is None:
            score = self.estimator.decision_function(X)
            verdicts = pl.Series(["normal", "outlier"]).gather((score < 0).astype(np.intp))
            return pl.DataFrame({"prediction": verdicts, "score": score})
        if self.task == "regression":
            return pl.DataFrame({"prediction": self.estimator.predict(X) * self.target.scale + self.target.mean})
        labels = self.target.labels
        if not hasattr(self.estimator, "predict_proba"):
            return pl.DataFrame({"prediction": pl.Series(labels).gather(self.estimator.predict(X))})
        chances = self.estimator.predict_proba(X)
        columns = {f"probability {label}": chance for label, chance in zip(labels, chances.T)}
        return pl.DataFrame({"prediction": pl.Series(labels).gather(chances.argmax(1)), **columns})


# A spreadsheet runs a cell that starts like this, unless it is a number or only signs, as the labels "+" and "-" are.
_FORMULA = r"^\s*[=@+\-\uff1d\uff20\uff0b\uff0d]|^[\t\r]"
_HARMLESS = r"^([-+]+|[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?)$"


def write_predictions(batches: Iterable[pl.DataFrame], file: BinaryIO, separator: str = ",", bom: bool = False) -> int:
    """Write the batches as one table in UTF-8, and return the number of rows.

    >>> import io
    >>> write_predictions([pl.DataFrame({"prediction": ["=1+1", "-", "-1"]})], file := io.BytesIO())
    3
    >>> file.getvalue()
    b"prediction\\n'=1+1\\n-\\n-1\\n"
    """
    rows = 0
    for batch in batches:
        if not rows:
            names = _inert(pl.Series(batch.columns))
            header = pl.DataFrame([names.to_list()], orient="row").write_csv(separator=separator, include_header=False)
            file.write(header.encode("utf-8-sig" if bom else "utf-8"))
        columns = [column.alias(str(j)) for j, column in enumerate(batch.get_columns())]
        cells = pl.DataFrame([c if c.dtype.is_numeric() else _inert(as_text(c)).alias(c.name) for c in columns])
        file.write(cells.write_csv(separator=separator, include_header=False).encode())
        rows += len(batch)
    return rows


def _inert(cells: pl.Series) -> pl.Series:
    risky = cells.str.contains(_FORMULA) & ~cells.str.contains(_HARMLESS)
    return ("'" + cells).zip_with(risky, cells) if risky.any() else cells
