"""Fitted models, their file, and their answers. Nothing here needs more than NumPy and SciPy."""
