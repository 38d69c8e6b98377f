"""Fewer rows and shorter names, for what is shown."""

from typing import Any

import numpy as np

from dualsvm.rows import Index


def sample(n: int, most: int) -> Index:
    """At most `most` of `range(n)`, in order: at random, but the same each time."""
    return np.arange(n) if n <= most else np.sort(np.random.default_rng(0).choice(n, most, replace=False))


def plain(text: Any, most: int = 40) -> str:
    """A user's name or label as one short line.

    >>> print(plain("two\\nlines"), plain("a" * 50, 8))
    two\\nlines aaaaa...
    """
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
    return text if len(text) <= most else text[: most - 3] + "..."
