"""Algorithms that find multipliers."""
