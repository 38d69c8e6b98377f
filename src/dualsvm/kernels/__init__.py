"""Kernels as objects: pass one as `kernel=`, or call it for a matrix."""

from dualsvm.kernels.formulas import ANOVA, RBF, Gaussian, Kernel, Laplace, LaplaceL1, Linear, Polynomial, Sigmoid
from dualsvm.kernels.psd import check_psd

__all__ = ["ANOVA", "RBF", "Gaussian", "Kernel", "Laplace", "LaplaceL1", "Linear", "Polynomial", "Sigmoid", "check_psd"]
