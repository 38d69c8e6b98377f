"""The kernels. Each is k(x, z) = formula(s), where s sums term(x_f, z_f) over the features.

Both are plain arithmetic, with functions taken from `xp`: NumPy, CuPy, or the writer of the vector tile.
To add a kernel, write its class here and give it a name in `NAMED`.
"""

import dataclasses
import math
import numbers
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dualsvm.rows import Matrix


@dataclass(frozen=True)
class Kernel:
    """A kernel with its parameters. Call it on two sets of rows, dense or sparse, for their matrix.

    >>> RBF(gamma=0.5)([[0.0], [2.0]]).round(3)
    array([[1.   , 0.135],
           [0.135, 1.   ]])
    """

    stationary: ClassVar[bool] = True  # It depends on x - z alone, so the rows may be centred.

    def term(self, x: Any, z: Any, xp: Any) -> Any:
        raise NotImplementedError

    def formula(self, s: Any, xp: Any) -> Any:
        raise NotImplementedError

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            kind, noun = (numbers.Integral, "whole") if field.type is int else (numbers.Real, "finite")
            if not isinstance(value, kind) or not math.isfinite(value):
                raise ValueError(f"{name} of {type(self).__name__} must be a {noun} number, not {value!r}.")
            if name != "coef0" and (value < 0 or (name == "sigma" and value == 0)):
                raise ValueError(f"{name} of {type(self).__name__} must be positive, not {value!r}.")
            object.__setattr__(self, name, int(value) if field.type is int else float(value))  # type: ignore[call-overload]

    def __call__(self, X: Any, Z: Any = None) -> Matrix:
        from dualsvm.gram.cpu import kernel_matrix  # It imports this module, and Numba.

        return kernel_matrix(self, X, X if Z is None else Z)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters by name, as `sklearn.clone` asks for them."""
        return dict(vars(self))

    def __sklearn_clone__(self) -> "Kernel":
        return self  # Frozen, so it can be shared.


class DotKernel(Kernel):
    """A function of s = x.z."""

    stationary = False

    def term(self, x: Any, z: Any, xp: Any) -> Any:
        return x * z


class EuclideanKernel(Kernel):
    """A function of s = |x - z|^2, which can be expanded into norms and a dot product."""

    def term(self, x: Any, z: Any, xp: Any) -> Any:
        return (x - z) ** 2


@dataclass(frozen=True)
class Linear(DotKernel):
    """x.z

    >>> Linear()([[1, 2]], [[3, 4]])
    array([[11.]])
    """

    def formula(self, s: Any, xp: Any) -> Any:
        return s


@dataclass(frozen=True)
class Polynomial(DotKernel):
    """(gamma x.z + coef0)^degree

    >>> Polynomial(degree=2, coef0=1)([[1, 2]], [[3, 4]])
    array([[144.]])
    """

    degree: int = 3
    gamma: float = 1.0
    coef0: float = 0.0

    def formula(self, s: Any, xp: Any) -> Any:
        return (self.gamma * s + self.coef0) ** self.degree


@dataclass(frozen=True)
class Sigmoid(DotKernel):
    """tanh(gamma x.z + coef0). It is not positive semi-definite.

    >>> Sigmoid(gamma=0.1)([[1, 2]], [[3, 4]]).round(3)
    array([[0.8]])
    """

    gamma: float = 1.0
    coef0: float = 0.0

    def formula(self, s: Any, xp: Any) -> Any:
        return xp.tanh(self.gamma * s + self.coef0)


@dataclass(frozen=True)
class RBF(EuclideanKernel):
    """exp(-gamma |x - z|^2)

    >>> RBF(gamma=0.04)([[0, 0]], [[3, 4]]).round(3)
    array([[0.368]])
    """

    gamma: float = 1.0

    def formula(self, s: Any, xp: Any) -> Any:
        return xp.exp(-self.gamma * s)


@dataclass(frozen=True)
class Gaussian(EuclideanKernel):
    """exp(-|x - z|^2 / (2 sigma^2)): the RBF kernel, by its width.

    >>> Gaussian(sigma=5)([[0, 0]], [[3, 4]]).round(3)
    array([[0.607]])
    """

    sigma: float = 1.0
    formula = RBF.formula

    @property
    def gamma(self) -> float:
        return 0.5 / self.sigma**2


@dataclass(frozen=True)
class Laplace(EuclideanKernel):
    """exp(-gamma |x - z|) with the Euclidean norm, as in kernlab.

    >>> Laplace(gamma=0.2)([[0, 0]], [[3, 4]]).round(3)
    array([[0.368]])
    """

    gamma: float = 1.0

    def formula(self, s: Any, xp: Any) -> Any:
        return xp.exp(-self.gamma * xp.sqrt(s))


@dataclass(frozen=True)
class LaplaceL1(Kernel):
    """exp(-gamma |x - z|) with the L1 norm, as in scikit-learn's `laplacian_kernel`.

    >>> LaplaceL1(gamma=0.2)([[0, 0]], [[3, 4]]).round(3)
    array([[0.247]])
    """

    gamma: float = 1.0
    formula = RBF.formula

    def term(self, x: Any, z: Any, xp: Any) -> Any:
        return abs(x - z)


@dataclass(frozen=True)
class ANOVA(Kernel):
    """(sum over the features of exp(-gamma (x_f - z_f)^2))^degree, as in kernlab.

    >>> ANOVA(degree=2)([[0, 0]], [[0, 1]]).round(3)
    array([[1.871]])
    """

    degree: int = 1
    gamma: float = 1.0

    def term(self, x: Any, z: Any, xp: Any) -> Any:
        return xp.exp(-self.gamma * (x - z) ** 2)

    def formula(self, s: Any, xp: Any) -> Any:
        return s**self.degree


NAMED: dict[str, type[Kernel]] = {
    "linear": Linear,
    "poly": Polynomial,
    "sigmoid": Sigmoid,
    "rbf": RBF,
    "laplace": Laplace,
    "laplace_l1": LaplaceL1,
    "anova": ANOVA,
}


def relative_drop(kernel: Kernel, distance: Any) -> Any:
    """By what fraction a stationary kernel has fallen from its peak, at this distance along one feature."""
    with np.errstate(all="ignore"):
        peak, there = (kernel.formula(kernel.term(np.float64(x), 0.0, np), np) for x in (0, distance))
        return abs(1 - there / peak)
