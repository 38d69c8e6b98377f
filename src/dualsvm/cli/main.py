"""The `dualsvm` command. Whatever is slow to import is imported inside a command, so that `--help` is quick."""

import os
import sys
from typing import Annotated

import typer

from dualsvm import __version__
from dualsvm.cli.deploy import export, warmup
from dualsvm.cli.explain import explain
from dualsvm.cli.play import play
from dualsvm.cli.predict import evaluate, predict
from dualsvm.cli.train import train
from dualsvm.runtime import tune_process

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
for command in (train, predict, evaluate, explain, play, export, warmup):
    app.command()(command)


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """Support vector machines for a table: train one, see how good it is, and use it.

    Try it: dualsvm train --example breast-cancer
    """
    if version or context.invoked_subcommand is None:
        typer.echo(f"dualsvm {__version__}" if version else context.get_help())
        raise typer.Exit


def run(arguments: list[str]) -> int:
    """Run a command and return its exit status. Every error is one line on stderr.

    >>> run(["--version"])  # doctest: +ELLIPSIS
    dualsvm ...
    0
    """
    try:
        return app(arguments, prog_name="dualsvm", standalone_mode=False) or 0
    except typer.Abort:
        return 130
    except Exception as error:
        if os.environ.get("DUALSVM_TRACEBACK"):
            raise
        print("dualsvm: error:", " ".join(_cause(error).split()), file=sys.stderr)
        return getattr(error, "exit_code", 1)


def main() -> None:
    """The entry point."""
    tune_process()
    for stream in (sys.stdout, sys.stderr):  # A name that the terminal cannot show must not stop the command.
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(run(sys.argv[1:]))


def _cause(error: Exception) -> str:
    if hasattr(error, "format_message"):  # A mistake in the options.
        return error.format_message()
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError) and not (type(error) is MemoryError and error.args):  # Not one of ours.
        return "There is not enough memory. Use fewer rows or columns."
    if isinstance(error, ValueError | OSError | ImportError | MemoryError):
        return str(error)
    return f"{type(error).__name__}: {error} (set DUALSVM_TRACEBACK=1 to see where)"
