"""The one loop: select a working set, solve its block, update the gradient g = p - K a."""

import math
from collections.abc import Callable

import numpy as np

from dualsvm.data import Index, Matrix, Vector
from dualsvm.runtime.leaf import leaf
from dualsvm.runtime.pool import Pool
from dualsvm.runtime.reductions import INDICES
from dualsvm.solvers.active_set import active_set
from dualsvm.solvers.smo import smo
from dualsvm.solvers.view import View
from dualsvm.solvers.working_set import SATISFIED, State, extremes, offsets_and_gap, rank, select

P = dict(
    WHOLE=256,
    FMIN=96,
    FS=2.5,
    KEPT=1.5,
    INNER=0.1,
    SHR=0.6,
    FF=0.4,
    SEED=8000,
    LOOSE=0.2,
    BAND=1.3,
    WK=2,
    BUD=48,
    W2=4096,
    SUB=0, SL=5,
)
STAT = {}


class Search:
    """One problem's search for its multipliers."""

    def __init__(
        self, max_steps: int, shrinking: bool, pool: Pool, watch: Callable[["Search", float], None] | None
    ) -> None:
        self.max_steps, self.shrinking, self.pool, self.watch = max_steps, shrinking, pool, watch
        self.steps = 0
        self.work = 0  # The kernel values used so far.
        self.density = 0.0  # The share of support vectors in the last sample that was solved.
        self.noise = 0.0  # An estimate of the rounding error that the gradient has gathered.
        self.loudest = 0.0  # Noise above this drowns the problem itself.
        self.stalled = False

    def is_over(self) -> bool:
        return self.stalled or self.steps >= self.max_steps or self.pool.should_stop()

    def descend(self, view: View, state: State, tol: float) -> None:
        """Improve `state` in place until its violation is under `tol`, or the search is over."""
        n, B, began = len(state.a), np.empty(0, np.intp), self.work
        largest = min(INDICES - 4, max(1024, math.isqrt(int(view.cache_bytes) // 16)))
        while True:
            violation, ends = extremes(*state)
            if not violation >= tol or self.is_over():
                return
            self.loudest = self.loudest or max(violation / 100, tol)
            if self.noise > min(violation, self.loudest):
                self.stalled = True
                return
            if self.watch:
                self.watch(self, violation)
            if n <= P["WHOLE"]:
                self._improve(view, state, np.arange(n), max(tol * n / 512, violation / 1e5))
                continue
            bins, violators, free = rank(*state, ends)
            STAT["scan"] = STAT.get("scan", 0) + n
            if self.shrinking and violators < P["SHR"] * n:
                self._within(
                    (bins != SATISFIED).nonzero()[0], self.descend, view, state, max(tol, P["SUB"] * violation)
                )
            elif (
                n <= min(largest, P["W2"]) and self.work - began > P["WK"] * n * n
            ):  # The whole block would have been cheaper.
                self._improve(view, state, np.arange(n), max(0.9 * tol, violation / 1e3))
            else:
                fresh = int(min(max(P["FMIN"], P["FS"] * math.sqrt(n), P["FF"] * free), largest / 2.5))
                B = select(bins, *state[1:], B, fresh, int(P["KEPT"] * fresh))
                # Variables outside B will move next, so solving B exactly would be wasted work.
                self._improve(view, state, np.sort(B), max(0.9 * tol, violation * P["INNER"]))

    def grow(self, view: View, state: State, tol: float) -> None:
        """Give a large problem a start. A sample shows roughly where the margin lies, and so which rows matter."""
        n = len(state.a)
        if n <= P["SEED"]:
            return
        sides = (state.high > 0).nonzero()[0], (state.high <= 0).nonzero()[0]
        sample = np.sort(np.concatenate([side[:: min(4, len(side) // 100 + 1)] for side in sides]))
        self._within(sample, self.grow if len(sample) > P["SEED"] else self.descend, view, state, tol)
        self.density = np.count_nonzero(state.a) / len(sample)
        g, a, low, high, _ = state
        b = offsets_and_gap(g, *state, extremes(*state)[1])[0][1]
        slack = np.minimum(np.where(a < high, b - g, np.inf), np.where(a > low, g - b, np.inf))
        count = int(P["BAND"] * np.count_nonzero(slack <= 0)) + 200
        if count < 0.7 * n:
            self._within(np.sort(slack.argpartition(count)[:count]), self.descend, view, state, tol)
        else:
            self.descend(view, state, tol)

    def _within(
        self, keep: Index, solve: Callable[[View, State, float], None], view: View, state: State, tol: float
    ) -> None:
        """Solve on some variables alone, then pay the others one net update."""
        part, before = state.take(keep), state.a[keep]
        try:
            solve(view.subset(keep), part, tol)
        finally:
            state.a[keep], state.g[keep] = part.a, part.g
        moved, rest = (part.a != before).nonzero()[0], np.ones(len(state.a), bool)
        rest[keep] = False
        rest = rest.nonzero()[0]
        state.g[rest] -= view.matvec(keep[moved], (part.a - before)[moved], rest)
        self.work += len(rest) * len(moved)
        STAT["net"] = STAT.get("net", 0) + len(rest) * len(moved) // (1 + view.twins)
        STAT["rounds"] = STAT.get("rounds", 0) + 1
        STAT["scan"] = STAT.get("scan", 0) + 2 * len(state.a)

    def _improve(self, view: View, state: State, B: Index, stop: float) -> None:
        """Solve the block `B` until its violation is under `stop`."""
        K, block, began = view.block(B), state.take(B), self.steps
        while True:
            limit = min(self.max_steps - self.steps, P["SL"] * len(B) + 200)
            steps, solved = smo(K, *block, stop, limit)
            self.steps += steps
            if solved or self.is_over():
                break
            # SMO may be crawling. Go on until it has cost as much as Newton steps are likely to.
            free = np.count_nonzero((block.low < block.a) & (block.a < block.high))
            if self.steps - began > len(B) * free / P["BUD"] or np.abs(block.a * K.diagonal()).max() * np.finfo(K.dtype).eps > self.loudest:
                self.steps += (
                    s := active_set(K, *block, stop, self.loudest, min(10 * len(B), self.max_steps - self.steps), self.pool)
                )
                STAT["piv"] = STAT.get("piv", 0) + s
                break
        moved, change, self.noise = _commit(state.a, state.g, B, block.a, K, self.noise)
        self.stalled = not len(moved)
        np.subtract(state.g, view.matvec(moved, change), out=state.g)
        self.work += len(moved) * len(state.a)
        for k, v in dict(
            rounds=1, blk=len(B) ** 2, upd=len(moved) * len(view.distinct), smo=(self.steps - began) * (len(B) + 100)
        ).items():
            STAT[k] = STAT.get(k, 0) + v


@leaf
def _commit(a: Vector, g: Vector, B: Index, new: Vector, K: Matrix, noise: float) -> tuple[Index, Vector, float]:
    """Set a[B]. Return the variables that moved, by how much, and the gradient's noise once it has followed."""
    moved, change, count = np.empty(len(B), np.intp), np.empty(len(B)), 0
    peak = slope = changes = terms = 0.0
    for k, t in enumerate(B):
        own, step = abs(np.float64(K[k, k])), new[k] - a[t]
        peak, slope = max(peak, own), max(slope, abs(g[t]))
        changes, terms = changes + step * step * own, terms + new[k] * new[k] * own
        moved[count], change[count], a[t], count = t, step, new[k], count + (step != 0)
    # Each update adds errors in the kernel's precision. Even a fresh float64 sum has those of its terms.
    added = np.sqrt(changes) * np.sqrt(peak) * (2.0**-24 if K.itemsize == 4 else 2.0**-53)
    floor = (np.sqrt(terms) * np.sqrt(peak) + slope) * 2.0**-51
    return moved[:count], change[:count], max(np.hypot(noise, added), floor)
