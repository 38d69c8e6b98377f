"""LIBSVM's data files: a row on each line, as `label index:value ...`."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.libsvm.lines import Lines, Path, read_lines, render, writing
from dualsvm.rows import CHUNK, Vector, canonical, spans


def read_libsvm_data(
    path: Path, *, n_features: int | None = None, first_index: int | None = None
) -> tuple[sp.csr_array, Vector]:
    """Return the rows and the labels of a LIBSVM data file, which may be compressed with gzip, bzip2 or xz.

    `first_index` is the index of the first column: by default 1, or 0 if the file uses index 0 or opens with a comment
    that says "zero-based". A test file need not show what its training file did, so give both the same one.
    `n_features` fixes the width: missing columns are zero, and further ones are dropped.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_libsvm_data(f"{folder}/rows.gz", [[0, 0.5], [2, 0]], [1, -1])
    ...     X, y = read_libsvm_data(f"{folder}/rows.gz", n_features=3)
    >>> X.toarray().tolist(), y.tolist()
    ([[0.0, 0.5, 0.0], [2.0, 0.0, 0.0]], [1.0, -1.0])
    """
    lines = read_lines(path)
    X = to_rows(lines, path, first_index)
    if n_features is not None:
        X.resize((X.shape[0], n_features))
    return X, lines.heads[:, 0]


def write_libsvm_data(path: Path, X: Any, y: Any, *, first_index: int = 1) -> None:
    """Write dense or sparse rows and their numeric labels, with every digit. A suffix .gz, .bz2 or .xz compresses.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_libsvm_data(path := pathlib.Path(folder, "rows.txt"), [[0, 0.5], [2, 0]], [1, -1])
    ...     path.read_text().splitlines()
    ['1 2:0.5', '-1 1:2']
    """
    X = canonical(X) if sp.issparse(X) else np.asarray(X)
    y = np.asarray(y)
    if X.ndim != 2 or y.shape != X.shape[:1]:
        raise ValueError(f"X must be 2-D, with one label in y for each row. Their shapes are {X.shape} and {y.shape}.")
    try:
        labels = y.astype(np.float64)
    except (TypeError, ValueError):
        raise ValueError("LIBSVM's labels are numbers. Encode y first, as with LabelEncoder.") from None
    with writing(path) as emit:
        for part in spans(len(y), len(y) if sp.issparse(X) else CHUNK // max(1, X.shape[1])):
            lines = to_lines(labels[part, None], X[part], first_index)
            if not (np.isfinite(lines.values).all() and np.isfinite(lines.heads).all()):
                raise ValueError("LIBSVM's files cannot hold NaN or infinity. Fill in or drop those rows first.")
            for text in render(lines):
                emit(text)


def to_rows(lines: Lines, name: Path, first_index: int | None) -> sp.csr_array:
    """The pairs as a matrix at least one column wide."""
    lowest = int(lines.indices.min(initial=1))
    first = min(lowest, not lines.zero_based) if first_index is None else _checked(first_index)
    if lowest < first:
        raise ValueError(f"{name} uses index 0, but first_index is 1. Use first_index=0 for all the files of a model.")
    starts = lines.starts.astype(np.int32 if lines.starts[-1] < 2**31 else np.int64)
    shape = len(lines.heads), max(1, lines.largest_index + 1 - first)
    return sp.csr_array((lines.values, lines.indices - first, starts), shape=shape)


def to_lines(heads: Any, X: Any, first_index: int) -> Lines:
    """The non-zero entries of `X` as pairs."""
    X = sp.csr_array(X if sp.issparse(X) else np.asarray(X, np.float64), copy=True)
    X.eliminate_zeros()
    return Lines(heads, X.data, X.indices + _checked(first_index), X.indptr)


def _checked(first_index: int) -> int:
    if first_index not in (0, 1):
        raise ValueError(f"first_index must be 0 or 1, not {first_index!r}.")
    return int(first_index)
