"""Solvers for linear models. They read the rows themselves, and never form the kernel matrix."""

from dualsvm.solvers.linear.offset import linear_start

__all__ = ["linear_start"]
