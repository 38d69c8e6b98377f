"""Threads, forks, Ctrl-C and memory."""

import multiprocessing
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from reference import data
from sklearn.exceptions import ConvergenceWarning

import dualsvm
from dualsvm import SVC
from dualsvm.runtime import blas, threads
from dualsvm.runtime.threads import Pool, thread_count


def fingerprint(seed, n_jobs=2):
    X, y, t = data(3000, 20, seed=seed)
    model = SVC(n_jobs=n_jobs).fit(X, y + 2 * (t > 1) * (seed % 2))
    return model.dual_coef_.tobytes() + model.decision_function(X).tobytes()


def test_the_same_bits_from_any_thread_or_number_of_threads():
    expected = [fingerprint(seed, n_jobs=1) for seed in range(2)]
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(fingerprint, [0, 1] * 3, [2, 2, 2, 3, 3, 2])) == expected * 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_fit():
    expected = fingerprint(1)
    with multiprocessing.get_context("fork").Pool(1) as children:
        assert children.apply_async(fingerprint, [1]).get(60) == expected


def test_nested_maps_keep_their_order_and_pass_on_the_first_error():
    pool = Pool(3)
    assert pool.map(lambda i: sum(pool.map(lambda j: i * j, range(9))), range(9)) == [36 * i for i in range(9)]
    with pytest.raises(ZeroDivisionError):
        pool.map(lambda i: 1 / (i - 5), range(9))
    assert pool.map(abs, [-1, -2]) == [1, 2] and not pool.should_stop()  # A failure belongs to its own map.


def test_every_thread_is_there_for_the_next_map_and_none_is_added():
    pool, barrier = Pool(3), threading.Barrier(3, timeout=30)
    pool.map(lambda _: barrier.wait(), range(3))
    before = threading.active_count()
    for _ in range(200):
        pool.map(abs, range(3))  # Over before the helpers wake.
    assert sorted(pool.map(lambda _: barrier.wait(), range(3))) == [0, 1, 2] and threading.active_count() <= before


def test_a_worker_process_keeps_to_its_share_of_the_cores(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (thread_count(None), thread_count(-1), thread_count(3)) == (1, 1, 3)


@pytest.mark.parametrize("classes", [2, 3])
def test_ctrl_c_leaves_a_model_that_can_be_saved_and_resumed(classes, tmp_path):
    X, _, t = data(60_000, 100, noise=3)
    y, model = t.argsort().argsort() * classes // len(t), SVC(C=100, warm_start=True)
    SVC().fit(X[:9000], y[:9000])  # Compiled code first: Ctrl-C cannot cut a compilation short.
    timer = threading.Timer(0.7, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt), pytest.warns(ConvergenceWarning, match="Ctrl-C"):
        model.fit(X, y)
    assert not model.optimality_.converged and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    busy = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - busy < 0.1
    dualsvm.save(model, tmp_path / "stopped")
    resumed = dualsvm.load(tmp_path / "stopped").fit(X[:2000], y[:2000])
    assert resumed.optimality_.converged


def test_narrow_types_are_not_copied_to_float64_whole():
    X = data(100_000, 100)[0]
    X[:, 0] += 9 * (X[:, 1] > 0)
    X, y = (10 * X).astype(np.int8), X[:, 1] > 0
    SVC().fit(X[:9000], y[:9000]).predict(X[:9000])
    tracemalloc.start()
    score, peak = SVC(cache_size=1).fit(X, y).score(X, y), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score > 0.999 and peak < X.size * 8


def test_the_package_root_imports_nothing_slow():
    script = "import sys, dualsvm; assert not {'sklearn', 'numba', 'polars'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_containers_quota_limits_the_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib takes it as it takes a cgroup's quota.
    monkeypatch.setattr(threads, "_usable_cores", threads._usable_cores.__wrapped__)
    assert thread_count(None) == 1


@pytest.mark.parametrize("scope", [threading.local, types.SimpleNamespace], ids=["thread", "process"])
def test_blas_has_one_thread_in_every_helper_and_gets_its_own_back(scope, monkeypatch):
    class Library:
        limit = scope()

        def get_num_threads(self):
            return getattr(self.limit, "count", 8)

        def set_num_threads(self, count):
            self.limit.count = count

    library, pool, barrier = Library(), Pool(3), threading.Barrier(3, timeout=30)
    monkeypatch.setattr(blas, "_libraries", lambda: [library])
    with blas.one_blas_thread():
        assert pool.map(lambda _: (barrier.wait(), library.get_num_threads())[1], range(3)) == [1, 1, 1]
    while blas._holds.count:  # The helpers let go a moment later.
        time.sleep(0.001)
    assert pool.map(lambda _: (barrier.wait(), library.get_num_threads())[1], range(3)) == [8, 8, 8]


def test_many_short_jobs_start_no_more_threads_than_one_needs():
    for _ in range(300):
        Pool(2).map(abs, range(2))
    before = threading.active_count()
    for _ in range(2000):
        Pool(2).map(abs, range(2))
    assert threading.active_count() - before < max(1, thread_count(None) - 1)
