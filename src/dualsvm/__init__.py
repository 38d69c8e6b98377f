"""Support vector machines from scratch: fast, checked to be optimal, and explained."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use: scikit-learn takes longer to import than the LIBSVM commands take to run.
_HOMES = {
    "SVC": "estimators.classifiers",
    "NuSVC": "estimators.classifiers",
    "SVR": "estimators.regressors",
    "NuSVR": "estimators.regressors",
    "OneClassSVM": "estimators.one_class",
    "LSSVC": "estimators.least_squares",
    "LSSVR": "estimators.least_squares",
    "LinearSVC": "estimators.linear",
    "LinearSVR": "estimators.linear",
    "l1_min_c": "estimators.linear",
    "SVCCV": "estimators.search",
    "SVRCV": "estimators.search",
    "explain": "explanation",
    "save": "storage",
    "load": "storage",
    "read_libsvm_data": "storage",
    "write_libsvm_data": "storage",
    "read_libsvm_model": "storage",
    "write_libsvm_model": "storage",
}
_MODULES = ("kernels", "plot", "tables", "textbook")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_MODULES})
