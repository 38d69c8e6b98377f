"""Beyond one answer for each row: quantiles, several targets, and probabilities.

python benchmarks/predictions.py DATA_FOLDER [--parts quantiles targets linear kernel]
"""

import argparse

import numpy as np
import sklearn.svm
from common import best_time, load, print_header, print_row
from sklearn.calibration import CalibratedClassifierCV
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize, scale

from dualsvm import LSSVR, SVC, SVR, LinearSVC


def split(X, y):
    return train_test_split(X, y, test_size=0.25, random_state=0)


def quantiles(folder):
    print_header("Data", "New rows between the 5% and 95% quantiles (%)")
    for name in ("california_housing", "casp"):
        X, y = load(folder, name, 20_000)
        X, new, y, truth = split(X, scale(y))
        low, high = (SVR(C=3, epsilon=0, quantile=q).fit(X, y).predict(new) for q in (0.05, 0.95))
        print_row(name, 100 * np.mean((low <= truth) & (truth <= high)))


def targets(folder):
    """Twenty pixels of an image, from the others."""
    pixels = load(folder, "fashion_mnist_test", 4000, "raw")[0] / 255
    chosen = np.arange(200, 600, 20)
    X, Y = np.delete(pixels, chosen, axis=1), scale(pixels[:, chosen])
    jobs = {
        "SVR, against one fit for each": (lambda: SVR().fit(X, Y), lambda: [SVR().fit(X, y) for y in Y.T]),
        "LSSVR, against KernelRidge": (lambda: LSSVR().fit(X, Y), lambda: KernelRidge(kernel="rbf").fit(X, Y)),
    }
    print_header("20 targets on 4,000 x 764", "Ours (s)", "The other (s)", "Speed-up")
    for name, (ours, other) in jobs.items():
        ours()
        mine, theirs = best_time(ours)[0], best_time(other)[0]
        print_row(name, mine, theirs, theirs / mine)


def compare(ours, peer, sets):
    print_header(type(ours).__name__, "Log loss", "CalibratedClassifierCV's", "Fit (s)", "Its fit (s)")
    for name, (X, y) in sets.items():
        X, new, y, truth = split(X, y)
        ours.fit(X[:2000], y[:2000])
        times, models = zip(*(best_time(lambda m=model, X=X, y=y: m.fit(X, y), 0.5) for model in (ours, peer)))
        losses = [f"{log_loss(truth, model.predict_proba(new)):.4f}" for model in models]
        print_row(name, *losses, *times)


def linear(folder):
    forms = {"news20": "tfidf", "letter": "scaled", "w8a": "sparse"}
    sets = {name: load(folder, name, form=form) for name, form in forms.items()}
    compare(LinearSVC(probability=True), CalibratedClassifierCV(sklearn.svm.LinearSVC()), sets)


def kernel(folder):
    rng = np.random.default_rng(0)
    y = np.arange(2400) % 60
    embeddings = normalize(rng.standard_normal((60, 64))[y] + 1.4 * rng.standard_normal((len(y), 64)))
    sets = {"embeddings of 60 classes": (embeddings, y), "4,000 letter rows": load(folder, "letter", 4000)}
    compare(SVC(C=10, probability=True, random_state=0), CalibratedClassifierCV(sklearn.svm.SVC(C=10)), sets)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (quantiles, targets, linear, kernel)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.folder)
        print()
