"""What Newton's method does on each of a series of growing samples, the last of which is all the rows."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from dualsvm.gram.backends import Ask
from dualsvm.rows import Matrix, Vector
from dualsvm.runtime.threads import Stopped
from dualsvm.solvers.restricted.newton import FEWEST_ROWS, Newton, judged_as
from dualsvm.solvers.restricted.sampling import Sample

# Rows for each vector of the limit:
SELECTION_ROWS = 200  # that the basis is chosen on,
EXCHANGE_ROWS = 42  # that pay for one exchange,
CROWDED_ROWS = 30  # of a machine, below which its steps are best guided by the corners alone,
ROUGH_HESSIAN_ROWS = 8  # in a Hessian between two exchanges,
HESSIAN_ROWS = 32  # and in a Hessian after them.

GROWTH = 12  # From one sample to the next, once the basis is fixed.
EXCHANGES = 2, 7  # The fewest and the most.
ROUGH_SLACK = 0.1  # Between two exchanges, the corner may add this to the gap,
ROUGH_GAIN = 0.02  # and the steps end when one gains less than this share of the objective.
APPROACHED = 5e-4  # The same, on the larger samples that follow.
SETTLED = 0.01, 5e-4  # Rows are set aside once a step gains less than this: at the first try, and at the second.
SAMPLE_STEPS = 8  # The most in a row on a sample.
MOST_STEPS = 1000  # On all the rows. Far more than any problem has needed.
RESTARTS = 3  # Each clears the rounding of the steps before, which only a tiny tol can see.
STALLED = 1e-15  # A step that gains less has met the limit of float64.
TRACKED = 1e-6  # A gap can be trusted this far on residuals that have moved by float32 steps.

# In units of tol:
SLACK = 0.5  # what the corner may add to the gap in the end,
POLISHED = 0.7  # and the gap on the rows near the corners, to which the others will add a little.


@dataclasses.dataclass
class Stages:
    """A stage that is cut short raises `Stopped`. One that loses its rows may be run again, and goes on."""

    newton: Newton
    limit: int
    tol: float
    max_steps: int  # Or -1.
    gap: float = 1.0  # On all the rows, for the worst machine. Multipliers of 0 prove this much.
    corner: Sample | None = None  # The rows that lie in their corners in the end.

    def plan(self, n: int) -> list[tuple[int, Callable[[Ask], None]]]:
        """The size of each sample, and what to do on it."""
        classes = len(self.newton.losses.machines)
        self.newton.expects_moves = n * min(1, 2 / classes) > CROWDED_ROWS * self.limit
        first = SELECTION_ROWS * self.limit if n > 2 * SELECTION_ROWS * self.limit else n
        powers = range(int(math.log(n / first / 2, GROWTH)), 0, -1)
        return [
            (first, functools.partial(self._select, first)),
            *((n // GROWTH**power, self._approach) for power in powers),
            (n, functools.partial(self._finish, first < n)),
        ]

    def _select(self, size: int, ask: Ask) -> None:
        for _ in range(np.clip(math.ceil(size / self.limit / EXCHANGE_ROWS), *EXCHANGES)):
            self.newton.start(ask)
            self._descend(lambda gained: gained < ROUGH_GAIN, SAMPLE_STEPS, rough=True)
            self.newton.exchange(self.limit)

    def _approach(self, ask: Ask) -> None:
        self.newton.start(ask)
        self._descend(lambda gained: gained < APPROACHED, SAMPLE_STEPS)

    def _finish(self, is_large: bool, ask: Ask) -> None:
        newton = self.newton
        newton.start(ask)
        gap = 1.0
        for settled in SETTLED if is_large else ():
            if gap > self.tol:
                gap = self._finish_by_shrinking(settled, ask)
        for _ in range(RESTARTS):
            if gap <= self.tol:
                break
            self._descend(lambda _: newton.gap() <= self.tol)
            newton.start(ask)
            gap = float(newton.gap().max())
        newton.expects_moves = False
        self.corner = newton.curvatures(newton.width, self._class_rows(HESSIAN_ROWS))
        self.gap = gap

    def _finish_by_shrinking(self, settled: float, ask: Ask) -> float:
        """One step on all the rows shows which of them may move. The other steps need only those.

        Their multipliers bound the optimum, whatever the rest do. Return the gap, with every row taking part again.
        """
        newton = self.newton
        self._descend(lambda gained: gained < settled, SAMPLE_STEPS)
        known = newton.functions
        highest = newton.primal() + self.tol * newton.size()
        ask("shrink")
        try:
            self._descend(lambda _: newton.gap() <= POLISHED * self.tol)
            dual = newton.dual()
            newton.start(ask)
            if (newton.primal() <= highest).all():
                known = newton.functions
        finally:
            is_overrun = newton.functions is not known  # Rows that were set aside would have held it back.
            newton.functions = known
        if is_overrun:
            newton.start(ask)
        return float(newton.gap(dual).max()) if self.tol > TRACKED else 1.0

    def _class_rows(self, for_each_vector: int) -> int:
        """The rows of each class in a Hessian. A machine has two classes, or one."""
        rows = max(for_each_vector * judged_as(self.limit), FEWEST_ROWS * self.limit)
        return rows // min(len(self.newton.losses.machines), 2)

    def _descend(self, is_done: Callable[[Vector], Matrix], steps: int = MOST_STEPS, rough: bool = False) -> None:
        """Take steps until each machine `is_done`, which is told what share of the objective a step has gained."""
        newton = self.newton
        slack = ROUGH_SLACK if rough else SLACK * self.tol
        rows = self._class_rows(ROUGH_HESSIAN_ROWS if rough else HESSIAN_ROWS)
        active = np.ones(len(newton.width), bool)
        for _ in range(steps):
            if newton.pool.should_stop() or newton.steps == self.max_steps:
                raise Stopped
            gained = newton.step(active, rows, slack)
            active &= ~is_done(gained) & (gained > STALLED)
            if not active.any():
                return
