"""The kernels. Each is k(x, z) = formula(s), where s sums term(x_f, z_f) over the features.

Both are plain arithmetic, with functions taken from `xp`: NumPy, CuPy, or the recorder of `trace.py`.
To add a kernel, write its class here and list it in `BUILTIN`.
"""

import dataclasses
import math
import numbers
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from dualsvm.rows import Matrix, Vector

Family = Literal["general", "dot", "normed", "stationary", "euclidean"]


@dataclass(frozen=True)
class Kernel:
    """A kernel with its parameters. Call it on two sets of rows, dense or sparse, for their matrix.

    Derive from this class and write `term` and `formula` for a kernel of which nothing else is known.
    `DotKernel`, `StationaryKernel` and `EuclideanKernel` supply the term, and allow faster ways to sum it.

    >>> RBF(gamma=0.5)([[0.0], [2.0]]).round(3)
    array([[1.   , 0.135],
           [0.135, 1.   ]])
    """

    name: ClassVar[str | None] = None  # As an estimator's `kernel=`.
    text: ClassVar[str]  # The formula for people to read, with the parameters in braces.

    def term(self, x: Any, z: Any, xp: Any) -> Any:
        """What one feature adds to s."""
        raise TypeError("it has no term")

    def formula(self, s: Any, xp: Any) -> Any:
        """The kernel's value."""
        raise TypeError("it has no formula")

    def evaluate(self, s: Any, xx: Any, zz: Any, xp: Any) -> Any:
        """The kernel's value. Only a `NormedKernel` reads the rows' squared norms, `xx` and `zz`."""
        return self.formula(s, xp)

    def diagonal(self, norms: Any, width: int) -> Any:
        """k(x, x) for rows of these squared norms. The family may not be the general one."""
        s = norms if self.dot_product else np.full_like(norms, width * self.term(0.0, 0.0, np))
        return self.evaluate(s, norms, norms, np)

    @staticmethod
    def gamma_unit(variances: Vector, means: Vector) -> float:
        """The size of what gamma multiplies, for two typical rows whose features have these variances and means."""
        return float(variances.sum())

    @property
    def family(self) -> Family:
        """What is known of the term. A class that overrides its family's term has left that family."""
        kind = type(self)
        if isinstance(self, DotKernel) and kind.term is DotKernel.term:
            return "normed" if isinstance(self, NormedKernel) else "dot"
        if isinstance(self, StationaryKernel) and kind.term is StationaryKernel.term:
            return "euclidean" if type(self).term_at is EuclideanKernel.term_at else "stationary"
        return "general"

    @property
    def dot_product(self) -> bool:
        return self.family in ("dot", "normed")

    @property
    def uses_norms(self) -> bool:
        return self.family == "normed"

    @property
    def stationary(self) -> bool:
        return self.family in ("stationary", "euclidean")

    @property
    def euclidean(self) -> bool:
        return self.family == "euclidean"

    @property
    def is_builtin(self) -> bool:
        """False for a subclass of one of ours too, since it may compute anything."""
        return BUILTIN.get(type(self).__name__) is type(self)

    @classmethod
    def parameter_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    def __post_init__(self) -> None:
        for name in self.parameter_names() if self.is_builtin else ():
            object.__setattr__(self, name, _checked(name, getattr(self, name), type(self).__name__))

    def __call__(self, X: Any, Z: Any = None) -> Matrix:
        from dualsvm.gram.cpu import kernel_matrix  # It imports this module, and Numba.

        return kernel_matrix(self, X, X if Z is None else Z)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters by name, as `sklearn.clone` asks for them."""
        return dict(vars(self))

    def __sklearn_clone__(self) -> "Kernel":
        return self  # Frozen, so it can be shared.


def _checked(name: str, value: Any, owner: str) -> float:
    """A parameter of a built-in kernel, as a Python number."""
    whole = name == "degree"
    if not isinstance(value, numbers.Integral if whole else numbers.Real) or not math.isfinite(value):
        raise ValueError(f"{name} of {owner} must be a {'whole' if whole else 'finite'} number, not {value!r}.")
    number = float(value)
    if (number < 0 and name != "coef0") or (number == 0 and name == "sigma"):
        raise ValueError(f"{name} of {owner} must be positive, not {value!r}.")
    return int(number) if whole else number


class DotKernel(Kernel):
    """A function of s = x.z. Derive from it and write `formula`.

    >>> class Exponential(DotKernel):
    ...     def formula(self, s, xp):
    ...         return xp.exp(s)
    >>> Exponential()([[1.0, 0.0]], [[1.0, 5.0]]).round(3)
    array([[2.718]])
    """

    def term(self, x: Any, z: Any, xp: Any) -> Any:
        return x * z

    @staticmethod
    def gamma_unit(variances: Vector, means: Vector) -> float:
        return float(variances.sum() + means @ means)


class NormedKernel(DotKernel):
    """A function of s = x.z and of the rows' squared norms. It has an `evaluate` in place of a `formula`."""


class StationaryKernel(Kernel):
    """A kernel of x - z alone, so that the rows may be centred. Derive from it and write `term_at` and `formula`.

    >>> class Triangular(StationaryKernel):
    ...     def term_at(self, difference, xp):
    ...         return xp.maximum(1 - abs(difference), 0)
    ...
    ...     def formula(self, s, xp):
    ...         return s
    >>> Triangular()([[0.0, 0.0]], [[0.5, 3.0]])
    array([[0.5]])
    """

    def term(self, x: Any, z: Any, xp: Any) -> Any:
        return self.term_at(x - z, xp)

    def term_at(self, difference: Any, xp: Any) -> Any:
        """What a feature with this difference adds to s."""
        raise TypeError("it has no term_at")


class EuclideanKernel(StationaryKernel):
    """A function of s = |x - z|^2, which can be expanded into norms and a dot product. Write `formula`.

    >>> class Cauchy(EuclideanKernel):
    ...     def formula(self, s, xp):
    ...         return (1 + s) ** -1
    >>> Cauchy()([[0.0]], [[2.0]])
    array([[0.2]])
    """

    def term_at(self, difference: Any, xp: Any) -> Any:
        return difference**2


@dataclass(frozen=True)
class Linear(DotKernel):
    """x.z

    >>> Linear()([[1, 2]], [[3, 4]])
    array([[11.]])
    """

    name = "linear"
    text = "x.z"

    def formula(self, s: Any, xp: Any) -> Any:
        return s

    gamma_unit = staticmethod(Kernel.gamma_unit)  # The offset takes up the means.


@dataclass(frozen=True)
class Polynomial(DotKernel):
    """(gamma x.z + coef0)^degree

    >>> Polynomial(degree=2, coef0=1)([[1, 2]], [[3, 4]])
    array([[144.]])
    """

    name = "poly"
    text = "({gamma} x.z + {coef0})^{degree}"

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

    name = "sigmoid"
    text = "tanh({gamma} x.z + {coef0})"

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

    name = "rbf"
    text = "exp(-{gamma} |x - z|^2)"

    gamma: float = 1.0

    def formula(self, s: Any, xp: Any) -> Any:
        return xp.exp(-self.gamma * s)


@dataclass(frozen=True)
class Gaussian(EuclideanKernel):
    """exp(-|x - z|^2 / (2 sigma^2)): the RBF kernel, by its width.

    >>> Gaussian(sigma=5)([[0, 0]], [[3, 4]]).round(3)
    array([[0.607]])
    """

    text = "exp(-|x - z|^2 / (2 * {sigma}^2))"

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

    name = "laplace"
    text = "exp(-{gamma} |x - z|)"

    gamma: float = 1.0

    def formula(self, s: Any, xp: Any) -> Any:
        return xp.exp(-self.gamma * xp.sqrt(s))

    @staticmethod
    def gamma_unit(variances: Vector, means: Vector) -> float:
        return float(np.sqrt(variances.sum()))


@dataclass(frozen=True)
class LaplaceL1(StationaryKernel):
    """exp(-gamma |x - z|) with the L1 norm, as in scikit-learn's `laplacian_kernel`.

    >>> LaplaceL1(gamma=0.2)([[0, 0]], [[3, 4]]).round(3)
    array([[0.247]])
    """

    name = "laplace_l1"
    text = "exp(-{gamma} sum_f |x_f - z_f|)"

    gamma: float = 1.0
    formula = RBF.formula

    def term_at(self, difference: Any, xp: Any) -> Any:
        return abs(difference)

    @staticmethod
    def gamma_unit(variances: Vector, means: Vector) -> float:
        return float(np.sqrt(variances).sum())


@dataclass(frozen=True)
class ANOVA(StationaryKernel):
    """(sum over the features of exp(-gamma (x_f - z_f)^2))^degree, as in kernlab.

    >>> ANOVA(degree=2)([[0, 0]], [[0, 1]]).round(3)
    array([[1.871]])
    """

    name = "anova"
    text = "(sum_f exp(-{gamma} (x_f - z_f)^2))^{degree}"

    degree: int = 1
    gamma: float = 1.0

    def term_at(self, difference: Any, xp: Any) -> Any:
        return xp.exp(-self.gamma * difference**2)

    def formula(self, s: Any, xp: Any) -> Any:
        return s**self.degree

    @staticmethod
    def gamma_unit(variances: Vector, means: Vector) -> float:
        return float(variances.mean())


@dataclass(frozen=True)
class Cosine(NormedKernel):
    """x.z / (|x| |z|), for embeddings and texts. It is 0 where either row is all zeros.

    >>> Cosine()([[3, 4]], [[6, 8], [1, 0], [0, 0]])
    array([[1. , 0.6, 0. ]])
    """

    name = "cosine"
    text = "x.z / (|x| |z|)"

    def evaluate(self, s: Any, xx: Any, zz: Any, xp: Any) -> Any:
        return _ratio(s, xp.sqrt(xx) * xp.sqrt(zz), xp)


@dataclass(frozen=True)
class Tanimoto(NormedKernel):
    """x.z / (|x|^2 + |z|^2 - x.z), for molecules' fingerprints. It is 0 where either row is all zeros.

    On rows of 0s and 1s it is the Jaccard index: the share of their set bits that both rows have.

    >>> Tanimoto()([[1, 1, 1, 0]], [[0, 1, 1, 1], [0, 0, 0, 0]])
    array([[0.5, 0. ]])
    """

    name = "tanimoto"
    text = "x.z / (|x|^2 + |z|^2 - x.z)"

    def evaluate(self, s: Any, xx: Any, zz: Any, xp: Any) -> Any:
        return _ratio(s, xx + zz - s, xp)


def _ratio(s: Any, size: Any, xp: Any) -> Any:
    """s / size, with 0 / 0 taken as 0."""
    return s / xp.where(size > 0, size, 1.0)


BUILTIN: dict[str, type[Kernel]] = {
    kind.__name__: kind
    for kind in (Linear, Polynomial, Sigmoid, RBF, Gaussian, Laplace, LaplaceL1, ANOVA, Cosine, Tanimoto)
}
NAMED: dict[str, type[Kernel]] = {kind.name: kind for kind in BUILTIN.values() if kind.name}
