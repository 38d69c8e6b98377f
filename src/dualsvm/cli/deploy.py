"""`dualsvm export` and `dualsvm warmup`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from dualsvm.cli.shared import check_output


def export(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file saved by train --model, or by dualsvm.save.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default, MODEL with the suffix .onnx.")] = None,
    float32: Annotated[
        bool, typer.Option("--float32", help="Take float32 rows, and give about five digits in a third of the time.")
    ] = False,
) -> None:
    """Write a model as an ONNX graph, which runs without Python.

    Example: dualsvm export penguins.dsvm --out penguins.onnx
    """
    out = out or model.with_suffix(".onnx")
    check_output("--out", out, model)

    import dualsvm
    from dualsvm.runtime.files import atomic

    fitted = dualsvm.load(model)
    exported = dualsvm.to_onnx(fitted, dtype="float32" if float32 else "float64")
    with atomic(out) as file:
        file.write(exported.SerializeToString())
    print(f"Wrote {out}.", file=sys.stderr)
    if hasattr(fitted, "cleaning"):
        print("Its input is the cleaned features, not the table. Its metadata lists them.", file=sys.stderr)
