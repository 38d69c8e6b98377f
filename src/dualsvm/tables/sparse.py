"""LIBSVM data files, which stay sparse from the file to the model."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import scipy.sparse as sp

from dualsvm.formats.compression import unpacked
from dualsvm.rows import Index, Vector, narrow, select_columns
from dualsvm.tables.notes import Note
from dualsvm.tables.reading import Data, first_bytes, is_path, name_of
from dualsvm.tables.words import count

_LINE = re.compile(rb"[-+]?[\d.][-+.\deE,]*(\s+qid:\S+)?\s+\d+:[-+]?[\w.+-]+(\s|$)")


def is_libsvm(data: Data) -> bool:
    """Whether `data` is a file of `label index:value ...` lines."""
    if not is_path(data) or not first_bytes(Path(data)):
        return False
    with unpacked(data) as file:
        head = file.read(1 << 16).removeprefix(codecs.BOM_UTF8)
    lines = (line.partition(b"#")[0].strip() for line in head.splitlines())
    # A row of zeros is a bare label, which tells nothing. A table would have begun with a header.
    telling = (line for line in lines if not re.fullmatch(rb"[-+.\deE]*", line))
    return bool(_LINE.match(next(telling, b"")))


def read_libsvm(data: Data) -> tuple[sp.csr_array, pl.Series, Index]:
    """The rows of a LIBSVM file, their labels, and their numbers."""
    from dualsvm.formats.libsvm_data import read  # It needs Numba, which tables do not.

    X, y = read(data, first_index=0)  # Column j is index j in every file, whether or not it uses 0.
    if len(bad := np.flatnonzero(~np.isfinite(y))):
        raise ValueError(f"{name_of(data)}, row {bad[0] + 1}: the label is not a finite number.")
    whole = np.all(y % 1 == 0) and np.all(np.abs(y) < 2**53)
    return X, pl.Series(y.astype(np.int64) if whole else y), np.arange(1, len(y) + 1)


@dataclass(frozen=True, eq=False)
class Scaling:
    """Divide each feature by its largest size among the training rows. Unlike z-scores, this keeps the zeros.

    >>> scaling = Scaling.fit(sp.csr_array([[0.0, 4.0], [0.0, -8.0]]))
    >>> scaling.features, scaling.transform(sp.csr_array([[1.0, 2.0, 3.0]])).toarray().tolist()
    (['1'], [[0.25]])
    """

    used: Index  # The columns that are not zero throughout the training rows, ascending.
    scale: Vector

    @classmethod
    def fit(cls, values: sp.csr_array) -> "Scaling":
        X, used = narrow(values)
        scale = np.zeros(len(used))
        np.maximum.at(scale, X.indices, np.abs(X.data))
        if not scale.any():
            raise ValueError("There is nothing to learn from: every feature is zero in the training rows.")
        return cls(used[scale > 0].astype(np.intp), scale[scale > 0])

    @property
    def features(self) -> list[str]:
        """Each feature's index in the file."""
        return [str(j) for j in self.used]

    sources = features

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.used)

    def transform(self, values: sp.csr_array) -> sp.csr_array:
        """The features of `values`, which may be wider or narrower than the training rows."""
        X = self._select(values)[0]
        X.data /= self.scale[X.indices]
        return X

    def describe(self, values: sp.csr_array) -> Iterator[Note]:
        """What becomes of the file that this was fitted on."""
        yield Note("read", None, "a LIBSVM file: each feature is divided by its largest size, and zeros stay zeros")
        if unused := len(np.unique(self.unused(values))):
            yield Note("ignored", None, f"{count(unused, 'feature')}: zero in all the training rows")

    def unused(self, values: sp.csr_array) -> Index:
        """The column of each value that `transform` drops."""
        return values.indices[~self._select(values)[1] & (values.data != 0)]

    def _select(self, values: sp.csr_array) -> tuple[sp.csr_array, np.ndarray]:
        shape = values.shape[0], max(values.shape[1], int(self.used[-1]) + 1)
        return select_columns(sp.csr_array((values.data, values.indices, values.indptr), shape), self.used)
