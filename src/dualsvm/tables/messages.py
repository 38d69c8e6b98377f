"""What the user is told: quoted text, notes on what was done to a table, and warnings."""

import contextlib
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple


def quote(text: object) -> str:
    """A user's text as a message shows it: quoted, short, and free of control characters.

    >>> print(quote("two\\nlines"))
    'two\\nlines'
    """
    text = str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(texts: Iterable[object], last: str = "and", most: int = 5) -> str:
    """Quote the first few of `texts`.

    >>> print(listing("abc"))
    'a', 'b' and 'c'
    """
    texts = list(texts)
    shown = [quote(text) for text in texts[:most]]
    if len(texts) > most:
        shown.append(f"{len(texts) - most:,} more")
    return f"{', '.join(shown[:-1])} {last} {shown[-1]}" if len(shown) > 1 else "".join(shown)


def count(n: int, noun: str, plural: str = "") -> str:
    """A number with its noun.

    >>> count(1, "row"), count(1200, "class", "classes")
    ('1 row', '1,200 classes')
    """
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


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


# A pattern in an estimator's warning, and what takes its place.
_REWORDED = {
    r"the features are not scaled, or one class": "or one class",
    r"class_weight='balanced'": "--balanced",
    r"the target is not scaled, so .*": "C or gamma is too small, or epsilon too large.",
    r"scale them, or lower gamma": "lower it, or give --tune",
    r"max_time=": "--max-time ",
    r" Fit again with warm_start=True to go on\.": "",
    r"; cv_results_\S+ shows where": "",
    r"(?<= folds): \d+ has \d+[^.]*": "",  # The estimator knows the labels only by their positions.
}


def reworded(warning: str) -> str:
    """A warning with only the advice that applies to a table.

    >>> reworded("The search stopped at max_time=5, with 3 points scored.")
    'The search stopped at --max-time 5, with 3 points scored.'
    """
    for pattern, replacement in _REWORDED.items():
        warning = re.sub(pattern, replacement, warning)
    return warning
