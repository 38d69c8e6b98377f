"""Stored values, the cache and rows in bytes give what the kernel's formula does."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
from reference import by_formula, data

from dualsvm import SVC
from dualsvm.gram.base import Gram
from dualsvm.gram.bytes import byte_gram
from dualsvm.gram.cache import StoredGram, cached
from dualsvm.gram.handle import serve
from dualsvm.kernels import RBF
from dualsvm.runtime.simd import HAS_BYTE_PRODUCTS
from dualsvm.runtime.threads import Pool

X = data(300, 5)[0]
K = by_formula(RBF(0.2), X, X)


class Counting(Gram):
    size, cost = 300, 1000.0

    def __init__(self):
        self.values = 0

    def block(self, rows, at, pool):
        self.values += len(rows) * len(at)
        return K[np.ix_(rows, at)]


def product(handle, rows, at):
    coef = np.cos(rows)
    assert serve(handle, rows, coef, at, np.zeros(len(at))) == pytest.approx(coef @ K[np.ix_(rows, at)], abs=1e-12)


@pytest.mark.parametrize("capacity", [0, 5000, 30_000, 90_000])
def test_a_cache_of_any_size_answers_any_requests(capacity):
    rng, pool = np.random.default_rng(capacity), Pool(1)
    handle = cached(Counting().handle(pool), 300, np.float64, capacity, pool)
    for _ in range(25):
        at = np.sort(rng.permutation(300)[: rng.choice([20, 120, 300])])
        for _ in range(4):
            rows = rng.choice(at, 15)
            assert np.array_equal(serve(handle, rows, None, rows, np.empty((15, 15))), K[np.ix_(rows, rows)])
            product(handle, rows[:6], at)
        product(handle, rng.choice(300, 9), rng.permutation(at))


def test_a_cache_computes_a_row_once():
    source, pool, everything = Counting(), Pool(1), np.arange(300)
    handle = cached(source.handle(pool), 300, np.float64, 30_000, pool)
    for at in (everything, everything[::2], everything):
        product(handle, np.array([4, 8, 4, 20]), at)
    assert source.values == 3 * 300


def test_a_stored_matrix_may_hold_some_rows_in_any_order():
    order = np.random.default_rng(0).permutation(300)[:200]
    stored = StoredGram.of(Counting(), order, Pool(1))
    for at in (order, np.sort(order), order[50:180]):
        assert np.array_equal(stored.block(order[:7], at, Pool(1)), K[np.ix_(order[:7], at)])
        product(stored.handle(Pool(1)), order[:7], at)


def test_requests_that_wait_are_served_together():
    served, entered, released = [], Event(), Event()

    class Remote(Counting):
        threadsafe = False

        def serve(self, requests, pool):
            entered.set()
            released.wait(30)
            served.append(len(requests))
            return super().serve(requests, pool)

    gram = Remote()
    with ThreadPoolExecutor(4) as threads:
        done = [threads.submit(product, gram.handle(Pool(1)), np.arange(3), np.arange(9))]
        entered.wait(60)
        done += [threads.submit(product, gram.handle(Pool(1)), np.arange(k), np.arange(9)) for k in (4, 5, 6)]
        while len(gram._queue.waiting) < 3:
            released.wait(0.001)
        released.set()
    assert served == [1, 3] and all(future.result() is None for future in done)


@pytest.mark.skipif(not HAS_BYTE_PRODUCTS, reason="This CPU has no dot products of bytes.")
@pytest.mark.parametrize(("scale", "shift", "dtype"), [(1, 0, np.uint8), (1 / 255, 0, float), (0.5, -9, np.float32)])
def test_rows_in_bytes_are_exact_and_one_entry_off_the_grid_refuses_them(scale, shift, dtype):
    rows = (np.random.default_rng(0).integers(256, size=(150, 37)) * scale + shift).astype(dtype)
    kernel, pool, some = RBF(3e-6 / scale**2), Pool(1), np.arange(3, 140)
    gram, expected = byte_gram(kernel, rows, pool), by_formula(kernel, rows, rows)[np.ix_(some, some)]
    assert np.abs(gram.block(some, some, pool) - expected).max() < gram.rounding(pool).errors.min()
    assert gram.exact(pool).matvec(some, np.cos(some), some, pool) == pytest.approx(expected @ np.cos(some), abs=1e-12)
    for wrong in (0.4, 300):
        off = rows.astype(float)
        off[149, 5] += wrong * scale
        assert byte_gram(kernel, off, pool) is None
        assert np.isnan(gram.cross(some, off, pool)).any(axis=0).nonzero()[0].tolist() == [149]


def test_a_model_of_pixels_labels_rows_on_and_off_their_grid():
    rng = np.random.default_rng(0)
    rows, new = rng.integers(256, size=(2, 600, 40)).astype(float)
    new[::3] += rng.normal(0, 30, (200, 40))
    model = SVC().fit(rows, rows[:, 0] > rows[:, 1])
    values = by_formula(RBF(model.gamma_), new, model.support_vectors_) @ model.dual_coef_[0] + model.intercept_
    assert np.array_equal(model.predict(new), values > 0)
