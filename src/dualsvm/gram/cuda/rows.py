"""Rows on a device: in which storage, and how they get there."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dualsvm.gram.cuda.device import Device
from dualsvm.gram.layout import Layout, sample_of, typical
from dualsvm.kernels.formulas import Kernel
from dualsvm.rows import CHUNK, Rows, float_rows, narrow, spans
from dualsvm.runtime.threads import Pool

DENSE_FROM = 1 / 32  # The share of non-zero entries from which sparse rows are stored dense, if they fit.
SQUARED = 1 << 24  # Entries squared at a time.


class Placed(NamedTuple):
    """Rows on the device."""

    X: Any  # Dense or CSR.
    own: Any  # What each row adds to s by itself: its norm in an expanded distance, and its dropped columns' terms.

    def take(self, rows: Any) -> "Placed":
        return Placed(self.X[rows], self.own[rows])


def choose_layout(kernel: Kernel, X: Rows, device: Device) -> Layout:
    """The fastest layout in float64. `check_accuracy` must confirm that it is accurate."""
    (n, width), columns, sparse = X.shape, None, False
    if sp.issparse(X):
        X, columns = narrow(X) if X.nnz else (X[:, :1], np.zeros(1, np.intp))
        width = len(columns)
        sparse = X.nnz < DENSE_FROM * n * width or 32 * n * width > device.free_bytes()
    centre = typical(sample_of(X)) if kernel.stationary and not sparse else None
    expand, entries = kernel.euclidean, X.nnz / n if sparse else width
    return Layout(kernel, np.float64, width, columns, centre, sparse, expand, entries)


def upload(layout: Layout, X: Rows, device: Device, pool: Pool) -> Placed:
    """The layout's columns of `X`, dense or sparse, on the device: in float64, and not yet centred."""
    X, dropped = layout.narrowed(X)
    with device.working():
        if layout.sparse:
            return Placed(device.csr(sp.csr_array(X, dtype=np.float64)), device.xp.asarray(dropped))
        placed = Placed(device.xp.empty(X.shape), device.xp.asarray(dropped))

    def send(part: slice) -> None:
        with device.working():  # A narrower type is widened there, after the slow part of the journey.
            placed.X[part] = device.xp.asarray(float_rows(X[part]) if sp.issparse(X) else X[part])

    pool.map(send, spans(X.shape[0], CHUNK // layout.width))
    return placed


def lay_out(layout: Layout, rows: Placed, device: Device) -> Placed:
    """Centre what `upload` gave, in the layout's precision. For float64, that is done in place."""
    X, xp = rows.X, device.xp
    with device.working():
        if layout.sparse:
            X = X.astype(layout.dtype)
        else:
            centred = X if layout.dtype == np.float64 else xp.empty(X.shape, layout.dtype)
            X = xp.subtract(X, 0.0 if layout.centre is None else xp.asarray(layout.centre), out=centred)
        own = rows.own + squares(X, None, xp) if layout.expand or layout.kernel.uses_norms else rows.own
        return Placed(X, own.astype(layout.dtype))


def squares(X: Any, centre: Any, xp: Any) -> Any:
    """Each row's squared distance from the centre, or from 0 if there is none, in float64."""
    if not isinstance(X, xp.ndarray):
        return X.astype(np.float64).power(2) @ xp.ones(X.shape[1])
    centre = xp.zeros(X.shape[1]) if centre is None else xp.asarray(centre)
    parts = spans(len(X), SQUARED // X.shape[1])
    return xp.concatenate([xp.square(X[part] - centre).sum(axis=1) for part in parts])
