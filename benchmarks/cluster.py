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
from common import best_time, generated, print_header, print_row
from distributed import Client, LocalCluster

from dualsvm import SVC
from dualsvm.gram.cpu import TiledGram
from dualsvm.gram.dask.shards import Shards
from dualsvm.kernels import RBF
from dualsvm.runtime.threads import Pool

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}


def timed_fit(X, y, **options):
    """The seconds of a warm fit, its model, and a tally of its calls to the workers."""
    SVC(gamma=0.05, **options).fit(X[:20_000], y[:20_000])
    tally, ask = Counter(), Shards.ask

    def counted(self, deal, method, arguments):
        start, replies = time.perf_counter(), ask(self, deal, method, arguments)
        arrays = [*replies, *(value for each in arguments for value in each)]
        size = sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))
        tally.update(calls=1, waiting=time.perf_counter() - start, bytes=size)
        for each, reply in zip(arguments, replies):
            if method in ("push", "pull"):  # A float64 value counts twice.
                tally["values"] += len(each[3]) * len(reply) * np.dtype(each[1]).itemsize / 4
        return replies

    with mock.patch.object(Shards, "ask", counted):
        start, model = time.perf_counter(), SVC(gamma=0.05, **options).fit(X, y)
    return time.perf_counter() - start, model, tally


def link(X):
    """The seconds of a call that does no work, and the bytes that arrive in a second."""
    shards, rows = Shards(X[:20_000]), np.arange(min(len(X), 10_000) // 2)

    def fetch(rows):
        return shards.call(lambda deal: shards.ask(deal, "rows", [(rows,)] * shards.count))

    latency = best_time(lambda: fetch(rows[:1]), 0.3)[0]
    seconds, parts = best_time(lambda: fetch(rows), 0.3)
    return latency, sum(part.nbytes for part in parts) / max(seconds - latency, 1e-4)


def values_per_second(X):
    """What one thread computes in float32."""
    gram, at = TiledGram(RBF(0.05), X[:50_000], np.float32, Pool(1)), np.arange(min(len(X), 50_000))
    return 1000 * len(at) / best_time(lambda: gram.matvec(at[:1000], np.ones(1000), at, Pool(1)), 0.5)[0]


def main(rows):
    X, target = generated(rows)
    y = target > 0
    local, reference, _ = timed_fit(X, y, n_jobs=2)
    expected, rate, times = reference.decision_function(X[:2000]), values_per_second(X), {}
    print(f"{rows:,} rows, {len(reference.support_):,} support vectors, {rate:.2g} kernel values a second a thread.\n")
    print_header("set-up", "seconds", "waiting", "by the model", "calls", "ms a call", "MB", "largest difference")
    print_row("2 local threads", local, *[""] * 6)
    for workers, direct, lazy in [(1, True, False), (2, True, False), (2, False, False), (2, True, True)]:
        name = f"{workers} worker{'s' * (workers > 1)}{', via the scheduler' * (not direct)}{', Dask array' * lazy}"
        cluster = LocalCluster(n_workers=workers, threads_per_worker=1, silence_logs=50, **LOOPBACK)
        with cluster, Client(cluster, direct_to_workers=direct):
            given = da.from_array(X, (50_000, -1)).persist() if lazy else X
            times[name], model, tally = timed_fit(given, y, backend="dask")
            latency, bandwidth = link(X)
        assert model.optimality_.converged
        modelled = tally["values"] / workers / rate + tally["calls"] * latency + tally["bytes"] / bandwidth
        difference = float(np.abs(model.decision_function(X[:2000]) - expected).max())
        traffic = tally["calls"], 1000 * latency, tally["bytes"] / 1e6
        print_row(name, times[name], tally["waiting"], modelled, *traffic, difference)
    print(f"\nTwo workers take {times['2 workers'] / local:.2f} times as long as two local threads.")
    print(f"They are {times['1 worker'] / times['2 workers']:.2f} times as fast as one worker.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--rows", type=int, default=200_000)
    main(parser.parse_args().rows)
