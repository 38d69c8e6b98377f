"""Kernels as objects: pass one as `kernel=`, or call it for a matrix."""

from dualsvm.kernels.formulas import (
    ANOVA,
    RBF,
    Cosine,
    DotKernel,
    EuclideanKernel,
    Gaussian,
    Kernel,
    Laplace,
    LaplaceL1,
    Linear,
    Polynomial,
    Sigmoid,
    StationaryKernel,
    Tanimoto,
)
from dualsvm.kernels.psd import check_psd

__all__ = [
    "ANOVA",
    "RBF",
    "Cosine",
    "DotKernel",
    "EuclideanKernel",
    "Gaussian",
    "Kernel",
    "Laplace",
    "LaplaceL1",
    "Linear",
    "Polynomial",
    "Sigmoid",
    "StationaryKernel",
    "Tanimoto",
    "check_psd",
]
