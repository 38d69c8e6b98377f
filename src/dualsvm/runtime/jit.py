"""Our one wrapper around Numba, and the cache of compiled code on disk."""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

from dualsvm.runtime.compiler import InnerCompiler, LeafCompiler
from dualsvm.runtime.files import atomic

PACKAGE = Path(__file__).parents[1]
IMPORT = re.compile(r"\nfrom dualsvm([\w.]*) import (\([^)]*|.*)")
DIGEST_SIZE = hashlib.sha256().digest_size
NOTICE = "dualsvm is compiling for this machine. It does so once; later runs load the code from disk."
ZERO, ONE = np.intp(0), np.intp(1)  # As arguments. A plain 0 would have the function compiled once more, for it alone.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}


def leaf(function: Callable[..., Any]) -> Any:
    """Compile on first use, to run on one thread without the GIL, and keep the code on disk.

    Sums may be reordered so that they vectorise; NaN and infinity keep their meaning, but test with
    `abs(x) < np.inf`: `isfinite` computes x - x, which reordering can cancel.
    """
    compiled: Any = numba.njit(nogil=True, pipeline_class=LeafCompiler, **_OPTIONS)(function)
    if hasattr(compiled, "_cache"):
        compiled._cache = DiskCache(function, compiled._cache)
    return compiled


def uncounted(function: Callable[..., Any]) -> Any:
    """A leaf that counts no references. It cannot make NumPy's arrays, and takes its own from `scratch`."""
    compiled = leaf(function)
    compiled.targetoptions.update(_nrt=False)
    return compiled


def variant(function: Callable[..., Any], *keys: str) -> Any:
    """An `uncounted` leaf from a closure. Compiled code is found by name, so each variant needs a name of its own."""
    function.__qualname__ = "_".join([function.__name__, *keys])
    return uncounted(function)


def inner(function: Callable[..., Any]) -> Any:
    """An `uncounted` part of some leaves. Python must not call it: it has no way in, and so compiles sooner."""
    no_way_in = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(_nrt=False, pipeline_class=InnerCompiler, **no_way_in, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A leaf that others call for each row. Otherwise the call and its reference counts cost more than a short row."""
    compiled = uncounted(function)
    compiled.targetoptions.update(forceinline=True)
    return compiled


@functools.cache
def cache_folders() -> list[Path]:
    """Where compiled code is looked for. New code goes to the last."""
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    folder = Path(chosen, "dualsvm") if chosen else PACKAGE / "__pycache__"
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        return [folder]
    return [folder, Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "dualsvm")]


class DiskCache:
    """Takes the place of Numba's cache, which will not do.

    That one misses an edit to a callee, trusts a damaged file, ignores a folder that it cannot write, lets two
    processes take the same file, and imports the whole compiler before it loads anything. Here each signature has one
    file with a checksum. This calls Numba's internals; if they have changed, or anything else fails, it is a miss.
    """

    def __init__(self, function: Callable[..., Any], no_cache: Any) -> None:
        self.function = function
        self.no_cache = no_cache

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("no_cache"), name)

    def load_overload(self, signature: Any, context: Any, *_: Any, **__: Any) -> Any:
        for folder in cache_folders():
            with contextlib.suppress(Exception):
                from numba.core.compiler import CompileResult
                from numba.core.runtime import rtsys

                content = (folder / self._name(signature, context.codegen())).read_bytes()
                payload = content[DIGEST_SIZE:]
                if content[:DIGEST_SIZE] == self._checksum(payload):
                    saved_signature, parts = pickle.loads(payload)
                    if saved_signature == signature:
                        rtsys.initialize(context)
                        return CompileResult._rebuild(context, *parts)
        _announce()
        return None

    def save_overload(self, signature: Any, result: Any, *_: Any, **__: Any) -> None:
        with contextlib.suppress(Exception):
            from numba.core.serialize import dumps

            if not result.library.has_dynamic_globals:  # Addresses in this process.
                payload = dumps((signature, result._reduce()))
                checksum = self._checksum(payload)
                folder = cache_folders()[-1]
                folder.mkdir(parents=True, exist_ok=True)
                with atomic(folder / self._name(signature, result.codegen)) as file:
                    file.write(checksum + payload)

    def _name(self, signature: Any, codegen: Any) -> str:
        function = self.function
        closure = pickle.dumps([cell.cell_contents for cell in function.__closure__ or ()])
        versions = sys.implementation.cache_tag, numba.__version__, codegen.magic_tuple()  # The last names the CPU.
        key = repr((versions, function.__code__.co_firstlineno, closure, signature))
        name = re.sub(r"[<>]", "", f"{function.__module__}.{function.__qualname__}")
        return f"{name}.{hashlib.sha256(key.encode()).hexdigest()[:16]}.nbc"

    def _checksum(self, payload: bytes) -> bytes:
        """It covers the source too, so stale code and damaged code fail alike."""
        return hashlib.sha256(_stamp(self.function.__module__.removeprefix("dualsvm")) + payload).digest()


@functools.cache
def _announce() -> None:
    """Once in a process, tell a person at a terminal why nothing seems to happen."""
    if sys.stderr is not None and sys.stderr.isatty():
        print(NOTICE, file=sys.stderr, flush=True)


@functools.cache
def _stamp(module: str) -> bytes:
    """A digest of a module of this package, named from its root, and of all that it imports from the package."""
    modules = [module]
    for name in modules:  # It grows as we go.
        modules += sorted(_read(name)[1].difference(modules))
    return hashlib.sha256(b"".join(_read(name)[0] for name in modules)).digest()


@functools.cache
def _read(module: str) -> tuple[bytes, set[str]]:
    """The digest of a module's source, and the modules that it imports."""
    source = _path(module).read_text("utf-8")
    imported = set()
    for parent, names in IMPORT.findall(source):
        imported.add(parent)
        if _path(parent).name == "__init__.py":
            children = (f"{parent}.{name}" for name in re.findall(r"\b[a-z_]\w*", names))
            imported.update(child for child in children if _path(child).exists())
    return hashlib.sha256(source.encode()).digest(), imported


@functools.cache
def _path(module: str) -> Path:
    path = PACKAGE.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
