"""Sizes past which a table is refused. Rows are not limited where they stream, in `predict` and `evaluate`."""

COLUMNS = 50_000
CLASSES = 300  # Each pair of classes is a model of its own.
TRAINING_BYTES = 3 << 30  # A workbook, once unpacked. The cells of a table may take twice as many.
TRAINING_ROWS = 20_000_000
TRAINING_CELLS = 250_000_000  # Rows times columns, and again rows times features: 2 GB of float64.
LINE = 16 << 20  # Characters.


def check(amount: int, limit: int, what: str, advice: str = "Use a sample of its rows, or fewer columns.") -> None:
    """Refuse an `amount` above `limit`. `what` is a sentence with a `{}` for the limit.

    >>> check(5, 3, "The table has more than {} rows.", "Use fewer.")
    Traceback (most recent call last):
    ValueError: The table has more than 3 rows. Use fewer.
    """
    if amount > limit:
        raise ValueError(f"{what.format(f'{limit:,}')} {advice}")


def check_columns(columns: int) -> None:
    """Refuse a table that is too wide."""
    check(columns, COLUMNS, "The table has more than {} columns.")
