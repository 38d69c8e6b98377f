"""dsvm-predict, and the figures that LIBSVM prints for predictions."""

import dataclasses
from collections.abc import Callable

import numpy as np

from dualsvm.gram.layout import SPARSE_BELOW
from dualsvm.gram.prediction import on_cpu
from dualsvm.libsvm.data import to_rows
from dualsvm.libsvm.lines import Lines, read_lines, writing
from dualsvm.libsvm.model import MARKS, LibsvmModel, read_model
from dualsvm.rows import Matrix, Rows, Vector
from dualsvm.runtime.threads import Pool

LAPLACE = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma="
)
LEAST_CHANCE = 0.001  # Of either answer of a one-class model, as in LIBSVM.


def predict_file(data: str, model_file: str, output: str, probable: bool, say: Callable[[str], None]) -> None:
    """Write a model's answer for each line of a data file, with probabilities if `probable`, and `say` its score."""
    saved, X, y = _read_model_and_rows(model_file, data)
    if probable and not saved.is_calibrated:
        raise ValueError("Model does not support probability estimates. Train it with -b 1")
    if saved.is_calibrated and not probable:
        say("Model supports probability estimates, but disabled in prediction.")
    elif saved.sigma is not None:
        say(f"{LAPLACE}{saved.sigma:g}")
    predicted, chances = answers(saved, X, Pool(), probable)
    with writing(output) as emit:
        if chances is None:
            emit("%.17g\n" * len(y) % tuple(predicted.tolist()))
        else:
            names = ["label", "normal", "outlier"] if saved.labels is None else ["labels", *map(str, saved.labels)]
            emit(" ".join(names) + "\n")
            form = "%d" + " %g" * chances.shape[1] + "\n"
            for label, row in zip(predicted.tolist(), chances):
                emit(form % (label, *row.tolist()))
    if saved.svm_type.endswith("svr"):
        error, correlation = regression_scores(predicted, y)
        say(f"Mean squared error = {error:g} (regression)")
        say(f"Squared correlation coefficient = {correlation:g} (regression)")
    else:
        percentage, right = accuracy(predicted, y)
        say(f"Accuracy = {percentage:g}% ({right}/{len(y)}) (classification)")


def answers(saved: LibsvmModel, X: Rows, pool: Pool, probable: bool) -> tuple[Matrix, Matrix | None]:
    """What svm-predict answers for each row; and, if `probable`, the probability of each label."""
    model = on_cpu(saved.model)
    if saved.svm_type.endswith("svr"):
        return model.decision(X, pool)[:, 0], None
    if (labels := saved.labels) is None:
        if not probable or saved.marks is None:
            return 2 * model.classify(X, pool) - 1, None
        values = model.decision(X, pool)[:, 0]
        normal = np.clip(saved.marks.searchsorted(values, side="right") / MARKS, LEAST_CHANCE, 1 - LEAST_CHANCE)
        return np.where(values > 0, 1, -1), np.column_stack([normal, 1 - normal])
    if len(labels) == 1:
        return labels.repeat(X.shape[0]), np.ones((X.shape[0], 1)) if probable else None
    if not probable:
        return labels[model.classify(X, pool)], None
    chances = model.probabilities(X, pool)
    return labels[chances.argmax(axis=1)], chances


def accuracy(predicted: Vector, y: Vector) -> tuple[float, int]:
    """The percentage and the number of labels that are right."""
    right = int(np.count_nonzero(predicted == y))
    return right / len(y) * 100, right


def regression_scores(predicted: Vector, y: Vector) -> tuple[float, float]:
    """The mean squared error, and the squared correlation, which is NaN if either side is constant."""
    u, v = predicted - predicted.mean(), y - y.mean()
    with np.errstate(all="ignore"):
        return float(np.mean((predicted - y) ** 2)), float((u * v).sum() ** 2 / ((u * u).sum() * (v * v).sum()))


def fastest(X: Rows) -> Rows:
    """Most LIBSVM files are dense tables in a sparse form."""
    return X.toarray() if X.nnz > SPARSE_BELOW * X.shape[0] * X.shape[1] else X


def kernel_values(lines: Lines, name: str, count: int) -> Matrix:
    """Each line's values of a precomputed kernel against the serial numbers 1 to `count`."""
    first = lines.starts[:-1]
    # Indices ascend, so `count` is in its place only if all those before it are there.
    if np.diff(lines.starts).min() <= count or (lines.indices[first + count] != count).any():
        raise ValueError(
            f"{name}: with a precomputed kernel, each line needs every index from 0 to {count}, zeros too."
        )
    return np.lib.stride_tricks.sliding_window_view(lines.values, count + 1)[first, 1:]


def _read_model_and_rows(model_file: str, data: str) -> tuple[LibsvmModel, Rows, Vector]:
    """A model, and the rows and labels of a data file, with the same columns."""
    saved = read_model(model_file, first_index=0)
    lines = read_lines(data)
    y = lines.heads[:, 0]
    if saved.model.kernel == "precomputed":
        return saved, kernel_values(lines, data, saved.model.support.max(initial=-1) + 1), y
    X = to_rows(lines, data, first_index=0)
    vectors = saved.model.support_vectors
    width = max(X.shape[1], vectors.shape[1])  # A feature that only one side has still adds to a distance.
    for rows in X, vectors:
        rows.resize((rows.shape[0], width))
    model = dataclasses.replace(saved.model, support_vectors=fastest(vectors))
    return saved._replace(model=model), fastest(X) if isinstance(model.support_vectors, np.ndarray) else X, y
