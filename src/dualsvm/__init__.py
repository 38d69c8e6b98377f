"""Support vector machines from scratch: fast, checked to be optimal, and explained."""

import lazy_loader

__version__ = "0.1.0"

# The names in __init__.pyi load on first use: scikit-learn takes longer to import than the LIBSVM commands take to run.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
