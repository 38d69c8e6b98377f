"""Reading and cleaning against pandas with a ColumnTransformer, and the memory of `predict` on long files.

    python benchmarks/tables.py [DATA_FOLDER]

pandas is told the separator, the decimal mark and each column's kind. We are told only the target.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from common import best_time, print_header, print_row
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from dualsvm.tables import Options, fit_cleaning
from dualsvm.tables.dataset import read_dataset


def numeric(rows, columns):
    X = np.random.default_rng(0).normal(size=(rows, columns)).round(4)
    return pl.DataFrame(X).with_columns(y=pl.Series(np.where(X[:, 0] + X[:, 1] > 0, "yes", "no")))


def mixed(rows):
    """Eight numbers with holes, four categories and a date."""
    rng, table = np.random.default_rng(1), numeric(rows, 8)
    holes = [pl.when(pl.Series(rng.random(rows) > 0.02)).then(f"column_{j}") for j in range(2, 8)]
    groups = {
        f"group {k}": pl.Series([f"kind {i}" for i in range(k)]).gather(rng.integers(k, size=rows))
        for k in (2, 3, 6, 12)
    }
    return table.with_columns(*holes, **groups, day=pl.Series(rng.integers(18000, 20000, rows)).cast(pl.Date))


def ours(path, target):
    values = read_dataset(path, target, Options()).values
    return fit_cleaning(values).transform(values)


def theirs(path, kinds, read, settings):
    table = read(path, **settings)
    named = {kind: [name for name in kinds if kinds[name] == kind] for kind in ("number", "date", "category")}
    for name in named["date"]:
        table[name] = pd.to_datetime(table[name]).astype("int64")
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    steps = [("x", numbers, named["number"] + named["date"]), ("c", OneHotEncoder(), named["category"])]
    return ColumnTransformer(steps, sparse_threshold=0).fit_transform(table)


def files(folder, scratch):
    """A title, a file, its target, and how pandas is to read it."""
    if folder:
        yield "crx.data", folder / "crx.data", "A16", pd.read_csv, {"na_values": "?"}
        yield "penguins_raw.csv", folder / "penguins_raw.csv", "Species", pd.read_csv, {}
    path = scratch / "table"
    for rows in (1000, 30_000, 1_000_000):
        mixed(rows).write_csv(path)
        yield f"mixed, {rows:,} rows", path, "y", pd.read_csv, {}
    table = mixed(200_000)
    table.write_csv(path, separator=";", decimal_comma=True)
    yield "mixed, 200,000 rows, decimal commas", path, "y", pd.read_csv, {"sep": ";", "decimal": ","}
    table.write_csv(path, null_value="?", quote_style="non_numeric")
    yield "mixed, 200,000 rows, quotes and ?", path, "y", pd.read_csv, {"na_values": "?"}
    table.write_parquet(path)
    yield "mixed, 200,000 rows, Parquet", path, "y", pd.read_parquet, {}
    mixed(10_000).write_excel(path.with_suffix(".xlsx"))
    yield "mixed, 10,000 rows, xlsx", path.with_suffix(".xlsx"), "y", pd.read_excel, {}
    for rows, columns in ((200_000, 20), (5000, 800), (100, 5000)):
        numeric(rows, columns).write_csv(path)
        yield f"numbers, {rows:,} x {columns:,}", path, "y", pd.read_csv, {}


def race(title, path, target, read, settings):
    cleaning = fit_cleaning(read_dataset(path, target, Options()).values)
    kinds = {column.name: column.kind for column in cleaning.columns}
    (us, X), (them, Z) = (
        best_time(lambda: ours(path, target), 0.5),
        best_time(lambda: theirs(path, kinds, read, settings), 0.5),
    )
    # The same features, in another order.
    np.testing.assert_allclose(np.sort(np.abs(X).sum(0)), np.sort(np.abs(Z).sum(0)), rtol=1e-6)
    print_row(title, us, them, them / us)


def command(*arguments):
    """The seconds and the peak megabytes of `dualsvm ARGUMENTS`. Linux only."""
    code = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
    code += "; from dualsvm.cli.main import main; main()"
    start = time.perf_counter()
    status = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, check=True
    )
    return time.perf_counter() - start, int(status.stdout.split("VmHWM:")[1].split()[0]) // 1024


def main(folder):
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        print_header("Table", "dualsvm (s)", "pandas and scikit-learn (s)", "Ratio")
        for job in files(folder, scratch):
            race(*job)
        print()
        print_header("Rows for `dualsvm predict`", "Seconds", "Peak memory (MB)")
        mixed(2000).write_csv(scratch / "rows.csv")
        command("train", scratch / "rows.csv", "--target", "y", "--model", scratch / "model")
        for rows in (1000, 1_000_000, 3_000_000):
            mixed(rows).write_csv(scratch / "rows.csv")
            print_row(
                f"{rows:,}", *command("predict", scratch / "model", scratch / "rows.csv", "--out", scratch / "out")
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else None)
