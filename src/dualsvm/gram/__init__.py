"""Where the kernel products run: on this machine's cores, on a Dask cluster, or on a GPU."""

import functools
from importlib import import_module

from dualsvm.gram.backends import Backend

HOMES = {"cpu": ("backends", "Backend"), "dask": ("dask", "DaskBackend"), "cuda": ("cuda", "CudaBackend")}


@functools.cache
def backend(name: str) -> Backend:
    """The back end of this name. Its libraries are loaded only when it is used."""
    module, kind = HOMES[name]
    return getattr(import_module(f"{__name__}.{module}"), kind)()
