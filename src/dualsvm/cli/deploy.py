"""`dualsvm export` and `dualsvm warmup`."""

import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from dualsvm.cli.shared import check_output


def export(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file saved by train --model, or by dualsvm.save.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default, MODEL with the suffix .onnx.")] = None,
    float32: Annotated[
        bool, typer.Option("--float32", help="Take float32 rows, and give about five digits in a third of the time.")
    ] = False,
    interval: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Also give an interval that covers this share, such as 0.9.")
    ] = None,
) -> None:
    """Write a model as an ONNX graph, which runs without Python.

    Example: dualsvm export penguins.dsvm --out penguins.onnx
    """
    out = out or model.with_suffix(".onnx")
    check_output("export --out", out, model)

    import dualsvm
    from dualsvm.runtime.files import atomic

    fitted = dualsvm.load(model)
    exported = dualsvm.to_onnx(fitted, dtype="float32" if float32 else "float64", coverage=interval)
    with atomic(out) as file:
        file.write(exported.SerializeToString())
    print(f"Wrote {out}.", file=sys.stderr)
    if hasattr(fitted, "cleaning"):
        print("Its input is the cleaned features, not the table. Its metadata lists them.", file=sys.stderr)


def warmup(
    kernel: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Compile only this kernel. Repeat for more.")
    ] = None,
) -> None:
    """Compile everything now, for an image or a CI cache, so that no later run waits for it.

    Example: NUMBA_CACHE_DIR=/opt/compiled dualsvm warmup --kernel rbf
    """
    from tqdm import tqdm

    import dualsvm
    from dualsvm.kernels.formulas import NAMED
    from dualsvm.runtime.jit import cache_folders

    if unknown := set(kernel or ()) - set(NAMED):
        raise ValueError(f"There is no kernel {min(unknown)!r}. Choose from {', '.join(NAMED)}.")
    folder, *elsewhere = cache_folders()
    if elsewhere:
        raise ValueError(f"{folder} cannot be written. Set NUMBA_CACHE_DIR to another folder, now and in later runs.")
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as scratch:
        for model, X, y in tqdm(list(_trial_fits(kernel or list(NAMED))), "Compiling", leave=False, disable=None):
            model.set_params(n_jobs=2).fit(X, y)  # Threads have code of their own.
            for method in "predict", "decision_function":
                for rows in (X, X[:1]) if hasattr(model, method) else ():
                    getattr(model, method)(rows)
        dualsvm.write_libsvm_data(data := Path(scratch, "rows"), X, y)
        dualsvm.read_libsvm_data(data)
    print(f"The compiled code is in {folder}.", file=sys.stderr)


def _trial_fits(kernels: list[str]) -> Iterator[tuple[Any, Any, Any]]:
    """Estimators, rows and targets that take every route through the compiled code."""
    import numpy as np
    import scipy.sparse as sp

    import dualsvm

    random = np.random.default_rng(0)
    small = random.standard_normal((90, 3))
    narrow = random.standard_normal((1500, 3))
    dense = random.standard_normal((2500, 40))
    sparse = sp.random_array((1500, 2000), density=0.01, format="csr", rng=random)
    flags = (random.random((800, 60)) < 0.1).repeat(3, axis=0)  # Dense, but mostly zero, and with equal rows.
    pixels = random.integers(0, 17, (900, 40)).astype(float)  # Rows that fit in bytes have a tile of their own.
    for X in small, narrow, dense, pixels, flags, sparse:
        number = X @ random.standard_normal(X.shape[1])
        number = (number - number.mean()) / number.std() + random.standard_normal(len(number)) / 2
        two = number > 0
        three = np.digitize(number, [-0.5, 0.5])
        for name in kernels:
            yield dualsvm.SVC(kernel=name, probability=True), X, three
            yield dualsvm.SVC(kernel=name), X, two
            yield dualsvm.SVR(kernel=name), X, number
        for kind in dualsvm.NuSVC, dualsvm.LSSVC, dualsvm.OneClassSVM:
            yield kind(kernel=kernels[0]), X, three
        yield dualsvm.SVCCV(kernel=kernels[0], Cs=[1, 30], gammas=["scale"], cv=2), X, two
        yield dualsvm.SVC(kernel=kernels[0], max_support_vectors=20), X, three
        yield dualsvm.SVR(kernel=kernels[0], max_support_vectors=20), X, number
        if "laplace" in kernels:  # The first that the Auto models try.
            yield dualsvm.AutoSVC(cv=2), X[:400], two[:400]
            yield dualsvm.AutoSVR(cv=2), X[:400], number[:400]
        for options in (
            {},
            {"loss": "hinge"},
            {"penalty": "l1"},
            {"multi_class": "crammer_singer"},
            {"probability": True},
        ):
            yield dualsvm.LinearSVC(**options), X, three
        yield dualsvm.LinearSVR(), X, number
    wide = random.standard_normal((100, 200))
    yield dualsvm.SVC(kernel=kernels[0]), wide, np.arange(100) % 10  # The pairs share a stored matrix.
    yield dualsvm.LinearSVC(max_iter=1), sparse, np.arange(1500) % 150  # Many classes are scored in another way.
