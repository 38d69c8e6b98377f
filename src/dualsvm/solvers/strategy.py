"""What the loop does next. `benchmarks/strategy.py` halves and doubles each constant."""

from typing import Any, NamedTuple

import numpy as np

from dualsvm.runtime.addresses import record
from dualsvm.runtime.jit import inner
from dualsvm.runtime.simd import larger, smaller

# A move solves one block, or else shrinks the problem to some of its variables and solves that.
WORKING_SET, FREE, WHOLE, VIOLATORS, SAMPLE, NEAR_MARGIN, SPREAD = range(7)
NEAR_TOL = 0.9  # A part is solved a little past `tol`, so that rounding does not bring it back.
WHOLE_GAIN = 1e5  # In one go on a block. Its slopes may be float32, which has few more digits.


class Strategy(NamedTuple):
    whole: float = 512.0  # So few variables are one block.
    sharper: float = 640.0  # On fewer, steps are so cheap that the answer is made sharper than `tol`, in proportion.
    fresh: float = 144.0  # The fewest new variables that are worth the fixed cost of a round.
    fresh_per_root: float = 2.0  # And so many times sqrt(n), which balances the block against the survey.
    settling_moves: float = 40.0  # And one for so many moves: free variables that keep moving settle sooner together,
    settling_most: float = 450.0  # up to this many.
    kept: float = 1.5  # Free variables that stay in the working set, for each new one.
    block_gain: float = 4.0  # A block is solved until the violation is so many times smaller. The rest move next.
    shrink_below: float = 0.75  # The share of violators under which the others are set aside.
    overdue: float = 6.0  # Times n * n: the kernel values after which one large block would have been cheaper.
    mostly_free: float = 0.6  # So would it with this share free,
    restless: float = 3.0  # after so many moves each.
    free_extra: float = 0.25  # That block holds the free variables, and this share more of the worst violators,
    free_gain: float = 16.0  # and it is solved by this gain.
    sampled: float = 4000.0  # More variables than this start from a sample, which shows where the margin lies.
    sample_stride: float = 4.0  # It holds one variable in so many.
    sample_gain: float = 3.0  # As `block_gain`, for a sample.
    margin_factor: float = 1.2  # After a sample, the violators are solved with this many times as many in all.
    stagnant: float = 0.015  # If a round moves a smaller share of the variables, its working set was one-sided,
    spread_violators: float = 0.9  # and if this share violate,
    spread_free: float = 0.15  # and a smaller one is free, a fair sample does better:
    spread_size: float = 8000.0  # one of this size.
    largest_block: float = 4096.0  # On a larger one, SMO's steps wait for memory. `cache_size` may lower it.
    hopeless: float = 20.0  # Times n * n: the kernel values after which only Newton steps will ever end the search,
    utmost_block: float = 12000.0  # so that a block may be this large, whatever `cache_size` is.


# What the loop knows of the variables that it is working on.
STATISTICS = record(
    n=float,
    violation=float,
    first_violation=float,  # The task's, before any step.
    violators=float,
    free=float,
    is_cold=bool,  # They began at 0.
    rounds=int,
    last_moved=float,  # How many the last working set moved.
    moves=float,  # How often one of the task's variables has moved.
    work=float,  # The kernel values that these rounds have used.
)


class Move(NamedTuple):
    kind: int
    size: Any  # The new variables of a working set, or the stride of a sample.
    tol: float  # The violation to reach.


@inner
def next_move(now: Any, tol: float, rules: Strategy) -> Move:
    n = now.n
    if n <= larger(rules.whole, 2 * rules.fresh):
        return Move(WHOLE, 1, whole_tol(n, now.violation, tol, rules))
    if now.is_cold and n > rules.sampled and now.rounds < 2:
        rough = larger(tol, now.first_violation / rules.sample_gain)
        return Move(NEAR_MARGIN if now.rounds else SAMPLE, np.intp(rules.sample_stride), rough)
    if now.work > rules.overdue * n * n or (rules.mostly_free * n < now.free < now.moves / rules.restless):
        # Free variables that move again and again settle sooner together, where Newton steps can take over.
        worst = larger(rules.fresh, rules.free_extra * now.free)
        if now.free + worst <= (rules.utmost_block if now.work > rules.hopeless * n * n else rules.largest_block):
            return Move(FREE, np.intp(worst), larger(NEAR_TOL * tol, now.violation / rules.free_gain))
    if now.violators < rules.shrink_below * n:
        return Move(VIOLATORS, 0, tol)
    is_stagnant = now.last_moved < rules.stagnant * n
    if is_stagnant and now.violators > rules.spread_violators * n and now.free < rules.spread_free * n:
        stride = np.intp(n / larger(now.free, smaller(rules.spread_size, n / 5)))
        return Move(SPREAD, stride, larger(NEAR_TOL * tol, now.violation / rules.block_gain))
    settling = smaller(smaller(now.free / 2, now.moves / rules.settling_moves), rules.settling_most)
    fresh = larger(larger(rules.fresh, rules.fresh_per_root * np.sqrt(n)), settling)
    size = np.intp(smaller(fresh, rules.largest_block / (1 + rules.kept)))
    return Move(WORKING_SET, size, larger(NEAR_TOL * tol, now.violation / rules.block_gain))


@inner
def whole_tol(n: float, violation: float, tol: float, rules: Strategy) -> float:
    return larger(tol * smaller(n / rules.sharper, NEAR_TOL), violation / WHOLE_GAIN)
