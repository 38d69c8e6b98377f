"""Grams that live elsewhere: on a GPU, or on a Dask cluster."""
