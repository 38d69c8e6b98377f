"""What the user is told: quoted text, notes on what was done to a table, and warnings."""

import contextlib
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

    action: Literal["read", "skipped", "left out", "filled", "ignored", "limited"]
    column: str | None
    reason: str

    def __str__(self) -> str:
        subject = "" if self.column is None else f" {self.column!r}:"
        return f"{self.action.capitalize()}{subject} {self.reason}."


# The estimators' diagnostics, for someone whose table was scaled for them and who gives options, not parameters.
_REACHED = "The KKT violation is {violation:.2g}, and tol is {tol:g}."
FOR_TABLES = {
    "one_label": (
        "The model predicts one label for every training row. Likely causes: C or gamma is too small, or one class far"
        " outnumbers the rest (try --balanced)."
    ),
    "constant": "The model predicts almost a constant. Likely causes: C or gamma is too small, or epsilon too large.",
    "memorises": (
        "The model only memorises its training rows: the kernel is near zero between them, so new rows all get the"
        " same answer. gamma is too large for these features; lower it, or give --tune."
    ),
    "tight_frontier": (
        "The frontier hugs the training rows: about {share:.0%} of new rows like them will be called outliers, though"
        " --nu is {nu:g}. Give a lower --gamma."
    ),
    "max_time": f"The fit stopped at --max-time. {_REACHED}",
    "rounding": f"Rounding errors keep the fit from its optimum. {_REACHED} Lower C.",
    "linear_one_label": "The model predicts one label for every training row. If a class is rare, try --balanced.",
    "linear_constant": "The model predicts almost a constant: no column tells much of the target.",
    "linear_max_time": "The fit stopped at --max-time.",
    "search_unfinished": "{fits} fits of the search ended before they were optimal.",
    "search_max_time": "The search stopped at --max-time, with {points} settings scored.",
    "rare_classes": "Some classes have fewer rows than the search has folds, so its scores say little about them.",
}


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
    sentences += dict.fromkeys(_sentence(w.message) for w in caught if issubclass(w.category, UserWarning))


def _sentence(warning: Warning | str) -> str:
    diagnostic = getattr(warning, "diagnostic", None)
    return " ".join((diagnostic.worded(FOR_TABLES) if diagnostic else str(warning)).split())
