"""Dask workers of one thread each against local threads.

python benchmarks/cluster.py [--rows N]

The rows are generated, and the clusters are bound to 127.0.0.1.
"""

import argparse
import time

import dask.array as da
from common import generated, print_header, print_row
from distributed import Client, LocalCluster

from dualsvm import SVC

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
CLASSES = 26
CLASS_ROWS = 500


def seconds(X, target, **options):
    """Of three warm fits: an exact one, one with many small classes, and one with a limit."""
    ranks = target[: CLASSES * CLASS_ROWS].argsort().argsort()
    for y, limit in (target > 0, None), (ranks // CLASS_ROWS, None), (target > 0, 300):
        model = SVC(gamma=0.05, max_support_vectors=limit, **options)
        model.fit(X[: len(y) // 10], y[: len(y) // 10])
        start = time.perf_counter()
        model.fit(X[: len(y)], y)
        assert model.optimality_.converged
        yield time.perf_counter() - start


def main(rows):
    X, target = generated(rows)
    print_header("set-up", f"{rows:,} rows", f"{CLASSES} classes of {CLASS_ROWS} rows", "300 vectors")
    print_row("2 local threads", *seconds(X, target, n_jobs=2))
    for name, workers, lazy in ("1 worker", 1, False), ("2 workers", 2, False), ("2 workers, Dask array", 2, True):
        cluster = LocalCluster(n_workers=workers, threads_per_worker=1, silence_logs=50, **LOOPBACK)
        with cluster, Client(cluster, direct_to_workers=True):
            given = da.from_array(X, (50_000, -1)).persist() if lazy else X
            print_row(name, *seconds(given, target, backend="dask"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    main(parser.parse_args().rows)
