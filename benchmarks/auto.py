"""The default model of `dualsvm train` against CatBoost's defaults, on the same rows.

    python benchmarks/auto.py DATA_FOLDER [--tune] [NAME ...]

The error is the share of wrong labels, or the RMSE. Up to 8,000 rows are trained on, and half as many are held out.
"""

import sys
import time
import warnings
from pathlib import Path

import catboost
import numpy as np
import pandas as pd
from common import geometric_mean, print_header, print_row

from dualsvm import tables

CLASSES, QUANTITY = "classification", "regression"
SETS = {  # Each table's target and task.
    "Tables that the search was designed on": {
        "bank": ("deposit", CLASSES),
        "employee": ("left", CLASSES),
        "juice": ("Purchase", CLASSES),
        "wine": ("quality", QUANTITY),
        "bike": ("cnt", QUANTITY),
        "diamond": ("Price", QUANTITY),
        "insurance": ("charges", QUANTITY),
        "concrete": ("strength", QUANTITY),
        "california_housing": ("y", QUANTITY),
        "casp": ("y", QUANTITY),
        "spambase": ("y", CLASSES),
        "covtype_15k": ("y", CLASSES),
        "pendigits": ("y", CLASSES),
        "dna": ("y", CLASSES),
    },
    "Others": {
        "abalone": ("y", QUANTITY),
        "ijcnn1_12col": ("y", CLASSES),
        "skin": ("y", CLASSES),
        "sleep": ("y", CLASSES),
    },
}


def split(folder, name):
    if (path := Path(folder, f"{name}.npz")).exists():
        arrays = np.load(path)
        frame = pd.DataFrame(arrays["X"]).add_prefix("x").assign(y=arrays["y"])
    else:
        frame = pd.read_csv(Path(folder, "tables", f"{name}.csv.gz"), sep=None, engine="python")
    frame = frame.sample(frac=1, random_state=0)[:12_000]
    return frame[len(frame) // 3 :], frame[: len(frame) // 3]


def ours(train, test, target, task, tune):
    run = tables.train(train, target, test=test, task=task, tune=tune)
    metrics = run.evaluation.metrics
    return metrics["rmse"] if task == QUANTITY else 1 - metrics["accuracy"], run.seconds


def peer(train, test, target, task):
    categories = list(train.drop(columns=target).select_dtypes(exclude="number"))
    X, new = (part.drop(columns=target).fillna(dict.fromkeys(categories, "")) for part in (train, test))
    kind = catboost.CatBoostRegressor if task == QUANTITY else catboost.CatBoostClassifier
    start = time.perf_counter()
    model = kind(verbose=0, allow_writing_files=False, cat_features=categories).fit(X, train[target])
    seconds = time.perf_counter() - start
    answers, truth = model.predict(new).ravel(), test[target].to_numpy()
    return np.sqrt(np.mean((answers - truth) ** 2)) if task == QUANTITY else np.mean(answers != truth), seconds


def main(folder, *words):
    tune, names = "--tune" in words, set(words) - {"--tune"}
    warnings.simplefilter("ignore")
    for name, (target, task) in ("spambase", ("y", CLASSES)), ("abalone", ("y", QUANTITY)):  # Load the compiled code.
        ours(*(part[:1000] for part in split(folder, name)), target, task, tune=False)
    for title, jobs in SETS.items():
        if not (chosen := [name for name in jobs if name in names or not names]):
            continue
        print(f"{title}\n")
        print_header("table", "error", "over CatBoost's", "seconds", "over CatBoost's")
        ratios = []
        for name in chosen:
            job = *split(folder, name), *jobs[name]
            error, seconds = here = ours(*job, tune)
            ratios.append(np.divide(here, peer(*job)))
            print_row(name, float(error), ratios[-1][0], seconds, ratios[-1][1])
        errors, times = zip(*ratios)
        print_row("geometric mean", "", geometric_mean(errors), "", geometric_mean(times))
        print()


if __name__ == "__main__":
    main(*sys.argv[1:])
