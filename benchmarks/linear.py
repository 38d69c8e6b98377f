"""Race the linear models against their peers: python benchmarks/linear.py [DATA_FOLDER [REGEX]]

"Objective" is ours over the faster peer's, less 1, so a negative number means that our answer is the better one.
"""

import re
import sys
import warnings
from functools import partial

import numpy as np
import scipy.sparse as sp
from common import best_time, generated, geometric_mean, load, peers, print_header, print_row
from sklearn import datasets
from sklearn.preprocessing import normalize, scale

import dualsvm

KERNEL, HINGE, L1 = {"kernel": "linear"}, {"loss": "hinge"}, {"penalty": "l1"}
JOINT = {"multi_class": "crammer_singer"}


def objective(model, X, y):
    """The primal objective, from the public attributes alone."""
    W = np.atleast_2d(model.coef_.toarray() if sp.issparse(model.coef_) else model.coef_)
    F = X @ W.T + model.intercept_
    if not hasattr(model, "kernel"):
        W = np.c_[W, model.intercept_]
    penalty = np.abs(W).sum() if getattr(model, "penalty", None) == "l1" else (W**2).sum() / 2
    if not hasattr(model, "classes_"):
        miss = np.abs(y - F[:, 0]) - model.epsilon
    else:
        own = (y[:, None] == model.classes_)[:, -len(W) :]
        if getattr(model, "multi_class", None) == "crammer_singer":
            return penalty + model.C * ((F + ~own).max(axis=1) - F[own]).sum()
        miss = 1 - np.where(own, F, -F)
    return penalty + model.C * (np.maximum(miss, 0) ** (1 + getattr(model, "loss", "").startswith("squared"))).sum()


def labelled(n, d=20):
    X, t = generated(n, d)
    return X, t > 0


def words(n, d=50_000):
    """Rows of about 60 words, drawn by Zipf's law, with a noisy linear label."""
    rng = np.random.default_rng(0)
    where = np.repeat(np.arange(n, dtype=np.int32), 60), (d ** rng.random(60 * n)).astype(np.int32) - 1
    X = normalize(sp.csr_matrix((np.log(2.0 + where[1]), where), shape=(n, d)))
    return X, X @ np.random.default_rng(1).standard_normal(d) + 0.3 * rng.standard_normal(n) > 0


def public_sets(folder):
    def data(name, rows=None, form="scaled", target=lambda y: y):
        def get():
            X, y = load(folder, name, rows, form)
            return X, target(y)

        return get

    casp = data("casp", target=lambda y: scale(y.astype(float)))
    halves = data("news20", form="tfidf", target=lambda y: y < 10)
    return {
        "linear": {
            "SVC, dense a9a": ("SVC", KERNEL, data("a9a", form="raw")),
            "LinearSVC, sparse a9a": ("LinearSVC", {}, data("a9a", form="sparse")),
            "LinearSVC, news20": ("LinearSVC", {}, data("news20", form="tfidf")),
            "LinearSVC, covtype": ("LinearSVC", {}, data("covtype_15k")),
            "LinearSVR, casp": ("LinearSVR", {"max_iter": 100_000}, casp),
        },
        "other": {
            "LinearSVC, w8a": ("LinearSVC", {}, data("w8a", form="sparse")),
            "LinearSVC, letter": ("LinearSVC", {}, data("letter")),
            "LinearSVC, raw spambase": ("LinearSVC", {}, data("spambase", form="raw")),
            "LinearSVC, news20 in two": ("LinearSVC", {}, halves),
            "LinearSVC, word counts": ("LinearSVC", {}, data("news20", 3000, "sparse")),
            "hinge, a9a": ("LinearSVC", HINGE, data("a9a", form="sparse")),
            "hinge, w8a": ("LinearSVC", HINGE, data("w8a", form="sparse")),
            "hinge, news20": ("LinearSVC", HINGE, data("news20", form="tfidf")),
            "L1, dna": ("LinearSVC", L1, data("dna")),
            "L1, news20": ("LinearSVC", L1, data("news20", form="tfidf")),
            "Crammer-Singer, pendigits": ("LinearSVC", JOINT, data("pendigits")),
            "Crammer-Singer, news20": ("LinearSVC", JOINT, data("news20", form="tfidf")),
            "SVC, C=100, spambase": ("SVC", KERNEL | {"C": 100}, data("spambase")),
            "SVC, 4,000 news20 rows": ("SVC", KERNEL, data("news20", 4000, "tfidf", lambda y: y < 10)),
            "SVR, abalone": ("SVR", KERNEL, data("abalone")),
        },
    }


def built_in_sets():
    def bundled(name):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        return scale(X), y

    small = {name: ("LinearSVC", {}, partial(bundled, name)) for name in ("iris", "wine", "breast_cancer", "digits")}
    return {
        "small": small | {"diabetes": ("LinearSVR", {}, partial(bundled, "diabetes"))},
        "generated": {
            "LinearSVC, 100,000 x 20": ("LinearSVC", {}, partial(labelled, 100_000)),
            "LinearSVC, 1,000 x 5,000": ("LinearSVC", {}, partial(labelled, 1000, 5000)),
            "LinearSVC, 50,000 texts": ("LinearSVC", {}, partial(words, 50_000)),
            "LinearSVR, 50,000 x 20": ("LinearSVR", {}, partial(generated, 50_000)),
            "SVC, 10,000 x 20": ("SVC", KERNEL, partial(labelled, 10_000)),
        },
    }


def race(name, estimator, parameters, get):
    """Print one job's row, and return how many times faster the fit is than the faster peer's."""
    X, y = get()

    def timed(module):
        extra = {"cache_size": 2000} if "kernel" in parameters else {}
        model = getattr(module, estimator)(**parameters, **extra)
        fit = best_time(partial(model.fit, X, y))[0]
        return fit, best_time(partial(model.predict, X[:5000]), 0.2)[0], objective(model, X, y)

    getattr(dualsvm, estimator)(**parameters).fit(X, y)  # Compile.
    (fit, predict, reached), rivals = timed(dualsvm), [timed(m) for m in peers().values() if hasattr(m, estimator)]
    peer_fit, _, peer_reached = min(rivals)
    peer_predict = min(rival[1] for rival in rivals)
    print_row(name, fit, peer_fit, peer_fit / fit, peer_predict / predict, f"{reached / peer_reached - 1:.0e}")
    return peer_fit / fit


def growth():
    print_header("Job", "Rows", "Fit (s)", "At ten times the rows (s)", "Ratio")
    for name, model, get, n in [
        ("LinearSVC", dualsvm.LinearSVC(), labelled, 100_000),
        ("LinearSVC, texts", dualsvm.LinearSVC(), words, 50_000),
        ("LinearSVR", dualsvm.LinearSVR(), generated, 100_000),
        ("SVC", dualsvm.SVC(**KERNEL), labelled, 100_000),
    ]:
        short, long = (best_time(partial(model.fit, *get(rows)))[0] for rows in (n, 10 * n))
        print_row(name, f"{n:,}", short, long, long / short)


def main(folder=None, pattern=""):
    warnings.simplefilter("ignore")  # The peers often stop at max_iter, which the objective shows.
    for title, jobs in ((public_sets(folder) if folder else {}) | built_in_sets()).items():
        if chosen := [name for name in jobs if re.search(pattern, f"{title}: {name}")]:
            print(f"\n## {title}\n")
            print_header("Job", "Fit (s)", "Faster peer (s)", "Fit ratio", "Predict ratio", "Objective")
            print(f"\nGeometric mean: {geometric_mean([race(name, *jobs[name]) for name in chosen]):.3g}")
    if re.search(pattern, "growth"):
        print("\n## growth\n")
        growth()


if __name__ == "__main__":
    main(*sys.argv[1:])
