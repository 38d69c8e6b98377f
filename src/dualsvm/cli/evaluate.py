"""`dualsvm evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from dualsvm.cli.shared import Dates, Decimal, Encoding, Json, ModelFile, Sheet, load_model, print_json


def evaluate(
    model: ModelFile,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="Rows that the model has not seen, with their target.")],
    json: Json = False,
    decimal: Decimal = None,
    dates: Dates = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
) -> None:
    """Score a saved model on a table that has the true answers.

    Example: dualsvm evaluate penguins.dsvm next-year.csv
    """
    from dualsvm.cli import display
    from dualsvm.tables import Note, Spelling
    from dualsvm.tables.notes import recorded

    fitted, notes = load_model(model), list[Note]()
    with recorded() as cautions, display.working("Evaluating", show=not json):
        evaluation = fitted.evaluate(data, Spelling(decimal, dates, encoding, sheet), notes)
    if json:
        print_json(evaluation.to_json() | {"notes": [note._asdict() for note in notes], "warnings": cautions})
    else:
        display.show_evaluation(evaluation, notes, cautions)
