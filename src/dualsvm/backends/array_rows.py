"""Rows on a device: in which precision and storage, and how they get there."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dualsvm.data import CHUNK, Rows, Vector, float_rows, narrow, select_columns, spans
from dualsvm.kernels.formulas import EuclideanKernel, Kernel
from dualsvm.kernels.layout import Layout, settle

DENSE_FROM = 1 / 32  # The share of non-zero entries from which sparse rows are stored dense, if they fit.


class Device(NamedTuple):
    """All that differs between a GPU and its stand-in."""

    xp: Any  # A module like `numpy`.
    csr: Callable[[Any], Any]  # From SciPy's CSR to the device's.
    to_host: Callable[[Any], Any]
    free_bytes: Callable[[], int]


class Placed(NamedTuple):
    """Rows on the device."""

    X: Any  # Dense or CSR.
    own: Any  # What each row adds to s by itself: its norm in an expanded distance, and its dropped columns' terms.

    def take(self, rows: Any) -> "Placed":
        return Placed(self.X[rows], self.own[rows])


def choose_layout(kernel: Kernel, X: Rows, dtype: Any, device: Device) -> tuple[Layout, Vector]:
    """The layout, by the CPU's rule for precision, and each row's squared distance from its centre."""
    (n, width), columns, centre, sparse = X.shape, None, None, False
    if sp.issparse(X):
        columns = narrow(X)[1] if X.nnz else np.zeros(1, np.intp)
        width = len(columns)
        sparse = X.nnz < DENSE_FROM * n * width or 32 * n * width > device.free_bytes()
    if kernel.stationary and not sparse:
        sample = X[:: n // max(1, min(64, CHUNK // width)) + 1]
        centre = np.median(float_rows(sample if columns is None else select_columns(sample, columns)[0]), axis=0)
    layout = Layout(kernel, dtype, width, columns, centre, sparse, isinstance(kernel, EuclideanKernel))
    norms = np.concatenate([_squares(rows) for _, rows, _ in _prepared(layout, X)])
    reach = float(norms.max())
    settled = settle(layout, reach)
    if settled is None:
        layout.dtype = np.float64
        settled = settle(layout, reach)
    assert settled is not None
    settled.sparse = sparse  # Unlike the CPU's tile, ours takes differences of sparse rows too.
    return settled, norms


def place(layout: Layout, X: Rows, device: Device) -> Placed:
    """Copy `X`, dense or sparse, to the device in this layout."""
    own, parts = np.empty(X.shape[0]), []
    dense = None if layout.sparse else device.xp.empty((X.shape[0], layout.width), layout.dtype)
    for part, rows, dropped in _prepared(layout, X):
        rows = rows.astype(layout.dtype)
        own[part] = dropped + (_squares(rows) if layout.expand else 0)
        if dense is None:
            parts.append(rows)
        else:
            dense[part] = device.xp.asarray(rows)
    whole = device.csr(sp.vstack(parts, "csr")) if dense is None else dense
    return Placed(whole, device.xp.asarray(own.astype(layout.dtype)))


def _prepared(layout: Layout, X: Rows) -> Iterator[tuple[slice, Rows, Vector]]:
    """Yield parts of `X` in float64, narrowed and centred, with the terms of the columns that were dropped."""
    term, sparse = layout.kernel.term, sp.issparse(X)
    for part in spans(
        X.shape[0], X.shape[0] if sparse and layout.sparse else CHUNK // (layout.width if sparse else X.shape[1])
    ):
        rows, dropped = X[part], np.zeros(part.stop - part.start)
        if layout.columns is not None:
            whole = sp.csr_array(rows, dtype=np.float64)
            rows, inside = select_columns(whole, layout.columns)
            owners = np.repeat(np.arange(whole.shape[0]), np.diff(whole.indptr))[~inside]
            zero = term(0.0, 0.0, np)  # Training rows are zero in the dropped columns.
            dropped += np.bincount(owners, term(whole.data[~inside], 0.0, np) - zero, whole.shape[0])
            dropped += (whole.shape[1] - layout.width) * zero
        if not layout.sparse:
            rows = float_rows(rows) - (0 if layout.centre is None else layout.centre)
        yield part, rows, dropped


def _squares(rows: Rows) -> Vector:
    if sp.issparse(rows):
        return rows.astype(np.float64).power(2).sum(axis=1)
    return np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
