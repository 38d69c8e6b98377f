"""The options and checks that several commands have."""

import codecs
import contextlib
import json
import math
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    import polars as pl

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
Header = Annotated[
    bool | None,
    typer.Option("--header/--no-header", help="Whether a row names the columns.", rich_help_panel=_FILE),
]
AllRows = Annotated[
    bool, typer.Option("--all-rows", help="Skip no row as a total, units or a footnote.", rich_help_panel=_FILE)
]

# How each kind of output starts. Only a file that starts so may be replaced by it.
_KINDS = {
    "--model": ("a saved model", rb"\x89DUALSVM"),
    "--report": ("a report", rb"\s*<!DOCTYPE html>(?s:.*)dualsvm"),
    "--out": ("an earlier output", rb"(\xef\xbb\xbf)?row[,\t].*\b(prediction|role)\b"),
    "export --out": ("an earlier export", rb"(?s:.{4})dualsvm"),
}
# A spreadsheet runs a cell that starts like this, unless it is a number or only signs, as the labels "+" and "-" are.
_FORMULA = r"^\s*[=@+\-\uff1d\uff20\uff0b\uff0d]|^[\t\r]"
_HARMLESS = r"^([-+]+|[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?)$"


def check_output(option: str, output: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any work, an output that cannot be written, or would replace an input or another kind of file."""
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
    if option in _KINDS and output.is_file() and output.stat().st_size:
        kind, start = _KINDS[option]
        with open(output, "rb") as file:
            if not re.match(start, file.read(1 << 16)):
                raise ValueError(f"{option} {output} would replace a file that is not {kind}. Choose another name.")


def check_out(out: Path | None, *inputs: Path | None) -> None:
    """The same for `--out`, whose name must not promise another format than delimited text."""
    check_output("--out", out, *inputs)
    if out is not None and out.suffix.lower() in _NOT_TEXT:
        raise ValueError(f"--out writes plain text. Give it a name that ends in .csv or .tsv, not {out.suffix}.")


def write_out(batches: Iterable["pl.DataFrame"], out: Path | None) -> int:
    """Write frames as one table in UTF-8, to `out` or else to stdout. Return the number of rows."""
    from dualsvm.runtime.files import atomic

    rows = 0
    is_ascii = True
    with contextlib.nullcontext(sys.stdout.buffer) if out is None else tempfile.TemporaryFile() as body:
        for batch in batches:
            text = _as_csv(batch, "\t" if out and out.suffix.lower() == ".tsv" else ",", with_header=not rows)
            body.write(text.encode())
            rows += len(batch)
            is_ascii &= text.isascii()
        body.flush()
        if out is not None:
            body.seek(0)
            with atomic(out) as file:
                file.write(b"" if is_ascii else codecs.BOM_UTF8)  # Without it, Excel misreads accents.
                shutil.copyfileobj(body, file)
    return rows


def _as_csv(batch: "pl.DataFrame", separator: str, with_header: bool) -> str:
    """Delimited text that a spreadsheet shows, and never runs."""
    import polars as pl

    from dualsvm.tables.columns import as_text

    def inert(cells: pl.Series) -> pl.Series:
        risky = cells.str.contains(_FORMULA) & ~cells.str.contains(_HARMLESS)
        return ("'" + cells).zip_with(risky, cells) if risky.any() else cells

    header = pl.DataFrame([inert(pl.Series(batch.columns)).to_list()], orient="row")
    cells = pl.DataFrame({str(j): c if c.dtype.is_numeric() else inert(as_text(c)) for j, c in enumerate(batch)})
    parts = (header, cells) if with_header else (cells,)
    return "".join(part.write_csv(separator=separator, include_header=False) for part in parts)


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
