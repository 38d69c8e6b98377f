"""What was done to a table on its way to a model."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Literal, NamedTuple


class Note(NamedTuple):
    """One thing that was done, to a column or (with `column=None`) to the file or its rows.

    >>> print(Note("left out", "ID", "an identifier"))
    Left out 'ID': an identifier.
    """

    action: Literal["read", "skipped", "left out", "filled", "ignored"]
    column: str | None
    reason: str

    def __str__(self) -> str:
        subject = "" if self.column is None else f" {self.column!r}:"
        return f"{self.action.capitalize()}{subject} {self.reason}."


@contextlib.contextmanager
def recorded() -> Iterator[list[str]]:
    """Yield a list that, after the block, holds the warnings that it issued, as plain sentences.

    >>> with recorded() as sentences:
    ...     warnings.warn("The model predicts one label.")
    >>> sentences
    ['The model predicts one label.']
    """
    sentences: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield sentences
    sentences += dict.fromkeys(" ".join(str(w.message).split()) for w in caught if issubclass(w.category, UserWarning))
