"""The searches against a plain grid search, and the open search against LIBSVM's usual grid.

    python benchmarks/search.py [DATA_FOLDER] [PART ...]

The parts are grid (against GridSearchCV over our estimator), peer (over scikit-learn's too), wide, open and guide.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import sklearn.svm
from common import generated, geometric_mean, load, print_header, print_row
from sklearn import datasets
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import MinMaxScaler, scale

import dualsvm

CS, WIDTHS = 4.0 ** np.arange(-1, 5), 4.0 ** np.arange(-2.5, 2)  # gamma is a width over the number of features.
LIBSVM_GRID = {"Cs": 2.0 ** np.arange(-5, 16, 2), "gammas": 2.0 ** np.arange(-15, 4, 2)}
CACHE = 2000


def timed(model, X, y):
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start, model


def data(folder, name, rows=None):
    """The estimator's name, the rows and the targets. Regression targets are z-scored."""
    if name in ("classes", "numbers"):
        X, t = generated(rows, 8)
        return ("SVR", X, scale(t)) if name == "numbers" else ("SVC", X, t > 0)
    if name == "wide":
        X, t = generated(rows, 400)
        return "SVC", X, t > 0
    if name in ("digits", "breast_cancer", "wine"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        return "SVC", scale(X), y
    X, y = load(folder, name, rows)
    return ("SVR", X, scale(y.astype(float))) if name in ("abalone", "california_housing") else ("SVC", X, y)


def race(folder, sets, with_peer):
    """A 6 x 5 grid with 5 folds."""
    print_header(
        "data", "search, s", "GridSearchCV over ours, s", "ratio", "over scikit-learn, s", "ratio", "score gap"
    )
    ratios = []
    for name, rows in sets:
        kind, X, y = data(folder, name, rows)
        grid = {"C": CS, "gamma": WIDTHS / X.shape[1]}
        search = getattr(dualsvm, f"{kind}CV")(Cs=CS, gammas=grid["gamma"], cv=5, cache_size=CACHE)
        rivals = [
            GridSearchCV(getattr(module, kind)(cache_size=CACHE), grid, n_jobs=2)
            for module in (dualsvm, sklearn.svm)[: 1 + with_peer]
        ]
        for model in (search, rivals[0]):  # Load the compiled code, and start the worker processes.
            model.fit(X[:500], y[:500])
        seconds, *others = (timed(model, X, y)[0] for model in (search, *rivals))
        gap = np.abs(search.cv_results_["mean_test_score"] - rivals[-1].cv_results_["mean_test_score"]).max()
        ratios.append([other / seconds for other in others])
        cells = [cell for other in others for cell in (other, other / seconds)]
        print_row(name, seconds, *cells, *["-", "-"] * (not with_peer), gap)
    print("Geometric means:", *(f"{geometric_mean(column):.2f}" for column in zip(*ratios)), "\n")


def open_search(folder, sets):
    """Half of the rows are held out."""
    print_header("data", "points", "open, s", "110 points, s", "share", "open, held out", "110 points, held out")
    results = []
    for name, rows in sets:
        kind, X, y = data(folder, name, rows)
        X, X_test, y, y_test = train_test_split(X, y, test_size=0.5, random_state=0)
        search = getattr(dualsvm, f"{kind}CV")
        search(Cs=2, gammas=1).fit(X, y)
        (quick, found), (slow, grid) = (timed(search(**given), X, y) for given in ({}, LIBSVM_GRID))
        results.append((quick, slow, quick / slow, found.score(X_test, y_test), grid.score(X_test, y_test)))
        print_row(name, len(found.cv_results_["params"]), *results[-1][:3], *(f"{x:.4f}" for x in results[-1][3:]))
    quick, slow, shares, ours, theirs = np.array(results).T
    print(f"Share of the time: {quick.sum() / slow.sum():.2f} in all, geometric mean {geometric_mean(shares):.2f}.")
    print(f"Mean held-out score: {ours.mean():.4f} against {theirs.mean():.4f}.\n")


def guide(folder):
    """The examples of Hsu, Chang and Lin's practical guide, scaled to [-1, 1] as there."""
    print_header("data", "SVC()", "SVCCV()", "seconds")
    for name in ("svmguide1", "svmguide3"):
        X, y, X_test, y_test = datasets.load_svmlight_files([f"{folder}/{name}", f"{folder}/{name}.t"])
        scaler = MinMaxScaler((-1, 1)).fit(X.toarray())
        X, X_test = scaler.transform(X.toarray()), scaler.transform(X_test.toarray())
        seconds, found = timed(dualsvm.SVCCV(), X, y)
        print_row(name, *(f"{m.score(X_test, y_test):.2%}" for m in (dualsvm.SVC().fit(X, y), found)), seconds)


def main(arguments):
    folder = arguments.pop(0) if arguments and Path(arguments[0]).is_dir() else None
    parts = arguments or ["peer", "wide", "open", "guide"]
    if folder:
        given = [("spambase", None), ("pendigits", None), ("abalone", None), ("ijcnn1_12col", 10_000)]
        wide = [("madelon", None), ("fashion_mnist", 2000)]
        names = ("spambase", "pendigits", "ijcnn1_12col", "covtype_15k", "dna", "shuttle", "a9a", "california_housing")
        unknown = [(name, 1500 if name == "california_housing" else 4000) for name in names]
    else:
        given, wide = [("classes", 3000), ("numbers", 1500), ("digits", None)], [("wide", 2000)]
        unknown = [("classes", 3000), ("numbers", 1200), ("digits", None), ("breast_cancer", None), ("wine", None)]
    jobs = {
        "grid": lambda: race(folder, given, False),
        "peer": lambda: race(folder, given, True),
        "wide": lambda: race(folder, wide, False),
        "open": lambda: open_search(folder, unknown),
        "guide": lambda: folder and guide(folder),
    }
    warnings.simplefilter("ignore")  # A grid has useless corners.
    for part in parts:
        jobs[part]()


if __name__ == "__main__":
    main(sys.argv[1:])
