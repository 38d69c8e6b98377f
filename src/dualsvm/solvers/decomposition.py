"""The one loop: select a working set, solve its block, update the gradient g = p - K a."""

import itertools
import math
from collections.abc import Callable

import numpy as np
from numba.extending import register_jitable

from dualsvm.gram.base import add_rows
from dualsvm.rows import Index, Matrix, Vector, spans
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.reductions import INDICES
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.active_set import active_set
from dualsvm.solvers.smo import smo
from dualsvm.solvers.view import View
from dualsvm.solvers.working_set import SATISFIED, State, extremes, offsets_and_gap, select, survey

WHOLE = 320  # So few variables are solved as one block.
SAMPLED = 8000  # More variables than this start from a sample.
PART = 8000  # The size of a fair sample, where there are many more variables.
_NONE = np.empty(0, np.intp)


@register_jitable
def sharper(tol: float, n: int) -> float:
    """Steps on one small block are so cheap that its answer may as well be sharper than `tol`."""
    return tol * min(n, WHOLE) / (2 * WHOLE)


class Search:
    """One problem's search for its multipliers. `watch` is told the search and the violation as they go."""

    def __init__(
        self, max_steps: int, shrinking: bool, pool: Pool, watch: Callable[["Search", float], None] | None
    ) -> None:
        self.max_steps, self.shrinking, self.pool, self.watch = max_steps, shrinking, pool, watch
        self.steps = 0
        self.moves = 0  # How often a variable has moved.
        self.work = 0  # The kernel values used so far.
        self.density = 0.0  # The share of support vectors in the last sample that was solved.
        self.noise = 0.0  # An estimate of the rounding error that the gradient has gathered.
        self.loudest = 0.0  # Noise above this drowns the problem itself.
        self.stalled = False

    def is_over(self) -> bool:
        return self.stalled or self.steps >= self.max_steps or self.pool.should_stop()

    def descend(self, view: View, state: State, tol: float) -> None:
        """Improve `state` in place until its violation is under `tol`, or the search is over."""
        n, recent, began, timid = len(state.a), _NONE, self.work, False
        roomy = min(INDICES - 4, math.isqrt(int(view.cache_bytes) // 16))  # The block that fits the cache,
        largest = max(1024, roomy)  # and the block that may be held.
        for turn in itertools.count():
            violation, bins, violators, free = survey(*state)
            if not violation >= tol or self.is_over():
                return
            self.loudest = self.loudest or max(violation / 100, tol)
            if self.noise > min(violation, self.loudest):
                self.stalled = True
                return
            if self.watch:
                self.watch(self, violation)
            if n <= max(WHOLE, 2 * view.gram.batch):
                self._improve(view, state, np.arange(n), max(sharper(tol, n), violation / 1e5))
            elif self.shrinking and violators < 0.65 * n:
                self._within((bins != SATISFIED).nonzero()[0], self.descend, view, state, tol)
            elif (n <= largest and self.work - began > 6 * n * n) or (n <= roomy and 0.6 * n < free < self.moves / 3):
                # By now, or with so many free variables, one whole block is cheaper than many parts.
                self._improve(view, state, np.arange(n), max(0.9 * tol, violation / 1e3))
            elif self.shrinking and timid and violators > 0.9 * n and free < 0.15 * n:
                some = _spread(bins, state, n // max(free, min(PART, n // 5)), turn)
                self._within(some, self.descend, view, state, max(0.9 * tol, violation / 4))
            else:
                # Free variables that move again and again settle sooner together.
                settling = min(0.4 * free, self.moves / 60, 400)
                fresh = int(min(max(view.gram.batch, 2.5 * math.sqrt(n), settling), largest / 2.5))
                (B, recent), before = select(bins, *state[1:], recent, fresh, fresh * 3 // 2), self.moves
                # Variables outside B will move next, so solving B exactly would be wasted work.
                self._improve(view, state, B, max(0.9 * tol, violation / 8))
                timid = self.moves - before < 0.015 * n

    def grow(self, view: View, state: State, tol: float) -> None:
        """Solve roughly, from a = 0. A sample shows where the margin lies, and so which variables matter."""
        (g, a, low, high, _), n = state, len(state.a)
        if n <= SAMPLED:
            return self.descend(view, state, tol)
        sides = (high > 0).nonzero()[0], (high <= 0).nonzero()[0]
        stride = 2 if n > 60_000 else 4  # Gentle growth wastes fewer kernel values, but takes more rounds.
        sample = np.sort(np.concatenate([side[:: min(stride, len(side) // 100 + 1)] for side in sides]))
        self._within(sample, self.grow, view, state, tol)
        self.density = np.count_nonzero(a) / len(sample)
        b = offsets_and_gap(g, *state, extremes(*state)[1])[0][1]
        slack = np.minimum(np.where(a < high, b - g, np.inf), np.where(a > low, g - b, np.inf))
        count = int(1.2 * np.count_nonzero(slack <= 0)) + 200
        if count > 0.7 * n:
            return self.descend(view, state, tol)
        return self._within(np.sort(slack.argpartition(count)[:count]), self.descend, view, state, tol)

    def _within(
        self, keep: Index, solve: Callable[[View, State, float], None], view: View, state: State, tol: float
    ) -> None:
        """Shrink: solve on some variables alone, then pay the others one net update."""
        part = state.take(keep)
        try:
            solve(view.subset(keep), part, tol)
        finally:
            moved, change, rest = _put_back(state.g, state.a, keep, part.g, part.a)
        self.update(view, state, moved, change, rest)

    def update(self, view: View, state: State, moved: Index, change: Vector, at: Index) -> None:
        """Let g[at] follow a large change of `a`, a part at a time so that progress shows."""
        size = max(2**30 // (len(moved) + 1), len(at) // 16) if self.watch else len(at)
        for some in spans(len(at), size):
            state.g[at[some]] -= view.matvec(moved, change, at[some])
            self.work += (some.stop - some.start) * len(moved)
            if self.watch:
                self.watch(self, math.nan)

    def _improve(self, view: View, state: State, B: Index, stop: float) -> None:
        """Solve the block `B` until its violation is under `stop`."""
        K, limit = view.block(B), min(self.max_steps - self.steps, 300_000_000 // len(B))  # Ctrl-C waits for a leaf.
        new, steps, crawling = smo(K, B, *state, stop, limit)
        self.steps += steps
        if crawling:
            limit = min(self.max_steps - self.steps, 10 * len(B))
            self.steps += active_set(K, state.take(B), new, stop, self.loudest, limit, self.pool)
            rounding = np.finfo(K.dtype).eps * np.abs(new * K.diagonal()).max()
            if rounding > min(self.loudest, stop if K.itemsize == 4 else math.inf):  # Newton steps need more digits.
                self.noise = math.inf
        moved, change, self.noise = _commit(state.g, state.a, B, new, K, self.noise)
        self.stalled, self.work = not len(moved), self.work + len(moved) * len(state.a)
        self.moves += len(moved)
        if len(B) == len(state.a):
            add_rows(K, moved, -change, state.g)
        else:
            np.subtract(state.g, view.matvec(moved, change), out=state.g)


def _spread(bins: Matrix, state: State, stride: int, turn: int) -> Index:
    """The free variables, the worst violators, and every `stride`th of all.

    While nearly all violate, a block of only the worst overshoots, and few of them move. A fair sample stays balanced.
    """
    chosen = (state.low < state.a) & (state.a < state.high)
    chosen[turn % stride :: stride] = chosen[select(bins, *state[1:], _NONE, 200, 0)[0]] = True
    return chosen.nonzero()[0]


@leaf
def _put_back(g: Vector, a: Vector, keep: Index, new_g: Vector, new_a: Vector) -> tuple[Index, Vector, Index]:
    """Set g[keep] and a[keep]. Return the variables that moved, by how much, and those not in `keep`."""
    moved, change, rest = np.empty(len(keep), np.intp), np.empty(len(keep)), np.empty(len(a) - len(keep), np.intp)
    k = count = 0
    for t in range(len(a)):
        if k < len(keep) and keep[k] == t:
            moved[count], change[count], count = t, new_a[k] - a[t], count + (new_a[k] != a[t])
            g[t], a[t], k = new_g[k], new_a[k], k + 1
        else:
            rest[t - k] = t
    return moved[:count], change[:count], rest


@leaf
def _commit(g: Vector, a: Vector, B: Index, new: Vector, K: Matrix, noise: float) -> tuple[Index, Vector, float]:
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
