"""Our one wrapper around Numba."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba


def leaf(function: Callable[..., Any]) -> Any:
    """Compile on first use, to run on one thread without the GIL, and keep the code on disk.

    Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
    Numba watches only the leaf's own file: after editing a callee in another file, run `make clean`.
    """
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})(function)
    with contextlib.suppress(RuntimeError):  # Nowhere to write: each process compiles for itself.
        compiled.enable_caching()
    return compiled
