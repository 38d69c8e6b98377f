"""The small tables that scikit-learn ships."""

import polars as pl

from dualsvm.tables.words import listing, quote

TARGETS = {"breast-cancer": "diagnosis", "iris": "species", "wine": "cultivar", "digits": "digit"}


def example(name: str) -> tuple[pl.DataFrame, str]:
    """A bundled table and the name of its target.

    >>> table, target = example("iris")
    >>> table.shape, target
    ((150, 5), 'species')
    """
    if name not in TARGETS:
        raise ValueError(f"There is no example {quote(name)}. The examples are {listing(TARGETS)}.")
    from sklearn import datasets

    found = getattr(datasets, f"load_{name.replace('-', '_')}")()
    table = pl.DataFrame(found.data, schema=list(map(str, found.feature_names)), orient="row")
    return table.with_columns(pl.Series(TARGETS[name], found.target_names[found.target])), TARGETS[name]
