"""One formula serves NumPy and the tile, in each precision and storage."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from reference import by_formula, data, kernel_matrix
from sklearn.base import clone

from dualsvm import SVC, kernels
from dualsvm.gram.cpu import TiledGram
from dualsvm.gram.duplicates import find_duplicates
from dualsvm.kernels.formulas import NAMED
from dualsvm.runtime.threads import Pool
from dualsvm.training.fit import make_kernel

X = data(701, 60)[0]
MOSTLY_ZERO = X * (np.abs(X) > 1.7)
MOSTLY_ZERO[[3, 10]] = 0


def named(name):
    return make_kernel(name, 0.03, 3, 0.5, X, np.ones(len(X)), Pool())


@pytest.mark.parametrize("name", NAMED)
def test_formula_is_right_in_numpy_and_in_the_tile(name):
    kernel = named(name)
    for rows in (X, MOSTLY_ZERO):
        expected = kernel_matrix(name, rows, rows[:37], 0.03, 3, 0.5)
        close = pytest.approx(expected, abs=1e-13 * np.abs(expected).max() + 3e-8 * (name == "laplace"))
        assert by_formula(kernel, rows, rows[:37]) == close
        assert kernel(rows, rows[:37]) == close
        assert kernel(sp.csr_array(rows), rows[:37]) == close


@pytest.mark.parametrize("name", ["rbf", "poly", "sigmoid", "laplace", "anova", "tanimoto"])
@pytest.mark.parametrize("rows", [X, MOSTLY_ZERO], ids=["dense", "sparse"])
def test_float32_product(name, rows):
    pool, chosen, coef = Pool(), np.arange(3, 500, 7), np.cos(np.arange(71))
    K = kernel_matrix(name, rows, rows[chosen], 0.03, 3, 0.5)
    product = TiledGram(named(name), rows, np.float32, pool).matvec(chosen, coef, np.arange(len(rows)), pool)
    assert product == pytest.approx(K @ coef, abs=1e-5 * np.abs(K).max())


@pytest.mark.parametrize("count", [1, 67, 701])
@pytest.mark.parametrize("rows", [X, MOSTLY_ZERO, np.tile(MOSTLY_ZERO, 3)], ids=["dense", "sparse", "wide sparse"])
def test_a_block_that_is_mirrored_is_whole(rows, count):
    chosen, expected = np.arange(count)[::-1].copy(), kernel_matrix("rbf", rows[:count], rows[:count], 0.03)[::-1, ::-1]
    for dtype, error in [(np.float32, 1e-5), (np.float64, 1e-13)]:
        block = TiledGram(named("rbf"), rows, dtype, Pool(3)).block(chosen, chosen, Pool(3))
        np.testing.assert_allclose(block, expected, rtol=0, atol=error)


@pytest.mark.parametrize("name", ["rbf", "laplace_l1", "anova", "poly", "cosine"])
def test_new_rows_may_use_columns_that_training_rows_leave_empty(name):
    training = MOSTLY_ZERO * (np.arange(60) % 3 > 0)
    expected = kernel_matrix(name, training, X[:9], 0.03, 3, 0.5)
    assert named(name)(sp.csr_array(training), sp.csr_array(X[:9])) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_far_rows_do_not_cancel(storage):
    far = MOSTLY_ZERO.copy()
    far[::3, 0] += 1e9
    assert kernels.RBF(0.03)(storage(far)) == pytest.approx(kernel_matrix("rbf", far, far, 0.03), abs=1e-12)


@pytest.mark.parametrize(("kernel", "offset"), [(kernels.Laplace(50), 0), (kernels.Laplace(0.1), 1e7)], ids=repr)
def test_wide_sparse_rows_stay_sparse_and_do_not_cancel(kernel, offset):
    rows = np.tile(MOSTLY_ZERO[:200], 5)
    rows[:, 0] += offset
    rows[100:] = rows[:100]
    rows[150:, 1] += 1e-6  # Equal rows and near ones, where the kernel is steepest.
    gram = TiledGram(kernel, sp.csr_array(rows), np.float32, Pool())
    assert gram.layout.sparse
    found = gram.block(np.arange(200), np.arange(200), Pool())
    np.testing.assert_allclose(found, kernel_matrix("laplace", rows, rows, kernel.gamma), rtol=0, atol=1e-9)


def test_a_short_row_keeps_its_cosine():
    rows = X * np.r_[1e-30, np.ones(700)][:, None]
    found = TiledGram(kernels.Cosine(), rows, np.float32, Pool()).block(np.arange(2), np.arange(9), Pool())
    assert found == pytest.approx(kernel_matrix("cosine", X[:2], X[:9], None))


def test_gamma_is_given_as_a_number():
    rows, y, _ = data(40)
    assert SVC().fit(rows, y).gamma_ == pytest.approx(1 / (4 * rows.var()))
    assert SVC(kernel=kernels.Gaussian(2)).fit(rows, y).gamma_ == 1 / 8
    assert not hasattr(SVC(kernel="linear").fit(rows, y), "gamma_")


def test_kernels_need_no_compiler():
    program = "import sys, dualsvm.kernels.trace; assert not {'numba', 'sklearn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_exp_and_tanh_keep_their_digits_over_their_whole_range():
    x = np.r_[0, np.logspace(-12, 3, 400)][:, None]
    assert kernels.LaplaceL1()(x, [[0]]) == pytest.approx(np.exp(-x), rel=2e-13, abs=1e-305)
    assert kernels.Sigmoid()(x, [[-1]]) == pytest.approx(np.tanh(-x), rel=1e-14, abs=0)


def test_kernel_objects():
    gaussian = kernels.Gaussian(sigma=2)
    assert gaussian(X[:5]) == pytest.approx(kernels.RBF(1 / 8)(X[:5]))
    assert pickle.loads(pickle.dumps(gaussian)) == clone(gaussian) == clone(SVC(kernel=gaussian)).kernel == gaussian
    for bad in (lambda: kernels.Gaussian(0), lambda: kernels.RBF(np.nan), lambda: kernels.Polynomial(2.5)):
        with pytest.raises(ValueError, match="must be"):
            bad()
    with pytest.raises(ValueError, match="same width"):
        gaussian(X, X[:, :3])


def test_check_psd():
    assert kernels.check_psd(kernels.Linear()(X[:100]))  # Singular, so it needs the jitter.
    verdict = kernels.check_psd(kernels.Sigmoid(1, -1)(X[:100]))
    assert not verdict and "smallest eigenvalue" in str(verdict)
    assert "symmetric" in str(kernels.check_psd([[1, 0], [1, 1]]))


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_copies_are_the_equal_rows(storage):
    rows = np.random.default_rng(0).integers(3, size=(3000, 7)).astype(float)
    _, firsts, numbers = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    assert np.array_equal(find_duplicates(storage(rows)), firsts[numbers.ravel()])  # NumPy 2.0.0 gives a column.
    assert find_duplicates(storage(data(3000)[0])) is None


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="These targets are x86's.")
@pytest.mark.parametrize(
    ("features", "register"), [("", 32), ("+avx2,+fma", 32), (None, 64)], ids=["sse2", "avx2", "512-bit"]
)
def test_other_cpus(features, register, tmp_path):
    """512-bit vectors run on any CPU, since LLVM splits them into the registers that there are."""
    script = f"""
import dualsvm.runtime.simd as vector
vector.REGISTER_BYTES = {register}
from reference import data, violation
from dualsvm import SVC
X, y, _ = data(701, 60)
for rows in (X, X * (abs(X) > 1.7))[: 1 + ({register} == 64)]:
    assert violation(SVC().fit(rows, y), rows, y) < 1e-3
"""
    target = {} if features is None else {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    environment = os.environ | target | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], env=environment, check=True)
