"""Dask workers of one thread each against local threads, and where a distributed fit spends its time.

python benchmarks/cluster.py [DATA_FOLDER] [--rows N]

The rows are generated, so the folder is not read. The clusters are bound to 127.0.0.1.
"""

import argparse
import time
from collections import Counter
from unittest import mock

import dask.array as da
import numpy as np
from common import generated, print_header, print_row
from distributed import Client, LocalCluster

from dualsvm import SVC
from dualsvm.backends.dask.shards import Shards

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}


def timed_fit(X, y, **options):
    """The seconds of a warm fit, its model, and a tally of its calls to the workers."""
    SVC(gamma=0.05, **options).fit(X[:20_000], y[:20_000])
    tally, ask = Counter(), Shards.ask

    def counted(self, deal, method, arguments):
        start, replies = time.perf_counter(), ask(self, deal, method, arguments)
        arrays = [*replies, *(value for each in arguments for value in each)]
        size = sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))
        tally.update(calls=1, waiting=time.perf_counter() - start, megabytes=size / 1e6)
        return replies

    with mock.patch.object(Shards, "ask", counted):
        start, model = time.perf_counter(), SVC(gamma=0.05, **options).fit(X, y)
    return time.perf_counter() - start, model, tally


def round_trip(X):
    """The milliseconds of a call that does no work."""
    shards, start = Shards(X[:100]), time.perf_counter()
    for _ in range(50):
        shards.by_row("rows", np.arange(10))
    return 20 * (time.perf_counter() - start)


def main(rows):
    X, target = generated(rows)
    y = target > 0
    local, reference, _ = timed_fit(X, y, n_jobs=2)
    expected, times = reference.decision_function(X[:2000]), {}
    print_header("set-up", "seconds", "waiting", "calls", "MB moved", "ms a round trip", "largest difference")
    print_row("2 local threads", local, "", "", "", "", "")
    for workers, direct, lazy in [(1, True, False), (2, True, False), (2, False, False), (2, True, True)]:
        cluster = LocalCluster(n_workers=workers, threads_per_worker=1, silence_logs=50, **LOOPBACK)
        with cluster, Client(cluster, direct_to_workers=direct):
            given = da.from_array(X, (50_000, -1)).persist() if lazy else X
            seconds, model, tally = timed_fit(given, y, backend="dask")
            assert model.optimality_.converged
            name = f"{workers} worker{'s' * (workers > 1)}{', via the scheduler' * (not direct)}{', Dask array' * lazy}"
            difference = float(np.abs(model.decision_function(X[:2000]) - expected).max())
            print_row(
                name, seconds, *(tally[key] for key in ("waiting", "calls", "megabytes")), round_trip(X), difference
            )
            times[name] = seconds
    print(f"\nTwo workers take {times['2 workers'] / local:.2f} times as long as two local threads.")
    print(f"They are {times['1 worker'] / times['2 workers']:.2f} times as fast as one worker.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--rows", type=int, default=200_000)
    main(parser.parse_args().rows)
