"""What the benchmarks share: data, timing, peers and tables."""

import importlib.util
import time
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import scale


def load(folder, name, rows=None, form="scaled"):
    """Shuffled rows and targets of `folder/name.npz`. `form` is scaled (z-scored), raw, sparse or tfidf."""
    file = np.load(Path(folder) / f"{name}.npz")
    if "X" in file:
        X = file["X"]
    else:
        X = sp.csr_matrix((file["data"], file["indices"], file["indptr"]), shape=tuple(file["shape"]))
    order = np.random.default_rng(0).permutation(X.shape[0])[:rows]
    X, y = X[order].astype(np.float64), file["y"][order]
    if form in ("sparse", "tfidf"):
        return TfidfTransformer().fit_transform(X).sorted_indices() if form == "tfidf" else X, y
    X = X.toarray() if sp.issparse(X) else X
    return scale(X) if form == "scaled" else X, y


def generated(n, d=20, seed=0):
    """Standard normal rows, and a noisy target that is not linear in them. Its sign is the label."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.5 * X[:, 3] + 0.3 * rng.standard_normal(n)


def best_time(job, seconds=1.5):
    """The least time of `job()` over at least `seconds`, and its last result."""
    times = []
    while sum(times) < seconds and len(times) < 500:
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


def peers():
    """The installed modules that have scikit-learn's SVM interface, by name."""
    homes = {"scikit-learn": "sklearn", "intelex": "sklearnex"}
    return {
        name: importlib.import_module(f"{home}.svm") for name, home in homes.items() if importlib.util.find_spec(home)
    }


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(list(values)))))


def print_row(*cells):
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def print_header(*titles):
    print_row(*titles)
    print_row(*["---"] * len(titles))
