"""max_support_vectors against its peers.

python benchmarks/limit.py small DATA    300 vectors, against the exact model and Nystroem with LinearSVC (a minute)
python benchmarks/limit.py large         AutoSVC on 10^6 and 10^7 rows, against boosted trees (two minutes)
"""

import resource
import sys
import time

import numpy as np
from common import best_time, generated, load, print_header, print_row
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from dualsvm import SVC, AutoSVC

SMALL = {"sleep": (1, "scaled"), "ijcnn1_full": (10, "scaled"), "a9a": (1, "raw")}  # C, and the form of the rows.
PIECE = 100_000  # Rows that are generated at a time, so that the peak of memory is the fit's.


def timed(model, X, y):
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def small(folder):
    print_header("data", "exact", "its vectors", "300 vectors", "seconds", "Nystroem", "seconds", "ratio")
    for name, (C, form) in SMALL.items():
        X, y = load(folder, name, form=form)
        y = y == 2 if name == "sleep" else y
        cut = len(y) * 3 // 4
        train, test = (X[:cut], y[:cut]), (X[cut:], y[cut:])
        exact = SVC(C=C).fit(*train)
        limited = SVC(C=C, max_support_vectors=300)
        peer = make_pipeline(Nystroem(gamma=exact.gamma_, n_components=300, random_state=0), LinearSVC(C=C))
        limited.fit(X[:6000], y[:6000])  # This compiles.
        ours, theirs = best_time(lambda: limited.fit(*train))[0], timed(peer, *train)  # noqa: B023
        scores = [f"{model.score(*test):.4f}" for model in (exact, limited, peer)]
        print_row(name, scores[0], len(exact.support_), scores[1], ours, scores[2], theirs, theirs / ours)


def rows(n):
    X, y = np.empty((n, 20), np.float32), np.empty(n, bool)
    for start in range(0, n, PIECE):
        X[start : start + PIECE], target = generated(PIECE, seed=start + 1)
        y[start : start + PIECE] = target > 0
    return X, y


def large():
    X, y = rows(10**7)
    new, target = generated(PIECE)
    AutoSVC(max_support_vectors=20).fit(X[:20_000], y[:20_000])  # This compiles.
    print_header("model", "rows", "seconds", "accuracy", "the process's peak memory over the rows'")
    ours, trees = AutoSVC(max_support_vectors=500, random_state=0), HistGradientBoostingClassifier()
    for model, n in (ours, 10**6), (ours, 10**7), (trees, 10**7):
        seconds = timed(model, X[:n], y[:n])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / X.nbytes if n == len(X) else ""
        print_row(type(model).__name__, f"{n:,}", seconds, f"{model.score(new, target > 0):.4f}", peak)


if __name__ == "__main__":
    if sys.argv[1:] == ["large"]:
        large()
    elif sys.argv[1:2] == ["small"] and len(sys.argv) == 3:
        small(sys.argv[2])
    else:
        sys.exit(__doc__)
