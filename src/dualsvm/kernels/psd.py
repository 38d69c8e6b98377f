"""Is this matrix a kernel matrix?"""

from typing import Any, NamedTuple

import numpy as np


class PSDCheck(NamedTuple):
    """True if the matrix passed. Printed, it says what that means."""

    is_psd: bool
    jitter: float
    message: str

    def __bool__(self) -> bool:
        return self.is_psd

    def __str__(self) -> str:
        return self.message


def check_psd(K: Any, jitter: float | None = None) -> PSDCheck:
    """Test whether `K` is positive semi-definite, by a Cholesky factorisation of `K + jitter * I`.

    Cholesky fails on a zero eigenvalue, which a valid kernel may have, so a little is added to the
    diagonal: by default, as much as rounding the entries could have taken from an eigenvalue.

    >>> bool(check_psd([[1, 1], [1, 1]])), bool(check_psd([[1, 2], [2, 1]]))
    (True, False)
    """
    eps = float(np.finfo(np.float32 if np.asarray(K).dtype == np.float32 else np.float64).eps)
    K = np.asarray(K, np.float64)
    if K.ndim != 2 or K.shape[0] != K.shape[1] or not K.size:
        raise ValueError(f"A kernel matrix is square and not empty; this has shape {K.shape}.")
    if not np.isfinite(K).all():
        raise ValueError("The kernel matrix contains NaN or infinity.")
    largest = float(np.abs(K).max()) or 1.0
    jitter = 10 * len(K) * eps * largest if jitter is None else jitter
    if np.abs(K - K.T).max() > np.sqrt(eps) * largest:
        return PSDCheck(False, jitter, "Not symmetric: a kernel must give k(x, z) = k(z, x).")
    try:
        np.linalg.cholesky(K + jitter * np.eye(len(K)))
    except np.linalg.LinAlgError:
        message = (
            f"Not positive semi-definite: the smallest eigenvalue is {np.linalg.eigvalsh(K)[0]:.3g}. No feature space"
            " has these dot products and the dual is not concave. A fit still ends, but perhaps not at the best point."
        )
        return PSDCheck(False, jitter, message)
    message = (
        f"Positive semi-definite: Cholesky succeeds with {jitter:.1g} added to the diagonal, so the dual is concave."
    )
    return PSDCheck(True, jitter, message)
