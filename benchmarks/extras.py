"""The cost of probabilities, kernels that scikit-learn must precompute, the tile's speed, start-up, and large fits.

python benchmarks/extras.py [DATA_FOLDER] [--parts probability kernels tile start large] [--rows N]
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np
import sklearn.svm
from common import best_time, generated, load, print_header, print_row
from scipy.spatial.distance import cdist

from dualsvm import SVC, kernels
from dualsvm.gram.cpu import TiledGram
from dualsvm.runtime.threads import Pool


def labelled(arguments, name, rows):
    if arguments.folder:
        return load(arguments.folder, name, rows)
    X, t = generated(rows or 5000, 12)
    return X, t > 0


def warm_time(job):
    job()
    return best_time(job)[0]


def probability(arguments):
    print_header("Data", "Plain fit (s)", "With probabilities (s)", "Plain fits")
    for name in ("spambase", "letter") if arguments.folder else ("generated",):
        X, y = labelled(arguments, name, None)
        plain, calibrated = (
            warm_time(lambda on=on, X=X, y=y: SVC(C=10, probability=on).fit(X, y)) for on in (False, True)
        )
        print_row(name, plain, calibrated, calibrated / plain)


def other_kernels(arguments):
    (X, y), gamma = labelled(arguments, "ijcnn1_12col", 10_000), 1 / 12
    matrices = {
        "laplace": lambda: np.exp(-gamma * cdist(X, X)),
        "anova": lambda: sum(np.exp(-gamma * np.subtract.outer(x, x) ** 2) for x in X.T) ** 2,
    }
    print_header("Kernel", "Fit (s)", "scikit-learn, precomputed (s)", "Ratio")
    for name, matrix in matrices.items():
        ours = warm_time(lambda name=name: SVC(kernel=name, gamma=gamma, degree=2).fit(X, y))
        theirs, _ = best_time(lambda matrix=matrix: sklearn.svm.SVC(kernel="precomputed").fit(matrix(), y))
        print_row(name, ours, theirs, theirs / ours)


def tile(_):
    A, pool, rows = np.ones((3000, 3000), np.float32), Pool(), np.arange(10_000)
    peak = 2 * 3000**3 / warm_time(lambda: A @ A)
    time.sleep(0.5)  # BLAS's threads spin for a while.
    print_header("Features", "RBF product (GFLOP/s)", f"Share of NumPy's float32 product, {peak / 1e9:.0f} GFLOP/s")
    for d in (20, 100, 784):
        gram = TiledGram(kernels.RBF(1 / d), generated(10_000, d)[0], np.float32, pool)
        speed = 2 * d * 512 * 10_000 / warm_time(lambda gram=gram: gram.matvec(rows[:512], np.ones(512), rows, pool))
        print_row(d, speed / 1e9, f"{speed / peak:.0%}")


def start(_):
    def process(module, data, **environment):
        script = f"from {module} import SVC; import sklearn.datasets as d; SVC().fit(*d.load_{data}(return_X_y=True))"
        subprocess.run([sys.executable, "-c", script], env=os.environ | environment, check=True)

    print_header("Whole process", "First ever (s)", "Afterwards (s)", "scikit-learn (s)")
    for data in ("iris", "digits"):
        with tempfile.TemporaryDirectory() as cache:
            first, _ = best_time(lambda data=data: process("dualsvm", data, NUMBA_CACHE_DIR=cache), 1e-9)
            later, _ = best_time(lambda data=data: process("dualsvm", data, NUMBA_CACHE_DIR=cache), 5)
        print_row(
            f"import, and fit {data}", first, later, best_time(lambda data=data: process("sklearn.svm", data), 5)[0]
        )


def large(arguments):
    X, t = generated(arguments.rows)
    y = np.where(t > 0, 1, -1)
    SVC(gamma=0.05).fit(X[:10_000], y[:10_000])
    seconds, model = best_time(lambda: SVC(gamma=0.05).fit(X, y), 1e-9)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    # The KKT conditions again, by NumPy, on a sample of all rows and of the free support vectors.
    a, rng, Z = np.zeros(len(y)), np.random.default_rng(1), model.support_vectors_
    a[model.support_] = model.dual_coef_[0]
    rows = np.append(rng.choice(len(y), 1000), rng.choice(np.flatnonzero((a != 0) & (np.abs(a) < 1)), 1000))
    blocks = (np.exp(-0.05 * cdist(X[part], Z, "sqeuclidean")) @ model.dual_coef_[0] for part in np.split(rows, 100))
    g, a, high = y[rows] - np.concatenate(list(blocks)), a[rows], np.maximum(y[rows], 0)
    violation = g[a < high].max() - g[a > high - 1].min()
    print_header("Rows", "Fit (s)", "Support vectors", "Peak memory (MB)", "KKT violation", "On 2,000 rows, by NumPy")
    print_row(f"{len(y):,}", seconds, f"{len(Z):,}", round(memory), model.optimality_.kkt_violation, violation)


if __name__ == "__main__":
    parts = {"large": large, "probability": probability, "kernels": other_kernels, "tile": tile, "start": start}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rows", type=int, default=200_000, help="of the large fit")
    given = parser.parse_args()
    for part in given.parts:
        print()
        parts[part](given)
