"""`dualsvm predict`."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from .shared import Dates, Decimal, Encoding, ModelFile, Sheet, check_output, load_model


def predict(
    model: ModelFile,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A table with the model's columns, in any order.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a .csv or .tsv file, and print nothing.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy a column to the output. Repeat for more.")
    ] = None,
    decimal: Decimal = None,
    dates: Dates = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
) -> None:
    """Predict each row of a table, as CSV.

    Example: dualsvm predict penguins.dsvm new.csv --keep id --out answers.csv
    """
    check_output("--out", out, data, model)
    suffix = "" if out is None else out.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".parquet", ".json", ".gz", ".bz2", ".xz", ".zip"):
        raise ValueError(
            f"Predictions are written as plain text. Give --out a name that ends in .csv or .tsv, not {suffix}."
        )

    from tqdm import tqdm

    from ..formats.atomic import atomic
    from ..tables import Note, Spelling
    from ..tables.notes import recorded
    from ..tables.words import count
    from ..tables.writing import write_predictions

    fitted, notes = load_model(model), list[Note]()
    quiet = not sys.stderr.isatty() or (out is None and sys.stdout.isatty())

    def batches() -> Iterator[Any]:
        with tqdm(desc="Predicting", unit=" rows", unit_scale=True, delay=1, leave=False, disable=quiet) as bar:
            for batch in fitted.predictions(data, Spelling(decimal, dates, encoding, sheet), keep or (), notes):
                bar.update(len(batch))
                yield batch

    # Without a byte-order mark, Excel misreads text that is not ASCII.
    accents = not "".join(map(str, fitted.target.labels if fitted.target else ())).isascii()
    with recorded() as cautions, contextlib.nullcontext(sys.stdout.buffer) if out is None else atomic(out) as file:
        rows = write_predictions(batches(), file, "\t" if suffix == ".tsv" else ",", bom=accents and out is not None)
        file.flush()
    written = [] if out is None else [f"Wrote {count(rows, 'prediction')} to {out}."]
    for sentence in (*notes, *cautions, *written):
        print(sentence, file=sys.stderr)
