"""Halve and double each constant of the solver's strategy, on data that the main races do not use.

    python benchmarks/strategy.py [DATA_FOLDER]

Each figure is the CPU time of one thread over that with the strategy as it is. A rule that moves none does not pay.
"""

import sys
import time
import warnings

import numpy as np
from common import generated, geometric_mean, load, print_header, print_row
from sklearn.preprocessing import scale

from dualsvm import SVC, SVR
from dualsvm.solvers import solve

SHARES = {"shrink_below", "mostly_free", "spread_violators"}  # For these, what they leave of 1 is halved and doubled.


def jobs(folder):
    X, t = generated(12_000, 6)
    yield SVC(C=300), X[:6000], t[:6000] > 0
    yield SVR(C=3), X, t
    yield SVC(C=3), X[:5000], np.digitize(t[:5000], [-1.5, -0.5, 0.5, 1.5])
    if folder:
        yield SVC(), *load(folder, "sleep", 12_000)
        yield SVC(C=30), *load(folder, "ijcnn1_full", 30_000)
        yield SVC(C=10), *load(folder, "dna")
        X, y = load(folder, "casp", 12_000)
        yield SVR(C=10), X, scale(y)


def seconds(strategy, job):
    solve.STRATEGY, (model, X, y) = strategy, job
    start = time.process_time()
    model.set_params(n_jobs=1).fit(X, y)
    return time.process_time() - start


def main(folder=None):
    warnings.simplefilter("ignore")
    usual, work = solve.STRATEGY, list(jobs(folder))
    base = [min(seconds(usual, job) for _ in range(4)) for job in work]
    print_header("Constant", "Value", "Halved", "Its worst job", "Doubled", "Its worst job")
    for name, value in usual._asdict().items():
        cells = []
        for factor in (0.5, 2):
            changed = 1 - (1 - value) / factor if name in SHARES else min(value * factor, usual.utmost_block)
            ratios = [seconds(usual._replace(**{name: changed}), job) / before for job, before in zip(work, base)]
            cells += [geometric_mean(ratios), max(ratios)]
        print_row(name, value, *cells)


if __name__ == "__main__":
    main(*sys.argv[1:])
