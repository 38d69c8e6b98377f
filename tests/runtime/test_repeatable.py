"""The same input gives the same bits, wherever its arrays lie."""

import numpy as np
from compiled_loops import stores_and_sums
from numba import njit
from reference import data

from dualsvm import SVC


def test_the_inspector_knows_a_loop_that_stores_and_sums():
    def together(x, out):
        total = 0.0
        for t in range(len(x)):
            out[t] = 2 * x[t]
            total += x[t]
        return total

    compiled = njit("f8(f8[::1], f8[::1])", fastmath={"reassoc"})(together)
    assert stores_and_sums(compiled.inspect_llvm(compiled.signatures[0]))


def test_a_fit_does_not_depend_on_the_heap():
    X, y, _ = data(300)
    rng = np.random.default_rng(0)
    clutter, answers = [], set()
    for _ in range(100):
        clutter = [*clutter[::2], *(np.empty(size) for size in rng.integers(1, 400, 20))]
        answers.add(SVC(probability=True, random_state=0, n_jobs=1).fit(X, y).predict_proba(X).tobytes())
    assert len(answers) == 1
