"""Our one wrapper around Numba."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class _Cache(FunctionCache):
    """Numba's disk cache, except that loading does not first import the whole compiler, and SciPy's LAPACK with it.

    That took a third of a short process. Compiled code needs only the runtime, and a miss imports the rest itself.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            rtsys.initialize(target_context)
            return self._load_overload(sig, target_context)
        except Exception:  # These are Numba's internals. If they have changed, it knows best.
            return super().load_overload(sig, target_context)


def leaf(function: Callable[..., Any]) -> Any:
    """Compile on first use, to run on one thread without the GIL, and keep the code on disk.

    Sums may be reordered so that they vectorise; NaN and infinity keep their meaning, but test with
    `abs(x) < np.inf`: `isfinite` computes x - x, which reordering can cancel.
    Numba watches only the leaf's own file: after editing a callee in another file, run `make clean`.
    """
    compiled: Any = numba.njit(nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})(function)
    with contextlib.suppress(RuntimeError):  # Nowhere to write: each process compiles for itself.
        compiled._cache = _Cache(function)
    return compiled
