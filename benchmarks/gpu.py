"""Race backend="cuda" against all the cores of the same machine, warm, transfers included.

python benchmarks/gpu.py [DATA_FOLDER]
"""

import sys

import numpy as np
from common import best_time, generated, load, print_header, print_row

from dualsvm import SVC
from dualsvm.gram.cuda.array import ArrayGram
from dualsvm.gram.cuda.device import gpu
from dualsvm.gram.cuda.fused import FusedGram
from dualsvm.kernels import RBF
from dualsvm.runtime.threads import Pool


def race(name, X, y, **parameters):
    fits, predictions = {}, {}
    for backend in ("cpu", "cuda"):
        model = SVC(backend=backend, cache_size=2000, **parameters)
        model.fit(X[:20_000], y[:20_000]).predict(X[:5000])  # Both compile on first use.
        fits[backend] = best_time(lambda model=model: model.fit(X, y), 2)[0]
        model.predict(X[:5000])
        predictions[backend] = best_time(lambda model=model: model.predict(X[:5000]), 0.3)
        assert model.optimality_.converged
    (here, expected), (there, found) = predictions.values()
    print_row(name, *fits.values(), fits["cpu"] / fits["cuda"], here / there, f"{np.mean(found != expected):.2%}")


def shares_of_peak(device, side=8192):
    """The rate of one kernel product, beside that of a large float32 matrix product: the peak that the card reaches."""
    square = device.xp.asarray(generated(side, side)[0].astype(np.float32))
    peak = 2 * side**3 / best_time(lambda: device.to_host((square @ square)[0]), 1)[0]  # Reading waits for the result.
    print(f"\nThe matrix product runs at {peak / 1e12:.1f} TFLOP/s.\n")
    print_header("Rows", "Fused, TFLOP/s", "Share", "Array operations, TFLOP/s", "Share")
    for n, d in [(1_000_000, 20), (30_000, 784)]:
        X, rows, at, cells = generated(n, d)[0], np.arange(side), np.arange(n), []
        for kind in (FusedGram, ArrayGram):
            gram = kind(RBF(1 / d), X, np.float32, device, Pool())
            gram.matvec(rows, np.ones(side), at, Pool())
            rate = (
                2 * side * n * d / best_time(lambda g=gram, r=rows, a=at: g.matvec(r, np.ones(side), a, Pool()), 0.5)[0]
            )
            cells += [rate / 1e12, f"{rate / peak:.0%}"]
        print_row(f"{n:,} x {d}", *cells)


def main(folder=None):
    try:
        device = gpu()
    except (ImportError, RuntimeError) as error:
        sys.exit(str(error))
    print_header("Job", "CPU fit (s)", "GPU fit (s)", "Fit", "Predict", "Predictions that differ")
    for n in (20_000, 200_000, 1_000_000):
        X, target = generated(n)
        race(f"{n:,} x 20", X, target > 0, gamma=0.05)
    if folder:
        race("fashion, 30,000", *load(folder, "fashion_mnist", form="raw"), C=10)
        race("letter", *load(folder, "letter"), C=10)
        race("sparse, w8a", *load(folder, "w8a", form="sparse"), C=10)
        race("sparse, news20", *load(folder, "news20", form="tfidf"), C=10)
    shares_of_peak(device)


if __name__ == "__main__":
    main(*sys.argv[1:])
