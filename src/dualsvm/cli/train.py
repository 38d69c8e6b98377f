"""`dualsvm train`."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from dualsvm.cli.shared import AllRows, Dates, Decimal, Encoding, Header, Json, Sheet, check_output, print_json


def _option(panel: str, metavar: str | None, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel)


def train(
    data: Annotated[
        Path | None, typer.Argument(metavar="DATA", help="A CSV, TSV, space-separated, xlsx, Parquet or LIBSVM file.")
    ] = None,
    target: Annotated[
        str | None, typer.Option("--target", "-t", metavar="COLUMN", help="The column to predict.")
    ] = None,
    example: Annotated[
        str | None, typer.Option(metavar="NAME", help="In place of DATA: breast-cancer, iris, wine or digits.")
    ] = None,
    model: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the model here.")] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an HTML page that walks through the run.")
    ] = None,
    task: Annotated[
        Literal["classification", "regression", "outliers"] | None,
        typer.Option(
            "--task", metavar="TASK", help="classification, regression or outliers. By default the target decides."
        ),
    ] = None,
    json: Json = False,
    drop: Annotated[list[str] | None, _option("Columns", "COLUMN", "Leave a column out. Repeat for more.")] = None,
    number: Annotated[list[str] | None, _option("Columns", "COLUMN", "Use a column as numbers.")] = None,
    category: Annotated[list[str] | None, _option("Columns", "COLUMN", "Use a column as categories.")] = None,
    text: Annotated[list[str] | None, _option("Columns", "COLUMN", "Use a column as free text.")] = None,
    missing: Annotated[
        list[str] | None, _option("Columns", "TEXT", "What marks a missing value, in place of all guesses. Repeat it.")
    ] = None,
    match_case: Annotated[
        bool | None, _option("Columns", None, "Whether a and A are two categories.", "--match-case/--ignore-case")
    ] = None,
    group: Annotated[str | None, _option("Evaluation", "COLUMN", "Keep the rows of each value together.")] = None,
    time: Annotated[str | None, _option("Evaluation", "COLUMN", "Test on the latest rows by this column.")] = None,
    split: Annotated[
        Literal["random", "group", "time"] | None,
        _option("Evaluation", "KIND", "random, group or time. By default the rows decide."),
    ] = None,
    refit: Annotated[
        bool, _option("Evaluation", None, "Fit on all the rows in the end, or keep the evaluated model.")
    ] = True,
    test: Annotated[Path | None, _option("Evaluation", "FILE", "Evaluate on this file; train on all of DATA.")] = None,
    test_size: Annotated[
        float | None, _option("Evaluation", "SHARE", "Rows to hold out: 0.2, or of a small table each in turn.")
    ] = None,
    seed: Annotated[int, _option("Evaluation", "N", "Decides which rows are held out.")] = 0,
    kernel: Annotated[
        str | None, _option("Model", "NAME", "Fit a plain SVM with this kernel: rbf, linear, poly, laplace, ...")
    ] = None,
    tune: Annotated[
        bool, _option("Model", None, "Search harder; with --kernel, for its C, gamma and epsilon.", "--tune")
    ] = False,
    C: Annotated[float | None, _option("Model", "X", "The price of an error. Higher fits closer.", "--C", "-C")] = None,
    gamma: Annotated[
        str | None, _option("Model", "X", "A number, scale (the default) or auto. Higher is more local.")
    ] = None,
    degree: Annotated[int, _option("Model", "N", "The power of poly and anova.")] = 3,
    coef0: Annotated[float, _option("Model", "X", "The constant of poly and sigmoid.")] = 0.0,
    epsilon: Annotated[
        float | None, _option("Model", "X", "Regression: the free error, in standard deviations; 0.1 by default.")
    ] = None,
    nu: Annotated[float, _option("Model", "SHARE", "Outliers: the most to flag among the training rows.")] = 0.05,
    balanced: Annotated[bool, _option("Model", None, "Weigh each class alike, however rare.", "--balanced")] = False,
    probability: Annotated[
        bool, _option("Model", None, "Also learn each class's probability.", "--probability")
    ] = False,
    max_support_vectors: Annotated[
        int | None, _option("Model", "N", "The most rows that the model may hold. Fewer are quicker.")
    ] = None,
    jobs: Annotated[int | None, _option("Model", "N", "Threads; all cores by default.")] = None,
    max_time: Annotated[float | None, _option("Model", "SECONDS", "Stop the fit after this long.")] = None,
    backend: Annotated[
        Literal["cpu", "cuda", "dask"] | None,
        _option("Model", "NAME", "Where to fit: cpu (the default), cuda or dask."),
    ] = None,
    scheduler: Annotated[str | None, _option("Model", "ADDRESS", "Fit on the Dask cluster at this address.")] = None,
    decimal: Decimal = None,
    dates: Dates = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    header: Header = None,
    all_rows: AllRows = False,
) -> None:
    """Train a model on a table, and evaluate it on rows that it has not seen.

    Example: dualsvm train penguins.csv --target species --model penguins.dsvm
    """
    if (data is None) == (example is None):
        raise typer.BadParameter("give either a DATA file or --example, such as --example iris.")
    if test is not None and test_size is not None:
        raise typer.BadParameter("give either --test or --test-size.")
    check_output("--model", model, data, test)
    check_output("--report", report, data, test)
    _check_kernel(kernel)
    kernel_gamma = None if gamma is None else _gamma(gamma)
    if report is not None:
        if model is not None and report.resolve() == model.resolve():
            raise typer.BadParameter("--model and --report name the same file.")
        from dualsvm.explanation.report import check_installed, write_report

        check_installed()

    import dualsvm
    from dualsvm import tables
    from dualsvm.cli import display

    source: Any = data
    if example is not None:
        source, usual = tables.example(example)
        target, drop = (target, [*(drop or ()), usual]) if task == "outliers" else (target or usual, drop)
    with connected(backend, scheduler) as where:
        run = tables.train(
            source,
            target,
            test=test,
            task=task,
            kernel=kernel,
            tune=tune,
            C=C,
            gamma=kernel_gamma,
            degree=degree,
            coef0=coef0,
            epsilon=epsilon,
            nu=nu,
            balanced=balanced,
            probability=probability,
            drop=drop or (),
            numbers=number or (),
            categories=category or (),
            texts=text or (),
            missing=missing,
            match_case=match_case,
            max_support_vectors=max_support_vectors,
            split=split,
            group=group,
            time=time,
            refit=refit,
            test_size=test_size,
            seed=seed,
            n_jobs=jobs,
            max_time=max_time,
            backend=where,
            verbose=sys.stderr.isatty() and not json,
            spelling=tables.ReadOptions(decimal, dates, encoding, sheet, header, all_rows),
        )
    run = replace(run, source=example or run.source)
    if model is not None:
        dualsvm.save(run.model, model)
    if report is not None:
        with display.working("Drawing the report", show=not json):
            write_report(run, report)
    if json:
        print_json(run.to_json())
    else:
        display.show_run(run, model)
        if report is not None:
            print(f"\nWrote the report to {report}.")


def _check_kernel(name: str | None) -> None:
    from dualsvm.kernels.formulas import NAMED

    if name is not None and name not in NAMED:
        raise typer.BadParameter(f"{name!r} is not one of {', '.join(NAMED)}.", param_hint="--kernel")


def _gamma(text: str) -> float | str:
    try:
        return text if text in ("scale", "auto") else float(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a number, scale or auto.", param_hint="--gamma") from None


@contextlib.contextmanager
def connected(backend: str | None, scheduler: str | None) -> Iterator[str]:
    """Yield the name of the back end that the options ask for, ready to use."""
    backend = backend or ("cpu" if scheduler is None else "dask")
    if (backend == "dask") != (scheduler is not None):
        raise typer.BadParameter("--backend dask and --scheduler ADDRESS go together.")
    if backend == "cuda":
        from dualsvm.gram.cuda import gpu

        try:
            gpu()
        except RuntimeError as error:
            raise typer.BadParameter(str(error), param_hint="--backend") from None
    if scheduler is None:
        yield backend
        return
    from dualsvm.gram.dask import need_dask

    need_dask()
    from distributed import Client

    try:
        client = Client(scheduler)
    except (OSError, ValueError) as error:
        raise typer.BadParameter(
            f"no Dask scheduler answers at {scheduler}: {error}", param_hint="--scheduler"
        ) from None
    with client:
        yield backend
