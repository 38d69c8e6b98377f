"""Race the linear models against their peers: python benchmarks/linear.py [DATA_FOLDER [REGEX]]

"Objective" is ours over the faster peer's, less 1, so a negative number means that our answer is the better one.
The least-squares SVM is raced against kernel ridge regression, which solves the same system without the offset.
"""

import re
import sys
import warnings
from functools import partial

import numpy as np
import scipy.sparse as sp
from common import best_time, generated, geometric_mean, load, peers, print_header, print_row
from sklearn import datasets
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import normalize, scale

import dualsvm

KERNEL, HINGE, L1 = {"kernel": "linear"}, {"loss": "hinge"}, {"penalty": "l1"}
JOINT = {"multi_class": "crammer_singer"}
RATIOS = "Fit ratio", "Predict ratio", "One-row ratio"
SECONDS = 0.2  # For which a quick job is repeated.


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
            "SVC, 10,000 dense a9a rows": ("SVC", KERNEL, data("a9a", 10_000, "raw")),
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
            "L1, 4,000 news20 rows": ("LinearSVC", L1, data("news20", 4000, "tfidf")),
            "Crammer-Singer, 3,000 pendigits rows": ("LinearSVC", JOINT, data("pendigits", 3000)),
            "Crammer-Singer, 2,000 news20 rows": ("LinearSVC", JOINT, data("news20", 2000, "tfidf")),
            "SVC, C=10, spambase": ("SVC", KERNEL | {"C": 10}, data("spambase")),
            "SVC, 2,000 news20 rows": ("SVC", KERNEL, data("news20", 2000, "tfidf", lambda y: y < 10)),
            "SVR, abalone": ("SVR", KERNEL, data("abalone")),
            "OneClassSVM, dna": ("OneClassSVM", KERNEL, data("dna")),
        },
    }


def bundled(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return scale(X), y


def built_in_sets():
    iris, wine, cancer, digits, diabetes = (
        partial(bundled, name) for name in ("iris", "wine", "breast_cancer", "digits", "diabetes")
    )
    return {
        "small": {
            "LinearSVC, iris": ("LinearSVC", {}, iris),
            "LinearSVC, wine": ("LinearSVC", {}, wine),
            "LinearSVC, breast cancer": ("LinearSVC", {}, cancer),
            "LinearSVC, digits": ("LinearSVC", {}, digits),
            "hinge, C=0.01, breast cancer": ("LinearSVC", HINGE | {"C": 0.01}, cancer),
            "L1, wine": ("LinearSVC", L1, wine),
            "Crammer-Singer, iris": ("LinearSVC", JOINT, iris),
            "LinearSVR, diabetes": ("LinearSVR", {}, diabetes),
            "LinearSVR, epsilon=1, diabetes": ("LinearSVR", {"epsilon": 1}, diabetes),
            "SVC, breast cancer": ("SVC", KERNEL, cancer),
            "SVR, diabetes": ("SVR", KERNEL, diabetes),
        },
        "generated": {
            "LinearSVC, 100,000 x 20": ("LinearSVC", {}, partial(labelled, 100_000)),
            "LinearSVC, 1,000 x 5,000": ("LinearSVC", {}, partial(labelled, 1000, 5000)),
            "LinearSVC, 50,000 texts": ("LinearSVC", {}, partial(words, 50_000)),
            "LinearSVR, 20,000 x 20": ("LinearSVR", {}, partial(generated, 20_000)),
            "SVC, 5,000 x 20": ("SVC", KERNEL, partial(labelled, 5000)),
        },
    }


def timed(model, X, y):
    """The seconds to fit, to predict 5,000 rows and to predict one."""
    jobs = partial(model.fit, X, y), partial(model.predict, X[:5000]), partial(model.predict, X[:1])
    return np.array([best_time(job, seconds)[0] for job, seconds in zip(jobs, [SECONDS, SECONDS / 4, SECONDS / 20])])


def race(name, estimator, parameters, get):
    """Print one job's row, and return how many times faster the fit is than the faster peer's."""
    X, y = get()
    parameters = parameters | ({"cache_size": 2000} if "kernel" in parameters else {})
    model = getattr(dualsvm, estimator)(**parameters)
    rivals = [getattr(peer, estimator)(**parameters) for peer in peers().values() if hasattr(peer, estimator)]
    model.fit(X, y).predict(X[:5000])  # Compile.
    ours, theirs = timed(model, X, y), np.array([timed(rival, X, y) for rival in rivals])
    best, faster = theirs.min(axis=0), rivals[theirs[:, 0].argmin()]
    # One-class's objective is 0 on centred rows, so a ratio would say nothing.
    excess = "" if estimator == "OneClassSVM" else f"{objective(model, X, y) / objective(faster, X, y) - 1:.0e}"
    print_row(name, ours[0], best[0], *(best / ours), excess)
    return best[0] / ours[0]


def least_squares():
    print_header("Job", "Fit (s)", "KernelRidge (s)", *RATIOS)
    for name, kernel, (X, y) in [
        ("diabetes", "rbf", bundled("diabetes")),
        ("100 x 20", "rbf", generated(100)),
        ("4,000 x 20", "rbf", generated(4000)),
        ("2,000 x 1,000", "rbf", generated(2000, 1000)),
        ("linear, 4,000 x 20", "linear", generated(4000)),
        ("linear, 2,000 texts", "linear", words(2000)),
    ]:
        model = dualsvm.LSSVR(kernel=kernel, gamma="auto").fit(X, y)  # Compile.
        ours, theirs = timed(model, X, y), timed(KernelRidge(kernel=kernel), X, y)
        print_row(name, ours[0], theirs[0], *(theirs / ours))


def growth():
    print_header("Job", "Rows", "Fit (s)", "At ten times the rows (s)", "Ratio")
    for name, model, get, n in [
        ("LinearSVC", dualsvm.LinearSVC(), labelled, 100_000),
        ("LinearSVC, texts", dualsvm.LinearSVC(), words, 50_000),
        ("LinearSVR", dualsvm.LinearSVR(), generated, 100_000),
        ("SVC", dualsvm.SVC(**KERNEL), labelled, 100_000),
    ]:
        short, long = (best_time(partial(model.fit, *get(rows)), 1)[0] for rows in (n, 10 * n))
        print_row(name, f"{n:,}", short, long, long / short)


def main(folder=None, pattern=""):
    warnings.simplefilter("ignore")  # The peers often stop at max_iter, which the objective shows.
    for title, jobs in ((public_sets(folder) if folder else {}) | built_in_sets()).items():
        if chosen := [name for name in jobs if re.search(pattern, f"{title}: {name}")]:
            print(f"\n## {title}\n")
            print_header("Job", "Fit (s)", "Faster peer (s)", *RATIOS, "Objective")
            print(f"\nGeometric mean: {geometric_mean([race(name, *jobs[name]) for name in chosen]):.3g}")
    for title, table in ("least squares", least_squares), ("growth", growth):
        if re.search(pattern, title):
            print(f"\n## {title}\n")
            table()


if __name__ == "__main__":
    main(*sys.argv[1:])
