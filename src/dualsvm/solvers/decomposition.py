"""The one loop: select a working set, solve its block, update the gradient g = p - K a."""

import math
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualsvm.data import Index, Matrix, Vector
from dualsvm.runtime.leaf import leaf
from dualsvm.runtime.pool import Pool
from dualsvm.solvers.active_set import active_set
from dualsvm.solvers.smo import LARGEST_BLOCK, smo
from dualsvm.solvers.view import View
from dualsvm.solvers.working_set import extremes, select, violators

P = dict(
    WHOLE=256,
    FMIN=96,
    FMAX=1024,
    FS=2.0,
    KEPT=1.0,
    INNER=0.1,
    SHR=0.6,
    R0=0,
    SUB=0.0,
    SLACK=0.0,
    PAT=1e9,
    BUD=1.0,
    KMAX=2048, OM=1.0, U=1e9, UP=.5, B2=2.5, SEED=6000, LOOSE=.2, STRIDE=4, BAND=1.3, BMIN=200, BMAX=.7, L2=1, SKIP=1, W2=0, WF=.5, FF=.3,
)
STAT = {}


class State(NamedTuple):
    """What the KKT conditions are about."""

    g: Vector
    a: Vector
    low: Vector
    high: Vector
    split: int

    def take(self, variables: Index) -> "State":
        """A copy of some variables, given in ascending order."""
        split = int(variables.searchsorted(self.split)) if self.split else 0
        return State(self.g[variables], self.a[variables], self.low[variables], self.high[variables], split)


class Search:
    """One problem's search for its multipliers, with the steps that it has taken."""

    def __init__(
        self, max_steps: int, shrinking: bool, pool: Pool, watch: Callable[[State, float], None] | None
    ) -> None:
        self.max_steps, self.shrinking, self.pool, self.watch = max_steps, shrinking, pool, watch
        self.steps = 0
        self.noise = 0.0  # An estimate of the rounding error that the gradient has gathered.
        self.stalled = False

    def is_over(self) -> bool:
        return self.stalled or self.steps >= self.max_steps or self.pool.should_stop()

    def grow(self, view: View, state: State, tol: float, last=True) -> None:
        n = len(state.a)
        if n > P["SEED"]:
            loose = max(tol, P["LOOSE"] * extremes(*state)[0])
            sides = np.flatnonzero(state.high > 0), np.flatnonzero(state.high <= 0)
            sample = np.sort(np.concatenate([side[:: min(P["STRIDE"], len(side) // 100 + 1)] for side in sides]))
            self._within(view, state, sample, lambda v, s, t: self.grow(v, s, t, False), loose)
            from dualsvm.solvers.working_set import offsets_and_gap
            ends = extremes(*state)[1]
            b = offsets_and_gap(state.g, *state, ends)[0][1]
            score = np.maximum(np.where(state.a < state.high, state.g - b, -np.inf), np.where(state.a > state.low, b - state.g, -np.inf))
            count = int(P["BAND"] * np.count_nonzero(score >= 0)) + P["BMIN"]
            from dualsvm.problems import _pour
            g, a, low, high, _ = state
            free = np.count_nonzero((a > low) & (a < high))
            u = P["U"] * (free / max(1, np.count_nonzero(a))) ** P["UP"]
            before = a.copy()
            if u < 1:
                order = np.argsort(-score)
                sure = order[: int((1 - u) * np.count_nonzero(score > 0))]
                up, down = sure[g[sure] > b], sure[g[sure] < b]
                total = min((high - a)[up].sum(), (a - low)[down].sum())
                a[up] += _pour(total, (high - a)[up])
                a[down] -= _pour(total, (a - low)[down])
                done = (a != before) & ((a == high) | (a == low))
                score[done] = -np.inf
                count = int(P["B2"] * np.count_nonzero(score >= 0)) + P["BMIN"]
            if count < P["BMAX"] * n:
                self._within(view, state, np.sort(np.argpartition(-score, count)[:count]), self.descend, loose if not last else max(tol, loose * P["L2"]), before)
                if not last and P["SKIP"]:
                    return
            else:
                a[:] = before
        self.descend(view, state, tol)

    def descend(self, view: View, state: State, tol: float) -> None:
        """Improve `state` in place until its violation is under `tol`, or the search is over."""
        n = len(state.a)
        B, rounds = np.empty(0, np.intp), 0
        while True:
            violation, ends = extremes(*state)
            if not violation >= tol or self.is_over():
                return
            if violation < self.noise:
                self.stalled = True
                return
            if self.watch:
                self.watch(state, violation)
            rounds += 1
            if n <= P["WHOLE"]:
                self._improve(view, state, np.arange(n), max(tol * 0.5, violation * 1e-4))
                continue
            among = violators(*state, ends, P["SLACK"] * violation)
            STAT["scan"] = STAT.get("scan", 0) + n
            if self.shrinking and rounds > P["R0"] and len(among) < P["SHR"] * n:
                self._within(view, state, among, self.descend, max(tol, P["SUB"] * violation))
                continue
            free = np.count_nonzero((state.a > state.low) & (state.a < state.high))
            if n <= P["W2"] and free > P["WF"] * n:
                self._improve(view, state, np.arange(n), max(tol * 0.9, violation * 1e-3))
                continue
            fresh = int(min(max(P["FS"] * math.sqrt(n), P["FMIN"], P["FF"] * free), P["FMAX"]))
            B = select(*state, ends, among, B, fresh, int(fresh * P["KEPT"]))
            self._improve(view, state, np.sort(B), max(tol * 0.9, violation * P["INNER"]))

    def _within(self, view: View, state: State, keep: Index, solve, tol: float, before=None) -> None:
        """Solve on the violators alone, then pay the other variables one net update."""
        before = state.a.copy() if before is None else before
        moved = np.flatnonzero(state.a != before)
        state.g[keep] -= view.matvec(moved, (state.a - before)[moved], keep)
        STAT["net"] = STAT.get("net", 0) + len(keep) * len(moved) // (1 + view.twins)
        part = state.take(keep)
        try:
            solve(view.subset(keep), part, tol)
        finally:
            state.a[keep], state.g[keep] = part.a, part.g
        moved, rest = np.flatnonzero(state.a != before), np.ones(len(state.a), bool)
        rest[keep] = False
        rest = np.flatnonzero(rest)
        state.g[rest] -= view.matvec(moved, (state.a - before)[moved], rest)
        STAT["net"] = STAT.get("net", 0) + len(rest) * len(moved) // (1 + view.twins)
        STAT["rounds"] += 1; STAT["scan"] = STAT.get("scan", 0) + 2 * len(state.a)

    def _improve(self, view: View, state: State, B: Index, stop: float) -> None:
        """Solve the block `B` to `stop`. Variables outside it will move next, so more would be wasted."""
        K, block = view.block(B), state.take(B)
        budget = int(P["BUD"] * (2000 + len(B) ** 2 // 8))
        steps, solved = smo(K, *block, stop, min(budget, self.max_steps - self.steps), P["OM"])
        self.steps += steps
        if not solved and not self.is_over():
            block.g[:] -= (block.a - state.a[B]) @ K
            self.steps += (s := active_set(K, *block, stop, min(10 * len(B), self.max_steps - self.steps), self.pool))
            STAT["piv"] = STAT.get("piv", 0) + s
        moved, change, size = _commit(state.a, B, block.a, K)
        self.noise, self.stalled = math.hypot(self.noise, size * EPS[K.itemsize]), not len(moved)
        state.g[:] -= view.matvec(moved, change)
        for k, v in dict(rounds=1, blk=len(B) ** 2, upd=len(moved) * len(view.distinct), smo=steps * (len(B) + 100)).items():
            STAT[k] = STAT.get(k, 0) + v


EPS = {4: 2.0**-24, 8: 2.0**-53}


@leaf
def _commit(a: Vector, B: Index, new: Vector, K: Matrix) -> tuple[Index, Vector, float]:
    """Set a[B]. Return the variables that moved, by how much, and the size of the terms that this adds to g."""
    moved, change, count, squares, largest = np.empty(len(B), np.intp), np.empty(len(B)), 0, 0.0, 0.0
    for k in range(len(B)):
        largest = max(largest, abs(K[k, k]))
        if new[k] != a[B[k]]:
            moved[count], change[count], a[B[k]] = B[k], new[k] - a[B[k]], new[k]
            squares, count = squares + change[count] * change[count] * abs(K[k, k]), count + 1
    return moved[:count], change[:count], np.sqrt(squares) * np.sqrt(largest)
