"""`dualsvm explain`."""

import sys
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


def explain(
    model: ModelFile,
    data: Annotated[
        Path | None, typer.Argument(metavar="DATA", help="The table that it was trained on; with --row, any table.")
    ] = None,
    example: Annotated[str | None, typer.Option(metavar="NAME", help="In place of DATA, as for train.")] = None,
    row: Annotated[
        int | None, typer.Option(metavar="N", help="Explain the prediction for this row, numbered as by predict.")
    ] = None,
    pair: Annotated[
        tuple[str, str] | None, typer.Option(metavar="A B", help="With many classes: the machine for these two.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each row's multiplier and role to a .csv or .tsv file.")
    ] = None,
    json: Json = False,
    decimal: Decimal = None,
    dates: Dates = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    header: Header = None,
    all_rows: AllRows = False,
) -> None:
    """Show a saved model's multipliers and check that they are optimal, or explain one prediction.

    Example: dualsvm explain penguins.dsvm penguins.csv --row 12
    """
    if (data is None) == (example is None):
        raise typer.BadParameter("give either a DATA file or --example, as to train.")
    if row is not None and (pair or out):
        raise typer.BadParameter("--pair and --out are about the training rows, so they do not go with --row.")
    check_out(out, data, model)

    from dualsvm import tables
    from dualsvm.explanation import Explanation, saved
    from dualsvm.tables.messages import recorded

    table = load_model(model)
    spelling = tables.ReadOptions(decimal, dates, encoding, sheet, header, all_rows)
    source: Any = data if example is None else tables.example(example)[0]
    found: Any
    with recorded() as cautions:
        if row is None:
            found = Explanation(saved.with_training_rows(table, source, spelling))
        else:
            found = saved.explain_row(table, source, spelling, row)
    for sentence in cautions:
        print(sentence, file=sys.stderr)
    if pair:
        found = found.pair(*(_label(name, found.fitted.labels) for name in pair))
    if out is not None:
        write_out([found.to_frame()], out)
    if json:
        print_json(found.to_json())
    else:
        print(found)


def _label(name: str, labels: list[Any]) -> Any:
    from dualsvm.tables.columns import Cells, Column
    from dualsvm.tables.messages import listing, quote

    (at,) = Cells(Column("label", "category"), None, (name,)).places_in(list(map(str, labels)))
    if at is not None:
        return labels[at]
    classes = f"Its classes are {listing(labels, most=12)}." if labels else "It is no classifier."
    raise ValueError(f"The model has no class {quote(name)}. {classes}")
