"""Speed without a clock: a few fits may use so many steps and kernel values, about a quarter more than they do."""

import numpy as np
import pytest
from reference import data, violation

from dualsvm import SVR
from dualsvm.kernels import RBF
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.tasks import Settings
from dualsvm.training.fit import Trainer
from dualsvm.training.formulations import CSVC, EpsilonSVR, NuSVC
from dualsvm.training.problems import Problem


def cost(formulation, n, classes, path=(1.0,), noise=0.5):
    """The steps, and the kernel values for each row and support vector."""
    X, _, t = data(n, 6, noise)
    codes = t.argsort().argsort() * classes // n
    problem = Problem(np.ones(n), codes) if classes else Problem(np.ones(n), targets=t[:, None])
    fits = Trainer(RBF(0.2), X, [problem], Settings(), Pool(1)).fit(problem, formulation, path)
    assert all(fit.optimality.converged for fit in fits)
    steps, work = (sum(fit.outcomes[name].sum() for fit in fits) for name in ("steps", "work"))
    return steps, work / n / len(fits[-1].model.support)


@pytest.mark.parametrize(
    ("formulation", "n", "classes", "most"),
    [
        (CSVC(1.0), 20_000, 2, (17_000, 1.75)),
        (CSVC(10.0), 5000, 5, (110_000, 3.8)),
        (NuSVC(0.4), 5000, 2, (5000, 3.0)),
        (EpsilonSVR(1.0, 0.1), 10_000, 0, (32_000, 2.2)),
    ],
)
def test_a_fit_keeps_within_its_work(formulation, n, classes, most):
    steps, values = cost(formulation, n, classes)
    assert steps < most[0] and values < most[1], (steps, values)


@pytest.mark.parametrize(("n", "classes"), [(3000, 2), (600, 6)])
def test_a_path_along_C_is_cheaper_than_its_fits(n, classes):
    path = [1e4, 1e5, 1e6, 1e7]  # No multiplier reaches the first bound, so the later ones change nothing.
    X, _, t = data(n, 6, noise=0)
    problem = Problem(np.ones(n), t.argsort().argsort() * classes // n)
    first, *later = Trainer(RBF(3.0), X, [problem], Settings(), Pool(1)).fit(problem, CSVC(1.0), path)
    assert sum(fit.outcomes["steps"].sum() for fit in later) < 0.01 * first.outcomes["steps"].sum()


def test_a_fit_that_goes_on_by_fair_samples_is_optimal():
    X, _, t = data(1900, 3, noise=3)
    assert violation(SVR(gamma=0.1).fit(X, t), X, t) < 1e-3
