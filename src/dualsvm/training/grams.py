"""From a kernel's name and the rows to a kernel, and from both to a Gram."""

from typing import Any

import numpy as np

from dualsvm.gram import backend
from dualsvm.gram.base import Gram
from dualsvm.kernels.formulas import NAMED
from dualsvm.rows import Rows, Vector
from dualsvm.runtime.threads import Pool
from dualsvm.training.settings import Settings

NOT_FINITE = (
    "The dual coefficients or intercepts are not finite. The input data may contain large values and need to be"
    " preprocessed."
)


def make_kernel(
    kernel: Any, gamma: float | str, degree: int, coef0: float, X: Rows, weight: Vector, pool: Pool, where: str = "cpu"
) -> Any:
    """The `Kernel` that a name stands for. Anything else is returned as it is."""
    if not isinstance(kernel, str) or kernel not in NAMED:
        return kernel
    names = NAMED[kernel].parameter_names()
    if "gamma" in names and isinstance(gamma, str):
        spread = backend(where).variance(X, weight, pool) if gamma == "scale" else 1.0
        if not np.isfinite(spread):
            raise ValueError(NOT_FINITE)
        gamma = 1 / (X.shape[1] * spread) if spread > 1e-308 else 1.0
    given = {"gamma": gamma, "degree": degree, "coef0": coef0}
    return NAMED[kernel](**{name: given[name] for name in names})


def make_gram(kernel: Any, X: Rows, settings: Settings, pool: Pool) -> Gram:
    """The fastest Gram that can meet `settings.tol`."""
    return backend(settings.backend).gram(kernel, X, pool)
