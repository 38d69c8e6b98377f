"""`dualsvm predict` and `dualsvm evaluate`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from dualsvm.cli.shared import (
    AllRows,
    Dates,
    Decimal,
    Encoding,
    Header,
    Json,
    ModelFile,
    Sheet,
    check_out,
    load_model,
    print_json,
    write_out,
)

LIGHT_BYTES = 20 << 20  # A larger model would be read twice in vain.
LIGHT_WORK = 3e8  # Bytes of data times support vectors that NumPy answers in about the time of those imports.


def predict(
    model: ModelFile,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A table with the model's columns, in any order.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a .csv or .tsv file, and print nothing.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy a column to the output. Repeat for more.")
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="X", help="Answer the second of two classes from this probability or decision value on."),
    ] = None,
    interval: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Add a low and a high value that hold the truth this often.")
    ] = None,
    flag: Annotated[bool, typer.Option("--flag", help="Name each row's columns outside the training range.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Accept short rows, and blank or unknown columns.")] = False,
    decimal: Decimal = None,
    dates: Dates = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    header: Header = None,
    all_rows: AllRows = False,
) -> None:
    """Predict each row of a table, as CSV.

    Example: dualsvm predict penguins.dsvm new.csv --keep id --out answers.csv
    """
    check_out(out, data, model)

    from tqdm import tqdm

    from dualsvm.tables import Note, ReadOptions
    from dualsvm.tables.messages import count, recorded

    fitted = (interval is None and _light_model(model, data)) or load_model(model)
    notes = list[Note]()
    spelling = ReadOptions(decimal, dates, encoding, sheet, header, all_rows)
    quiet = not sys.stderr.isatty() or (out is None and sys.stdout.isatty())

    def batches() -> Iterator[Any]:
        with tqdm(desc="Predicting", unit=" rows", unit_scale=True, delay=1, leave=False, disable=quiet) as bar:
            for batch in fitted.predictions(
                data, spelling, keep or (), notes, threshold=threshold, interval=interval, flag=flag, force=force
            ):
                bar.update(len(batch))
                yield batch

    with recorded() as cautions:
        rows = write_out(batches(), out)
    written = [] if out is None else [f"Wrote {count(rows, 'prediction')} to {out}."]
    for sentence in (*notes, *cautions, *written):
        print(sentence, file=sys.stderr)


def _light_model(path: Path, data: Path) -> Any:
    """The model on NumPy alone, if `data` is so small that loading scikit-learn and Numba would take longer."""
    from dualsvm.model import file
    from dualsvm.model.predictor import from_record
    from dualsvm.tables import TableModel

    if not data.is_file() or path.stat().st_size > LIGHT_BYTES:
        return None
    record = file.read(path, from_record)
    if not isinstance(record, dict) or record.get("$") != "table":
        return None
    model = TableModel.from_state(record.get("state"))
    return model if data.stat().st_size * len(model.estimator.model.support) <= LIGHT_WORK else None


def evaluate(
    model: ModelFile,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="Rows that the model has not seen, with their target.")],
    json: Json = False,
    decimal: Decimal = None,
    dates: Dates = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    header: Header = None,
    all_rows: AllRows = False,
) -> None:
    """Score a saved model on a table that has the true answers.

    Example: dualsvm evaluate penguins.dsvm next-year.csv
    """
    from dualsvm.cli import display
    from dualsvm.tables import Note, ReadOptions
    from dualsvm.tables.messages import recorded

    fitted = _light_model(model, data) or load_model(model)
    notes = list[Note]()
    with recorded() as cautions, display.working("Evaluating", show=not json):
        evaluation = fitted.evaluate(data, ReadOptions(decimal, dates, encoding, sheet, header, all_rows), notes)
    if json:
        print_json(evaluation.to_json() | {"notes": [note._asdict() for note in notes], "warnings": cautions})
    else:
        display.show_evaluation(evaluation, notes, cautions)
