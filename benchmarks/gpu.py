"""Run the GPU tests, then race backend="cuda" against all the cores of the same machine, transfers included.

python benchmarks/gpu.py [DATA_FOLDER]
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from common import best_time, generated, load, print_header, print_row
from dualsvm.backends.array import ArrayGram

from dualsvm import SVC
from dualsvm.backends.cuda import gpu
from dualsvm.kernels import RBF
from dualsvm.runtime.pool import Pool

TESTS = Path(__file__).parents[1] / "tests" / "test_array_backend.py"


def race(name, X, y, **parameters):
    fits, predictions = {}, {}
    for backend in ("cpu", "cuda"):
        model = SVC(backend=backend, cache_size=2000, **parameters)
        model.fit(X[:20_000], y[:20_000]).decision_function(X[:100])  # Both compile on first use.
        fits[backend] = best_time(lambda model=model: model.fit(X, y))[0]
        predictions[backend] = best_time(lambda model=model: model.predict(X[:5000]))
        assert model.optimality_.converged
    (here, expected), (there, found) = predictions.values()
    print_row(name, *fits.values(), fits["cpu"] / fits["cuda"], here / there, float(np.mean(found == expected)))


def share_of_peak(device, n, d, side=8192):
    """The rate of one kernel product, beside that of a large float32 matrix product: the peak that the card reaches."""
    gram, rows, at = ArrayGram(RBF(1 / d), generated(n, d)[0], np.float32, device), np.arange(1024), np.arange(n)
    rate = 2 * 1024 * n * d / best_time(lambda: gram.matvec(rows, np.ones(1024), at, Pool()))[0]
    square = device.xp.zeros((side, side), np.float32) + 1
    peak = 2 * side**3 / best_time(lambda: device.to_host((square @ square)[0]))[0]  # Reading waits for the result.
    print(f"{n:,} x {d}: the kernel product runs at {rate / 1e12:.2f} TFLOP/s, {rate / peak:.1%} of {peak / 1e12:.1f}.")


def main(folder=None):
    try:
        device = gpu()
    except (ImportError, RuntimeError) as error:
        sys.exit(str(error))
    if subprocess.run([sys.executable, "-m", "pytest", "-q", TESTS, "-k", "gpu"]).returncode:
        sys.exit("The GPU tests failed.")
    print_header("job", "CPU fit, s", "GPU fit, s", "fit, times faster", "predict, times faster", "same predictions")
    for n in (200_000, 1_000_000):
        X, target = generated(n)
        race(f"{n:,} x 20", X, target > 0, gamma=0.05)
    if folder:
        race("fashion, 30,000", *load(folder, "fashion_mnist", form="raw"), C=10)
    print()
    share_of_peak(device, 1_000_000, 20)
    share_of_peak(device, 30_000, 784)


if __name__ == "__main__":
    main(*sys.argv[1:])
