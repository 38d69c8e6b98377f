"""Models with at most so many support vectors: the exact one if it is that small, or else the best in their span."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dualsvm.gram import backend
from dualsvm.gram.base import Gram
from dualsvm.kernels.formulas import Kernel, Linear, Polynomial, Sigmoid
from dualsvm.model.model import Model, Optimality, linear_product
from dualsvm.model.numpy_gram import shift
from dualsvm.model.pairs import machine_table, pair_classes
from dualsvm.rows import Index, MappedRows, Matrix, Rows, Vector
from dualsvm.runtime.blas import one_blas_thread
from dualsvm.runtime.progress import progress
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.solvers.restricted.basis import orthonormal
from dualsvm.solvers.restricted.newton import Newton
from dualsvm.solvers.restricted.residuals import Functions, Losses, Residuals
from dualsvm.solvers.restricted.sampling import draw
from dualsvm.solvers.restricted.stages import Stages
from dualsvm.solvers.tasks import Settings
from dualsvm.training import fit
from dualsvm.training.calibration import fit_sigmoids
from dualsvm.training.diagnostics import Diagnostic
from dualsvm.training.fit import Fit
from dualsvm.training.problems import starts_of

PILOT_ROWS = 8  # In the first exact fit, for each vector of the limit.
PILOT_GROWTH = 4
HOPELESS = 1.5  # If a sample's exact model exceeds the limit so many times, so will that of all the rows,
HOPELESS_MARGIN = 20  # unless by no more than these vectors.
UNIT_ROWS = 10_000  # That a target's spread is read from.
SPREAD = 1.5  # In median deviations: the standard deviation of a normal target, but blind to outliers.
RARE_SHARE = 0.25  # A rare class gets at least this much of an equal share of a sample.
FIRST_WIDTH = 0.5  # Of the rounded corner: in margins, or in spreads of the target.
FLAT = 0.01  # A regression that varies by less, in that unit, is a constant.
CALIBRATION_ROWS = 20_000  # In all,
CALIBRATION_CLASS_ROWS = 500  # but at least these of each class.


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
        own = codes[rows].astype(np.intp), weight[rows].copy()
        return fit.fit_classifier(kernel, X, *own, formulation, settings, pool, start, calibration, class_weights)

    losses = hinges(int(codes.max()) + 1)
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
        return fit.fit_single(kernel, X, y[rows], weight[rows].copy(), formulation, settings, pool, start)

    targets = y.reshape(len(y), -1)
    some = np.flatnonzero(weight)[:: np.count_nonzero(weight) // UNIT_ROWS + 1].copy()
    losses = tubes(targets[some], formulation.epsilon, *formulation.sides)
    codes = np.zeros(len(y), np.uint8)
    trainer = RestrictedTrainer(kernel, X, codes, targets, weight, losses, formulation.C, limit, settings, pool)
    return trainer.fit(exact, previous)


@dataclasses.dataclass
class RestrictedTrainer:
    """One fit. `codes` numbers the classes from 0, and `y` has a column for each target."""

    kernel: Kernel
    X: Rows
    codes: Matrix  # Of any integer type.
    y: Matrix
    weight: Vector
    losses: Losses
    C: float
    limit: int
    settings: Settings
    pool: Pool
    calibrated: bool = False
    class_weights: Vector | None = None  # The factors in `weight` that the calibration leaves out.

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel) or isinstance(self.kernel, Sigmoid):
            raise ValueError(
                "max_support_vectors needs a positive semi-definite built-in kernel: not a precomputed or callable"
                " one, and not 'sigmoid'."
            )
        self.where = backend(self.settings.backend)
        self.n = int(np.count_nonzero(self.weight))
        self.class_totals = np.bincount(self.codes, self.weight)
        self.make_gram = functools.partial(_basis_gram, self.kernel, self.where.local)

    def sample(self, size: int) -> tuple[Index, Vector]:
        """About `size` rows, with some of every class; and weights with which they stand for all the rows."""
        shares = np.maximum(self.class_totals / self.class_totals.sum(), RARE_SHARE / len(self.class_totals))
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
        start = pilot.model
        if previous is not None and previous.restricted and self._resembles(previous, start):
            start = previous
            support = previous.support
        with one_blas_thread():
            self._begin(start, support if len(support) else rows, rows)
            self._solve()
            model = self._model()
        newton = self.stages.newton
        gap = self.stages.gap
        outcomes = pilot.outcomes.copy()
        outcomes["steps"] = newton.steps
        optimality = Optimality(float(newton.width.max()), gap, gap <= self.settings.tol)
        return Fit(model, optimality, outcomes, self._diagnose(model, rows))

    def _resembles(self, previous: Model, pilot: Model) -> bool:
        shapes = [(model.support_vectors.shape[1:], len(model.intercept)) for model in (previous, pilot)]
        return shapes[0] == shapes[1] and previous.support.max() < len(self.weight)

    def _begin(self, model: Model, support: Index, sample: Index) -> None:
        """Start from some of a model's support vectors, and from its projection on their span."""
        rows = np.random.default_rng(0).permutation(support)
        X = self.X
        intercept = model.intercept
        # A linear kernel's values would lose their digits far from zero. So one vector is spent on an origin.
        self.origin = rows[: int(self.limit > 1 and fit.far_centre(self.kernel, X[sample]) is not None)]
        if len(self.origin):
            centre = X[self.origin].astype(np.float64)
            # Rows on a cluster are shifted there, and others as they are read.
            X = X - centre if hasattr(X, "spread") else MappedRows(X, functools.partial(shift, centre=centre))
            intercept = model.decision(centre)[0]
        limit = self.limit - len(self.origin)
        rows = rows[:limit]
        every = np.arange(len(rows))
        alone = Pool(1)  # Even a fit that is out of time gets this far.
        basis, _ = orthonormal(rows, self.make_gram(X[rows], alone).block(every, every, alone))
        values = model.decision(self.X[basis.rows]) - intercept
        newton = Newton(X, self.losses, self.make_gram, FIRST_WIDTH * self.losses.units, alone)
        newton.place(basis, Functions(basis.inverse.T @ (basis.inverse @ values), intercept))
        newton.pool = self.pool
        self.stages = Stages(newton, limit, self.settings.tol, self.settings.max_iter)

    def _solve(self) -> None:
        plan = self.stages.plan(self.n)
        make = functools.partial(Residuals, self.losses, self.C, self.settings.cache_size, self.make_gram)
        with progress(self.settings.verbose, "Fitting", 1) as report, contextlib.suppress(Stopped):
            for done, (size, stage) in enumerate(plan, 1):
                weight = self.weight if size == self.n else np.bincount(*self.sample(size), len(self.weight))
                self.where.spread(self.stages.newton.X, (self.codes, self.y, weight), make, stage, self.pool)
                report(0, done / len(plan), f"{size:,} rows")

    def _model(self) -> Model:
        newton = self.stages.newton
        rows = newton.basis.rows
        coef, intercept = newton.functions
        if len(self.origin):  # Each vector of the basis is its row less the origin.
            rows = np.append(rows, self.origin)
            coef = np.vstack([coef, -coef.sum(axis=0)])
        order = np.lexsort([rows, self.codes[rows]])
        model = Model(
            self.kernel,
            rows[order],
            self.X[rows[order]].astype(np.float64),
            np.bincount(self.codes[rows], minlength=len(self.class_totals)),
            coef[order].T.copy(),
            intercept.copy(),
            self._sigmoids() if self.calibrated else None,
            restricted=True,
            by_votes=self.class_weights is not None,
        )
        if len(self.origin):
            model.intercept[:] -= linear_product(self.X[self.origin].astype(np.float64), *model.w)[0]
        return model

    def _sigmoids(self) -> Matrix:
        """Platt's sigmoids, fitted to the values that a sample's rows would get if each were left out."""
        quota = max(CALIBRATION_ROWS // len(self.class_totals), CALIBRATION_CLASS_ROWS)
        rows, counts = draw(self.weight, self.codes, np.full(len(self.class_totals), quota))
        codes = self.codes[rows]
        weight = self.weight[rows]
        newton = self.stages.newton
        newton.pool = Pool(self.pool.threads)  # A fit that is out of time still owes its probabilities.
        values = newton.left_out_values(rows, codes, self.C * weight, self.stages.corner)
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
        return [Diagnostic("constant")] if (np.ptp(model.decision(X), axis=0) < FLAT * self.losses.units).all() else []


def _basis_gram(kernel: Kernel, where: str, vectors: Rows, pool: Pool) -> Gram:
    if isinstance(kernel, Linear):  # The same values. Its own Gram is made for products among the training rows.
        kernel = Polynomial(degree=1)
    return backend(where).gram(kernel, vectors, pool).exact(pool)


def hinges(classes: int) -> Losses:
    """One against one. With two classes, the positive side is the second; with more, the first of each pair."""
    machines = machine_table(classes)
    is_first = pair_classes(classes)[0][machines] == np.arange(classes)[:, None]
    labels = np.where(is_first == (classes > 2), 1.0, -1.0)
    return Losses(machines, labels, np.minimum(labels, 0), np.maximum(labels, 0), np.ones(machines.max() + 1))


def tubes(targets: Matrix, epsilon: float, below: float = 1.0, above: float = 1.0) -> Losses:
    """A machine for each column. A unit of error costs C times `below` or `above`, by where the row lies."""
    deviations = np.abs(targets - np.median(targets, axis=0)).T
    spreads = np.array([SPREAD * np.median(own[own > 0]) if own.any() else 1.0 for own in deviations])
    ones = np.ones((1, len(spreads)))
    return Losses(np.arange(len(spreads))[None], 0 * ones, -below * ones, above * ones, spreads, float(epsilon))
