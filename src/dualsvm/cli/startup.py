"""On a small file, a command spends most of its time importing. A process that is ours alone can spare much of that."""

import atexit
import gc
import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# scipy.sparse and scikit-learn import these, and a command seldom uses them.
SELDOM_USED = ("numpy.f2py", "numpy.polynomial", "numpy.testing", "pandas", "scipy.stats")


def hurry() -> None:
    """Call this first, and only from an entry point: it changes the whole process."""
    gc.set_threshold(100_000)  # Imports make many objects, and no garbage.
    atexit.register(gc.freeze)  # Or the interpreter would visit every object again on its way out.
    sys.meta_path.insert(0, _Postponer())


class _Postponer:
    """Answers an import of `SELDOM_USED` with a stand-in, which imports the real module when a name in it is needed.

    `importlib.util.LazyLoader` will not do, since a second `import` statement already counts as a use.
    """

    def __init__(self) -> None:
        self.waiting = set(SELDOM_USED)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name in self.waiting and PathFinder.find_spec(name, path) else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None  # An ordinary, empty module.

    def exec_module(self, stand_in: ModuleType) -> None:
        name = stand_in.__name__

        def real(attribute: str) -> Any:
            if attribute == "__file__":  # `inspect` asks every module for this.
                raise AttributeError(attribute)
            self.waiting.discard(name)
            if sys.modules.get(name) is stand_in:
                sys.modules.pop(name, None)
            return getattr(importlib.import_module(name), attribute)

        vars(stand_in)["__getattr__"] = real
