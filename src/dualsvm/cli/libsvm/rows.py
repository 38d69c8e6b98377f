"""The lines of a data file as the rows that the engine wants."""

import dataclasses

import numpy as np

from dualsvm.formats import libsvm_model
from dualsvm.formats.libsvm_data import to_rows
from dualsvm.formats.libsvm_lines import Lines, read_lines
from dualsvm.gram.layout import SPARSE_BELOW
from dualsvm.rows import Matrix, Rows, Vector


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


def read_model_and_rows(model_file: str, data: str) -> tuple[libsvm_model.LibsvmModel, Rows, Vector]:
    """A model, and the rows and labels of a data file, with the same columns."""
    saved, lines = libsvm_model.read(model_file, first_index=0), read_lines(data)
    if saved.model.kernel == "precomputed":
        return saved, kernel_values(lines, data, saved.model.support.max(initial=-1) + 1), lines.heads[:, 0]
    X, vectors = to_rows(lines, data, first_index=0), saved.model.support_vectors
    width = max(X.shape[1], vectors.shape[1])  # A feature that only one side has still adds to a distance.
    for rows in X, vectors:
        rows.resize((rows.shape[0], width))
    model = dataclasses.replace(saved.model, support_vectors=fastest(vectors))
    X = fastest(X) if isinstance(model.support_vectors, np.ndarray) else X
    return dataclasses.replace(saved, model=model), X, lines.heads[:, 0]
