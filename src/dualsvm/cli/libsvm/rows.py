"""The lines of a data file as the rows that the engine wants."""

import numpy as np

from dualsvm.data import Matrix, Rows
from dualsvm.formats.libsvm_lines import Lines
from dualsvm.kernels.layout import SPARSE_BELOW


def fastest(X: Rows) -> Rows:
    """Most LIBSVM files are dense tables in a sparse form."""
    return X.toarray() if X.nnz >= SPARSE_BELOW * X.shape[0] * X.shape[1] else X


def kernel_values(lines: Lines, name: str, count: int) -> Matrix:
    """Each line's values of a precomputed kernel against the serial numbers 1 to `count`."""
    first = lines.starts[:-1]
    # Indices ascend, so `count` is in its place only if all those before it are there.
    if np.diff(lines.starts).min() <= count or (lines.indices[first + count] != count).any():
        raise ValueError(
            f"{name}: with a precomputed kernel, each line needs every index from 0 to {count}, zeros too."
        )
    return np.lib.stride_tricks.sliding_window_view(lines.values, count + 1)[first, 1:]
