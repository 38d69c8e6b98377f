"""Our one wrapper around Numba."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys


def leaf(function: Callable[..., Any]) -> Any:
    """Compile on first use, to run on one thread without the GIL, and keep the code on disk.

    Sums may be reordered so that they vectorise; NaN and infinity keep their meaning, but test with
    `abs(x) < np.inf`: `isfinite` computes x - x, which reordering can cancel.
    Import what a leaf calls as `from dualsvm.module import name`, so that an edit there compiles the leaf again.
    """
    compiled: Any = numba.njit(nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})(function)
    with contextlib.suppress(RuntimeError, OSError):  # No source, or nowhere to write: each process compiles.
        compiled._cache = _Cache(function)
    return compiled


@functools.cache
def _stamp(module: str) -> bytes:
    """A digest of a module and of all that it imports from this package.

    Numba watches only a leaf's own file, so after an edit or an upgrade it would run the old code of a callee.
    """
    modules = [module]
    for name in modules:  # It grows as we go.
        modules += sorted(_read(name)[1].difference(modules))
    return hashlib.sha256(b"".join(_read(name)[0] for name in modules)).digest()


@functools.cache
def _read(module: str) -> tuple[bytes, set[str]]:
    """The digest of a module's source, and the modules of this package that it imports from."""
    path = Path(__file__).parents[2].joinpath(*module.split("."))
    source = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text("utf-8")
    return hashlib.sha256(source.encode()).digest(), set(re.findall(r"\nfrom (dualsvm\.[\w.]+) import", source))


class _Cache(FunctionCache):
    """Numba's disk cache, except that loading does not first import the whole compiler, and SciPy's LAPACK with it.

    That took a third of a short process. Compiled code needs only the runtime, and a miss imports the rest itself.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, _stamp(function.__module__))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            rtsys.initialize(target_context)
            return self._load_overload(sig, target_context)
        except Exception:  # These are Numba's internals. If they have changed, it knows best.
            return super().load_overload(sig, target_context)


class _Files(IndexDataCacheFile):
    """One file for each signature, named after it and replaced atomically.

    Numba numbers its files and lists them in an index. Two processes that compile at once can take the same number,
    which leaves one's signature pointing at the other's code for good.
    """

    def save(self, key: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk need not stop a fit.
            self._save_data(self._name(key), (self._source_stamp, key, data))

    def load(self, key: Any) -> Any:
        try:
            stamp, saved_key, data = self._load_data(self._name(key))
        except Exception:  # It is missing, cut short, or names a class that has gone since.
            return None
        return data if (stamp, saved_key) == (self._source_stamp, key) else None

    def _name(self, key: Any) -> str:
        digest = hashlib.sha256(repr((self._version, key)).encode()).hexdigest()
        return self._data_name(int(digest[:12], 16))
