"""The parts of the loop, each on its own: SMO, the interior-point method, selection and the strategy."""

import numpy as np
import pytest
from numba import njit
from reference import by_formula, data, textbook_dual

from dualsvm.kernels import RBF
from dualsvm.runtime.addresses import array_address, new_record
from dualsvm.runtime.scratch import SCRATCH
from dualsvm.runtime.threads import Pool
from dualsvm.solvers import strategy, working_set
from dualsvm.solvers.interior_point import interior_point
from dualsvm.solvers.kkt import State
from dualsvm.solvers.smo import BLOCK, block_solver
from dualsvm.solvers.strategy import STATISTICS, Strategy, next_move

X, LABELS, _ = data(70)
Y, K = 2.0 * LABELS - 1, by_formula(RBF(0.3), X, X)


def run_smo(dtype, budget):
    padded, variables = (
        np.full((70, 80), np.nan, dtype),
        np.array([Y, 0 * Y, np.minimum(Y, 0), np.maximum(Y, 0), 0 * Y]),
    )
    padded[:, :70] = K
    block = np.zeros(1, BLOCK)
    block["K"], block["size"], block["stride"] = array_address(padded), 70, 80
    block["variables"], block["tol"], block["budget"], block["updates"] = array_address(variables), 1e-5, budget, True
    assert block_solver(dtype)(array_address(block), 0, 0)
    return variables[0], variables[1], block["steps"][0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_smo_finds_the_multipliers_of_a_qp_solver(dtype):
    g, a, _ = run_smo(dtype, 10**5)
    assert a == pytest.approx(textbook_dual("SVC", K, LABELS)[0], abs=2e-3)
    assert g == pytest.approx(Y - K @ a, abs=1e-5) and abs(a.sum()) < 1e-12


def test_each_step_of_smo_moves_one_pair_uphill():
    points = [run_smo(np.float64, budget)[1] for budget in range(12)]
    assert (np.count_nonzero(np.diff(points, axis=0), axis=1) == 2).all()
    assert (np.diff([Y @ a - a @ K @ a / 2 for a in points]) > 0).all()


def test_the_interior_point_method_finds_them_with_a_huge_C():
    low, high = np.minimum(0, 1e3 * Y), np.maximum(0, 1e3 * Y)
    a = interior_point(K, State(Y, 0 * Y, low, high, 0), 1e-6, Pool(1))
    expected = textbook_dual("SVC", K, LABELS, C=1e3)[0]
    assert a == pytest.approx(expected, abs=0.02) and np.array_equal(a == 0, np.abs(expected) < 1e-4)


@njit
def select(state, count):
    bins, is_chosen = np.empty(len(state.a), np.uint16), np.zeros(len(state.a), np.bool_)
    found = working_set.survey(state, bins)
    working_set.mark_worst(state, bins, count, is_chosen, new_record(SCRATCH))
    return found, is_chosen


def test_the_working_set_holds_the_worst_violators_of_each_end():
    rng = np.random.default_rng(0)
    g, a = rng.standard_normal(2000), rng.choice([0, 0.5, 1], 2000)
    (violation, violators, free), is_chosen = select(State(g, a, 0 * a, 0 * a + 1, 0), 100)
    risers, fallers = np.where(a < 1, g, -np.inf), np.where(a > 0, g, np.inf)
    assert violation == risers.max() - fallers.min() and free == np.count_nonzero(a == 0.5)
    assert violators == np.count_nonzero((risers > fallers.min()) | (fallers < risers.max()))
    assert is_chosen[np.argsort(-risers)[:45]].all() and is_chosen[np.argsort(fallers)[:45]].all()
    assert 98 <= is_chosen.sum() <= 102


@njit
def move_for(statistics, rules):
    return next_move(statistics[0], 1e-3, rules)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        (strategy.WORKING_SET, {}),
        (strategy.WHOLE, {"n": 200}),
        (strategy.SAMPLE, {"is_cold": True, "rounds": 0}),
        (strategy.NEAR_MARGIN, {"is_cold": True, "rounds": 1}),
        (strategy.VIOLATORS, {"violators": 2000}),
        (strategy.FREE, {"work": 1e9}),
        (strategy.SPREAD, {"last_moved": 20}),
    ],
)
def test_the_strategy(kind, changes):
    now = np.zeros(1, STATISTICS)
    usual = {"n": 10_000, "violators": 9500, "free": 300, "violation": 1, "first_violation": 2, "last_moved": 300}
    for name, value in (usual | {"rounds": 5} | changes).items():
        now[name] = value
    move = move_for(now, Strategy())
    assert move.kind == kind and move.tol < 1
