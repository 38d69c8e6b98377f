"""The jobs that the kernel estimators are raced on: name -> (estimator, parameters, a function that gives X and y)."""

from functools import partial

import numpy as np
from common import generated, load
from sklearn import datasets
from sklearn.preprocessing import scale


def public_sets(folder):
    """Jobs on the public data sets that docs/performance.md lists."""

    def data(name, rows=None, form="scaled", dtype=np.float64, regression=False):
        def get():
            X, y = load(folder, name, rows, form)
            return X.astype(dtype), scale(y.astype(float)) if regression else y

        return get

    C10 = {"C": 10}
    return {
        "rbf": {
            "spambase": ("SVC", C10, data("spambase")),
            "ijcnn1": ("SVC", C10, data("ijcnn1_12col")),
            "skin": ("SVC", C10, data("skin")),
            "letter": ("SVC", C10, data("letter")),
            "shuttle": ("SVC", C10, data("shuttle")),
            "covtype": ("SVC", C10, data("covtype_15k")),
            "fashion": ("SVC", C10, data("fashion_mnist", 10_000, "raw")),
            "fashion, float32": ("SVC", C10, data("fashion_mnist", 10_000, "raw", np.float32)),
            "madelon": ("SVC", {}, data("madelon")),
            "a9a": ("SVC", {}, data("a9a", form="raw")),
            "a9a, C=100": ("SVC", {"C": 100}, data("a9a", 12_000, "raw")),
        },
        "family": {
            "poly, pendigits": ("SVC", {"kernel": "poly", "coef0": 1}, data("pendigits")),
            "NuSVC, ijcnn1": ("NuSVC", {"nu": 0.15}, data("ijcnn1_12col", 20_000)),
            "SVR, california": ("SVR", C10, data("california_housing", regression=True)),
            "NuSVR, abalone": ("NuSVR", {}, data("abalone", regression=True)),
            "one-class, shuttle": ("OneClassSVM", {"nu": 0.1}, data("shuttle", 30_000)),
            "sparse, w8a": ("SVC", C10, data("w8a", form="sparse")),
            "sparse, news20": ("SVC", C10, data("news20", 5000, "tfidf")),
        },
        "other": {
            "dna": ("SVC", {}, data("dna", form="raw")),
            "C=1000, ijcnn1": ("SVC", {"C": 1000}, data("ijcnn1_12col", 10_000)),
            "C=100000, spambase": ("SVC", {"C": 1e5}, data("spambase")),
            "gamma=2, pendigits": ("SVC", {"gamma": 2}, data("pendigits")),
            "gamma=5, ijcnn1": ("SVC", {"C": 10, "gamma": 5}, data("ijcnn1_12col", 10_000)),
            "SVR, casp": ("SVR", {}, data("casp", 20_000, regression=True)),
            "SVR, C=1000, abalone": ("SVR", {"C": 1000}, data("abalone", regression=True)),
            "raw spambase": ("SVC", {"C": 100}, data("spambase", form="raw")),
            "sigmoid, letter": ("SVC", {"kernel": "sigmoid"}, data("letter", 8000)),
            "poly, covtype": ("SVC", {"kernel": "poly", "C": 10}, data("covtype_15k")),
            "sparse, a9a": ("SVC", {}, data("a9a", 15_000, "sparse")),
            "one-class, fashion": ("OneClassSVM", {"nu": 0.2}, data("fashion_mnist", 6000, "raw")),
        },
    }


def built_in_sets():
    """Jobs that need no files."""

    def bundled(name):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        return scale(X), y

    def labelled(n, d=20, classes=2):
        X, t = generated(n, d)
        return X, np.digitize(t, np.quantile(t, np.arange(1, classes) / classes) if classes > 2 else [0])

    def tiny_classes(count):
        rng, y = np.random.default_rng(0), np.arange(3 * count) % count
        return rng.standard_normal((count, 16))[y] + 0.5 * rng.standard_normal((len(y), 16)), y

    small = ("iris", "wine", "breast_cancer", "digits")
    return {
        "small": {name.replace("_", " "): ("SVC", {}, partial(bundled, name)) for name in small},
        "generated": {
            "20,000 x 20": ("SVC", {"gamma": 0.05}, partial(labelled, 20_000)),
            "4,000 x 400": ("SVC", {}, partial(labelled, 4000, 400)),
            "ten classes": ("SVC", {"C": 10}, partial(labelled, 10_000, 8, 10)),
            "100 classes": ("SVC", {"C": 10}, partial(labelled, 3000, 8, 100)),
            "SVR": ("SVR", {}, partial(generated, 10_000, 8)),
        },
        "classes": {f"{count} classes of 3 rows": ("SVC", {}, partial(tiny_classes, count)) for count in (300, 1000)},
        "large": {"200,000 x 20": ("SVC", {"gamma": 0.05}, partial(labelled, 200_000))},
    }
