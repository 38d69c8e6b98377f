"""When two spellings are the same name or the same category."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache

from dualsvm.tables.messages import listing, quote

# What people and spreadsheets write for "no value", as `key` gives it.
MISSING = re.compile(r"|\.|\?+|n/?a|n\.a|nan|nat|null|<na>|\\n|#(n/a|div/0!|value!|ref!|name\?|num!|null!|#+)")
# These mean the same among numbers and dates, but can be real categories: "-" is a common label.
NO_NUMBER = re.compile(rf"{MISSING.pattern}|[-\u2013\u2014*]+|none|missing|unknown")
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\0\u200b\ufeff]")
_DECIMAL = re.compile(r"[-+]?\d{1,20}([.,]\d{1,20})?(e[-+]?\d\d?)?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)


@lru_cache(1 << 16)
def tidy(cell: str) -> str:
    """A cell without the differences that never mean anything: spaces, Unicode forms, a final stop, 1.0 for 1.

    >>> tidy(" New  York. "), tidy("+1,0"), tidy("2.10"), tidy("1,000")
    ('New York', '1', '2.10', '1,000')
    """
    text = " ".join(unicodedata.normalize("NFKC", _INVISIBLE.sub("", cell)).split())
    text = text.removesuffix(".") or text
    if not _DECIMAL.fullmatch(text) or _THOUSANDS.fullmatch(text):
        return text
    return re.sub(r"^\+|\.0+$", "", text.replace(",", "."))


@lru_cache(1 << 16)
def key(cell: str) -> str:
    """The form that the spellings of one category share, unless the rows show that their case matters."""
    return tidy(cell).casefold()


def number_key(cell: str) -> str:
    """Like `key`, but a number loses its idle zeros, as it does in a spreadsheet.

    >>> number_key("011"), number_key("2.10")
    ('11', '2.1')
    """
    text = key(cell)
    return format(Decimal(text.replace(",", ".")).normalize(), "f") if _DECIMAL.fullmatch(text) else text


@lru_cache(1 << 16)
def name_key(name: str) -> str:
    """The form that all spellings of one column name share.

    >>> name_key("Body Mass (g)") == name_key("body_mass(G)")
    True
    """
    return number_key(name).removeprefix("# ").replace(" ", "").replace("_", "")


def places_of(name: str, header: Sequence[str]) -> list[int]:
    """The positions of all the columns of one name, or of the entries of a vector of that name."""
    alike = [j for j, other in enumerate(header) if name_key(name) in (name_key(other), name_key(vector_of(other)))]
    return [j for j in alike if header[j] == name] or alike


def vector_of(name: str) -> str:
    """The name of the vector that a column is an entry of, or else its own.

    >>> vector_of("embedding[12]")
    'embedding'
    """
    return re.sub(r"\[\d+\]$", "", name)


def locate(wanted: Sequence[str], header: Sequence[str], where: str) -> list[int]:
    """The position in `header` of each wanted name. A name that is absent is reported with its nearest neighbours.

    >>> locate(["AGE"], ["name", "age"], "people.csv")
    [1]
    """
    places: dict[str, list[int]] = {}
    for j, name in enumerate(header):
        places.setdefault(name_key(name), []).append(j)
    if absent := [name for name in wanted if name_key(name) not in places]:
        taken = set(map(name_key, wanted))
        near = difflib.get_close_matches(name_key(absent[0]), [k for k in places if k and k not in taken], 3, 0.6)
        advice = f"Did you mean {listing([header[places[k][0]] for k in near], 'or')}?"
        if not near:
            advice = f"Its columns are {listing([name for name in header if name], most=12)}."
        raise ValueError(f"{where} has no column named {listing(absent, 'or', 12)}. {advice}")
    found = []
    for name in wanted:
        alike = places[name_key(name)]
        exact = alike if len(alike) == 1 else [j for j in alike if header[j] == name]
        if len(exact) != 1:
            raise ValueError(f"{where} has {len(alike)} columns named {quote(name)}. Rename all but one.")
        found += exact
    return found
