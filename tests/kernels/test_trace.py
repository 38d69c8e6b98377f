"""A user's own kernel is right, or it is refused."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse as sp
from reference import Intersection, by_formula, data

from dualsvm import SVC
from dualsvm.kernels import RBF, DotKernel, EuclideanKernel, Kernel, StationaryKernel
from dualsvm.kernels.trace import trace

X = np.random.default_rng(0).random((900, 40))


def kernel_of(formula, family=EuclideanKernel, **methods):
    return type("Own", (family,), {"formula": lambda self, s, xp: formula(s, xp), **methods})()


@dataclass(frozen=True)
class Cauchy(EuclideanKernel):
    gamma: float = 1.0

    def formula(self, s, xp):
        return (1 + self.gamma * s) ** -1


def test_a_new_kernel_is_one_class():
    rows, y, _ = data(300)
    K = 1 / (1 + 0.5 * ((rows[:, None] - rows) ** 2).sum(axis=2))
    ours = SVC(kernel=Cauchy(0.5), tol=1e-8).fit(rows, y)
    given = SVC(kernel="precomputed", tol=1e-8).fit(K, y)
    assert ours.decision_function(rows) == pytest.approx(given.decision_function(K), abs=1e-6)


@pytest.mark.parametrize("width", [1.0, 9.0])
def test_a_closure_is_read_anew(width):
    assert kernel_of(lambda s, xp: (1 + width * s) ** -1)([[0.0]], [[1.0]]) == 1 / (1 + width)


@pytest.mark.parametrize("power", [-3, -1.5, -1, 0, 0.3, 0.5, 1, 2.0, np.float64(2.5), np.int64(7)])
def test_any_power_is_recorded(power):
    found = trace(kernel_of(lambda s, xp: s**power + 2**s))
    s = np.linspace(0.1, 9, 20)
    assert found.formula.run([s, None, None], found.constants, np) == pytest.approx(s**power + 2**s, rel=1e-14)


def test_the_tile_takes_logarithms_and_choices_as_numpy_does():
    kernel = kernel_of(lambda s, xp: xp.where(s >= 3, s**0.3, xp.log(s)), DotKernel)
    x = np.r_[-1, 0, 5e-324, np.logspace(-300, 300, 301), np.linspace(0.5, 3, 101)][:, None]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(kernel(x, [[1.0]]), by_formula(kernel, x, [[1.0]]), rtol=1e-13)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_kernel_of_no_family_is_neither_centred_nor_taken_for_a_product(sparse):
    rows = sp.csr_array(X * (X > 0.9) * (np.arange(40) > 2)) if sparse else X
    new = X[:5] - 0.5
    assert Intersection()(rows, new) == pytest.approx(by_formula(Intersection(), rows, new), rel=1e-13)


@pytest.mark.parametrize("parent", [DotKernel, StationaryKernel, RBF])
def test_a_term_of_its_own_takes_a_kernel_out_of_its_family(parent):
    kernel = kernel_of(lambda s, xp: s, parent, term=Intersection.term)
    assert kernel(X, X[:5]) == pytest.approx(by_formula(Intersection(), X, X[:5]), rel=1e-13)


def test_far_rows_do_not_cancel_in_a_kernel_that_is_flat_at_zero():
    kernel = kernel_of(lambda s, xp: xp.exp(-0.02 * s * s))
    rows = X + 1e4 * (np.arange(len(X)) % 2)[:, None]
    assert kernel(rows, rows[:4]) == pytest.approx(by_formula(kernel, rows, rows[:4]), abs=1e-11)


@pytest.mark.parametrize(
    "formula",
    [
        lambda s, xp: s if s > 1 else 1,
        lambda s, xp: max(s, 0),
        lambda s, xp: xp.where(s == 0, 1, s),
        lambda s, xp: (s < 1) + (s < 2),
        lambda s, xp: xp.cos(s),
        lambda s, xp: np.exp(s),
        lambda s, xp: math.exp(s),
        lambda s, xp: s / s.max(),
        lambda s, xp: s * np.ones(3),
    ],
)
def test_what_cannot_be_recorded_is_refused(formula):
    with pytest.raises(TypeError, match=r"Own cannot be compiled.*pass a function"):
        SVC(kernel=kernel_of(formula)).fit(X[:4], [0, 0, 1, 1])


def test_a_kernel_that_is_not_symmetric_is_refused():
    with pytest.raises(ValueError, match="not symmetric"):
        kernel_of(lambda s, xp: s, Kernel, term=lambda self, x, z, xp: x * z * z)(X[:4])
