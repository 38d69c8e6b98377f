"""Models with at most so many support vectors: the exact one if it is that small, or else the best in their span."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dualsvm.gram import backend
from dualsvm.gram.backends import Ask
from dualsvm.gram.base import Gram
from dualsvm.kernels.formulas import Kernel, Linear, Polynomial, Sigmoid
from dualsvm.model.model import Model, Optimality
from dualsvm.model.pairs import machine_table, pair_classes
from dualsvm.rows import Index, MappedRows, Matrix, Rows, Vector
from dualsvm.runtime.blas import one_blas_thread
from dualsvm.runtime.progress import progress
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.solvers.restricted.basis import orthonormal
from dualsvm.solvers.restricted.newton import Newton, relative_gap
from dualsvm.solvers.restricted.residuals import Functions, Losses, Residuals
from dualsvm.solvers.restricted.sampling import Sample, draw
from dualsvm.solvers.tasks import Settings
from dualsvm.training import fit
from dualsvm.training.calibration import fit_sigmoids
from dualsvm.training.diagnostics import Diagnostic
from dualsvm.training.fit import Fit
from dualsvm.training.problems import starts_of

# Rows for each vector of the limit:
PILOT_ROWS = 8  # in the first exact fit,
SELECTION_ROWS = 256  # that the basis is chosen on,
EXCHANGE_ROWS = 50  # that pay for one exchange,
ROUGH_HESSIAN_ROWS = 8  # in a Hessian between two exchanges,
HESSIAN_ROWS = 32  # and in a Hessian after them.

PILOT_GROWTH = 4
HOPELESS = 1.5  # If a sample's exact model exceeds the limit so many times, so will that of all the rows,
HOPELESS_MARGIN = 20  # unless by no more than these vectors.
GROWTH = 8  # From one sample to the next, once the basis is fixed.
EXCHANGES = 2, 6  # The fewest and the most.
FIRST_WIDTH = 0.5  # Of the rounded corner: in margins, or in standard deviations of the target.
ROUGH_SLACK = 0.1  # Between two exchanges, the corner may add this to the gap,
ROUGH_GAIN = 0.02  # and the steps end when one gains less than this share of the objective,
ROUGH_STEPS = 8  # or after so many.
# In units of tol:
SLACK = 0.5  # what the corner may add to the gap in the end,
SETTLED = 1.0  # the gain of a step below which the objective has settled,
POLISHED = 0.7  # and the gap on the rows near the corners, to which the others will add a little.

CALIBRATION_ROWS = 20_000  # In all,
CALIBRATION_CLASS_ROWS = 500  # but at least these of each class.
STALLED = 1e-15  # A step that gains less has met the limit of float64.
MOST_STEPS = 1000  # Far more than any problem has needed.


def fit_classifier(
    limit: int,
    kernel: Any,
    X: Rows,
    codes: Index,
    weight: Vector,
    formulation: Any,
    settings: Settings,
    pool: Pool,
    previous: Model | None = None,
    seed: int | None = None,
    class_weights: Vector | None = None,
) -> Fit:
    """Like `fit.fit_classifier` for a C-SVC. All the pairs of classes share at most `limit` vectors."""

    def exact(X: Rows, rows: Any, settings: Settings, start: Model | None) -> Fit:
        calibration = seed if isinstance(rows, slice) else None
        return fit.fit_classifier(
            kernel, X, codes[rows], weight[rows], formulation, settings, pool, start, calibration, class_weights
        )

    losses = hinges(codes.max() + 1)
    y = np.zeros((len(codes), 1), np.int8)
    trainer = RestrictedTrainer(kernel, X, codes, y, weight, losses, formulation.C, limit, settings, pool)
    trainer.calibrated = seed is not None
    trainer.class_weights = class_weights
    return trainer.fit(exact, previous)


def fit_single(
    limit: int,
    kernel: Any,
    X: Rows,
    y: Matrix,
    weight: Vector,
    formulation: Any,
    settings: Settings,
    pool: Pool,
    previous: Model | None = None,
) -> Fit:
    """Like `fit.fit_single` for an epsilon-SVR. All the targets share at most `limit` vectors."""

    def exact(X: Rows, rows: Any, settings: Settings, start: Model | None) -> Fit:
        return fit.fit_single(kernel, X, y[rows], weight[rows], formulation, settings, pool, start)

    targets = y.reshape(len(y), -1)
    losses = tubes(targets.shape[1], formulation.epsilon, *formulation.sides)
    codes = np.zeros(len(y), np.intp)
    trainer = RestrictedTrainer(kernel, X, codes, targets, weight, losses, formulation.C, limit, settings, pool)
    return trainer.fit(exact, previous)


@dataclasses.dataclass
class RestrictedTrainer:
    """One fit. `codes` numbers the classes from 0, and `y` has a column for each target."""

    kernel: Kernel
    X: Rows
    codes: Index
    y: Matrix
    weight: Vector
    losses: Losses
    C: float
    limit: int
    settings: Settings
    pool: Pool
    calibrated: bool = False
    class_weights: Vector | None = None  # The factors in `weight` that the calibration leaves out.
    corner: Sample | None = None  # The rows that the Hessians of the calibration are made of.

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel) or isinstance(self.kernel, Sigmoid):
            raise ValueError(
                "max_support_vectors needs a positive semi-definite built-in kernel: not a precomputed or callable"
                " one, and not 'sigmoid'."
            )
        self.where = backend(self.settings.backend)
        self.n = np.count_nonzero(self.weight)
        self.class_totals = np.bincount(self.codes, self.weight)
        self.make_gram = functools.partial(_basis_gram, self.kernel, self.where.local)

    def sample(self, size: int) -> tuple[Index, Vector]:
        """About `size` rows, with some of every class; and weights with which they stand for all the rows."""
        shares = np.maximum(self.class_totals / self.class_totals.sum(), 1 / (4 * len(self.class_totals)))
        rows, counts = draw(self.weight, self.codes, np.ceil(size * shares).astype(np.intp))
        return rows, counts * self.weight[rows]

    def fit(self, exact: Callable[..., Fit], previous: Model | None) -> Fit:
        """`exact(X[rows], rows, settings, start)` gives the exact model of some rows, or of the slice of them all."""
        size = PILOT_ROWS * self.limit
        while 2 * size < self.n:  # Samples show, at little cost, whether the exact model can be small enough.
            rows = self.sample(size)[0]
            pilot = exact(self.X[rows], rows, dataclasses.replace(self.settings, backend="cpu", verbose=False), None)
            support = rows[pilot.model.support]
            if len(support) > HOPELESS * self.limit + HOPELESS_MARGIN or self.pool.should_stop():
                break
            size *= PILOT_GROWTH
        else:
            X = self.X[:] if isinstance(self.X, MappedRows) else self.X
            pilot = exact(X, slice(None), self.settings, None if previous is None or previous.restricted else previous)
            support = pilot.model.support
            if len(support) <= self.limit:
                return pilot
            rows = self.sample(PILOT_ROWS * self.limit)[0]
        if np.inf == self.C:
            raise ValueError(f"With C=inf, this model needs more than {self.limit} support vectors. Use a finite C.")
        with one_blas_thread():
            start = support, pilot.model
            if previous is not None and previous.restricted and self._resembles(previous, pilot.model):
                start = previous.support, previous
            self._begin(*start, rows)
            gap = self._solve()
            model = self._model()
        outcomes = pilot.outcomes.copy()
        outcomes["steps"] = self.newton.steps
        optimality = Optimality(float(self.newton.width.max()), gap, gap <= self.settings.tol)
        return Fit(model, optimality, outcomes, self._diagnose(model, rows))

    def _resembles(self, previous: Model, pilot: Model) -> bool:
        same_shape = previous.support_vectors.shape[1:] == pilot.support_vectors.shape[1:]
        return same_shape and len(previous.intercept) == len(pilot.intercept) and previous.support.max() < self.n

    def _begin(self, support: Index, model: Model, others: Index) -> None:
        """Start from some of a model's support vectors, and from its projection on their span."""
        self.unit = 1.0 if self.losses.labels.any() else float(self.y[others].std(axis=0).max()) or 1.0
        rows = np.random.default_rng(0).permutation(support if len(support) else others)[: self.limit]
        vectors, every = self.X[rows], np.arange(len(rows))
        basis, kept = orthonormal(rows, self.make_gram(vectors, Pool(1)).block(every, every, Pool(1)))
        values = model.decision(vectors[kept]) - model.intercept
        width = np.full(len(model.intercept), FIRST_WIDTH * self.unit)
        self.newton = Newton(self.X, self.losses, self.make_gram, width, Pool(1))
        self.newton.place(basis, Functions(basis.inverse.T @ (basis.inverse @ values), model.intercept))
        self.newton.pool = self.pool  # Only now, so that even a fit that is out of time has a model.

    def _solve(self) -> float:
        """Choose the basis on a sample, improve on ever larger ones, and finish on all the rows. Return the gap."""
        first = SELECTION_ROWS * self.limit if self.n > 2 * SELECTION_ROWS * self.limit else self.n
        larger = [self.n // GROWTH**power for power in range(int(math.log(self.n / first / 2, GROWTH)), 0, -1)]
        stages = [(first, functools.partial(self._select, first)), *((size, self._approach) for size in larger)]
        stages.append((self.n, functools.partial(self._finish, first < self.n)))
        make = functools.partial(Residuals, self.losses, self.C, self.make_gram)
        with progress(self.settings.verbose, "Fitting", 1) as report:
            for done, (size, job) in enumerate(stages, 1):
                try:
                    self.where.spread(self.X, (self.codes, self.y, self._weights(size)), make, job, self.pool)
                except Stopped:
                    return 1.0
                report(0, done / len(stages), f"{size:,} rows")
        return self.gap

    def _weights(self, size: int) -> Vector:
        if size == self.n:
            return self.weight
        rows, weight = self.sample(size)
        return np.bincount(rows, weight, len(self.weight))

    def _select(self, size: int, ask: Ask) -> None:
        for _ in range(np.clip(math.ceil(size / self.limit / EXCHANGE_ROWS), *EXCHANGES)):
            self.newton.start(ask)
            self._descend(lambda gained: gained < ROUGH_GAIN, ROUGH_STEPS, rough=True)
            self.newton.exchange(self.limit)

    def _approach(self, ask: Ask) -> None:
        self.newton.start(ask)
        self._descend(lambda gained: gained < SETTLED * self.settings.tol, ROUGH_STEPS)

    def _finish(self, is_large: bool, ask: Ask) -> None:
        newton, tol = self.newton, self.settings.tol
        newton.start(ask)
        self.gap = self._finish_by_shrinking(ask) if is_large else 1.0
        if self.gap > tol:
            self._descend(lambda _: newton.gap() <= tol)
            newton.start(ask)  # The residuals have gathered some rounding.
            self.gap = float(newton.gap().max())
        if self.calibrated:
            self.corner = newton.curvatures(newton.width, HESSIAN_ROWS * self.limit // 2, expects_moves=False)

    def _finish_by_shrinking(self, ask: Ask) -> float:
        """The objective settles long before the multipliers prove it, and they need only the rows near the corners."""
        newton, tol = self.newton, self.settings.tol
        self._descend(lambda gained: gained < SETTLED * tol)
        settled, primal = newton.functions, newton.primal()
        ask("shrink")
        try:
            self._descend(lambda _: (relative_gap(primal, newton.dual()) <= tol) | (newton.gap() <= POLISHED * tol))
            dual = newton.dual()
            if (relative_gap(primal, dual) > tol).any():
                newton.start(ask)
                if (newton.primal() <= (1 + tol) * primal).all():  # Or else rows that were set aside have been overrun.
                    settled, primal = newton.functions, newton.primal()
        finally:
            is_fresh, newton.functions = newton.functions is settled, settled
        gap = float(relative_gap(primal, dual).max())
        if gap > tol and not is_fresh:
            newton.start(ask)
        return gap

    def _descend(self, is_done: Callable[[Vector], Matrix], steps: int = MOST_STEPS, rough: bool = False) -> None:
        """Take steps until each machine `is_done`, which is told what share of the objective a step has gained."""
        hessian_rows, slack = (ROUGH_HESSIAN_ROWS, ROUGH_SLACK) if rough else (HESSIAN_ROWS, SLACK * self.settings.tol)
        active = np.ones(len(self.newton.width), bool)
        quota = hessian_rows * self.limit // min(len(self.class_totals), 2)
        for _ in range(steps):
            if self.pool.should_stop() or self.newton.steps == self.settings.max_iter:
                raise Stopped
            gained = self.newton.step(active, quota, slack)
            active &= ~is_done(gained) & (gained > STALLED)
            if not active.any():
                return

    def _model(self) -> Model:
        rows, (coef, intercept) = self.newton.basis.rows, self.newton.functions
        order = np.lexsort([rows, self.codes[rows]])
        return Model(
            self.kernel,
            rows[order],
            self.newton.vectors[order].astype(np.float64),
            np.bincount(self.codes[rows], minlength=len(self.class_totals)),
            coef[order].T.copy(),
            intercept.copy(),
            self._sigmoids() if self.calibrated else None,
            restricted=True,
            by_votes=self.class_weights is not None,
        )

    def _sigmoids(self) -> Matrix:
        """Platt's sigmoids, fitted to the values that a sample's rows would get if each were left out."""
        quota = max(CALIBRATION_ROWS // len(self.class_totals), CALIBRATION_CLASS_ROWS)
        rows, counts = draw(self.weight, self.codes, np.full(len(self.class_totals), quota))
        codes, weight = self.codes[rows], self.weight[rows]
        self.newton.pool = Pool(self.pool.threads)  # A fit that is out of time still owes its probabilities.
        values = self.newton.left_out_values(rows, codes, self.C * weight, self.corner)
        repeats = counts * weight / (1 if self.class_weights is None else self.class_weights[codes])
        machines = self.losses.machines[codes]
        entries = np.unravel_index(machines.argsort(axis=None, kind="stable"), machines.shape)
        starts = starts_of(np.bincount(machines.ravel()))
        labels = self.losses.labels[codes][entries]
        return fit_sigmoids(values[entries], labels, repeats[entries[0]], starts, np.ones(len(starts) - 1, bool))

    def _diagnose(self, model: Model, rows: Index) -> list[Diagnostic]:
        """Whether the model gives one answer to all these rows."""
        X = self.X[rows]
        if self.losses.labels.any():
            return [Diagnostic("one_label")] if np.ptp(model.classify(X)) == 0 else []
        return [Diagnostic("constant")] if np.ptp(model.decision(X), axis=0).max() < 0.01 * self.unit else []


def _basis_gram(kernel: Kernel, where: str, vectors: Rows, pool: Pool) -> Gram:
    if isinstance(kernel, Linear):  # The same values. Its own Gram is made for products among the training rows.
        kernel = Polynomial(degree=1)
    return backend(where).gram(kernel, vectors, pool).exact(pool)


def hinges(classes: int) -> Losses:
    """One against one. With two classes, the positive side is the second; with more, the first of each pair."""
    machines = machine_table(classes)
    is_first = pair_classes(classes)[0][machines] == np.arange(classes)[:, None]
    labels = np.where(is_first == (classes > 2), 1.0, -1.0)
    return Losses(machines, labels, np.minimum(labels, 0), np.maximum(labels, 0))


def tubes(targets: int, epsilon: float, below: float = 1.0, above: float = 1.0) -> Losses:
    """A machine for each target. A unit of error costs C times `below` or `above`, by where the row lies."""
    ones = np.ones((1, targets))
    return Losses(np.arange(targets)[None], 0 * ones, -below * ones, above * ones, epsilon)
