"""Support vector machines from scratch: fast, checked to be optimal, and explained."""

import gc
from typing import Any

import lazy_loader

__version__ = "0.2.0"

# The names in __init__.pyi load on first use: scikit-learn takes longer to import than the LIBSVM commands take to run.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    was_collecting = gc.isenabled()
    gc.disable()  # Importing makes many objects and no garbage. Looking for some takes a fifth of the time.
    try:
        return _load(name)
    finally:
        if was_collecting:
            gc.enable()
