"""The options and checks that several commands have."""

import json
import math
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from dualsvm.tables import TableModel

_NOT_TEXT = (".xlsx", ".xls", ".ods", ".parquet", ".json", ".html", ".gz", ".bz2", ".xz", ".zip")
_FILE = "If the file is ambiguous"
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file saved by train --model.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Decimal = Annotated[
    Literal["point", "comma"] | None,
    typer.Option(metavar="MARK", help="The decimal mark: point or comma.", rich_help_panel=_FILE),
]
Dates = Annotated[
    Literal["day-first", "month-first"] | None,
    typer.Option(metavar="ORDER", help="How to read 03/04/2024: day-first or month-first.", rich_help_panel=_FILE),
]
Encoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="If not UTF-8, UTF-16 or Windows-1252: cp1251, gbk, ...", rich_help_panel=_FILE),
]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.", rich_help_panel=_FILE)]


def check_output(option: str, output: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any work is done, an output that would replace an input or that cannot be written."""
    if output is None:
        return
    for path in inputs:
        if path is not None and output.exists() and path.exists() and output.samefile(path):
            raise ValueError(f"{option} {output} would overwrite the input {path}. Choose another name.")
    folder = Path(os.path.realpath(output)).parent
    if output.is_dir():
        raise ValueError(f"{option} {output} is a folder. Give the name of a file.")
    if not output.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ValueError(f"{option} {output}: its folder {'is read-only' if folder.is_dir() else 'does not exist'}.")


def check_out(out: Path | None, *inputs: Path | None) -> None:
    """The same for `--out`, whose name must not promise another format than delimited text."""
    check_output("--out", out, *inputs)
    if out is not None and out.suffix.lower() in _NOT_TEXT:
        raise ValueError(f"--out writes plain text. Give it a name that ends in .csv or .tsv, not {out.suffix}.")


def write_out(batches: Iterable[Any], out: Path | None, model: "TableModel") -> int:
    """Write Polars frames as one table, to `out` or else to stdout. Return the number of rows."""
    from dualsvm.runtime.files import atomic
    from dualsvm.tables.model import write_predictions

    if out is None:
        rows = write_predictions(batches, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return rows
    # Without a byte-order mark, Excel misreads text that is not ASCII.
    accents = not "".join(map(str, model.target.labels if model.target else ())).isascii()
    with atomic(out) as file:
        return write_predictions(batches, file, "\t" if out.suffix.lower() == ".tsv" else ",", bom=accents)


def load_model(path: Path) -> "TableModel":
    """A model saved by `train`."""
    import dualsvm

    model = dualsvm.load(path)
    if not isinstance(model, dualsvm.tables.TableModel):
        raise ValueError(f"{path} holds a bare {type(model).__name__}, which knows no columns. Use it from Python.")
    return model


def print_json(result: dict[str, Any]) -> None:
    """Print strict JSON, in which a number that is not finite is null."""

    def strict(x: Any) -> Any:
        if isinstance(x, dict):
            return {name: strict(value) for name, value in x.items()}
        if isinstance(x, list):
            return list(map(strict, x))
        return None if isinstance(x, float) and not math.isfinite(x) else x

    print(json.dumps(strict(result), indent=2))
