"""From rows and targets to a model."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualsvm.gram import backend
from dualsvm.gram.base import SMALL
from dualsvm.gram.cache import CACHE_FROM, StoredGram
from dualsvm.kernels.formulas import NAMED, Kernel, Linear
from dualsvm.model.model import Model, Optimality, linear_product
from dualsvm.model.numpy_gram import central_row, shift, squared_norms
from dualsvm.rows import Index, Matrix, Rows, Vector
from dualsvm.runtime.progress import TaskReport, progress
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.solvers.routes import MID_SIZED
from dualsvm.solvers.tasks import Settings
from dualsvm.training.calibration import FOLDS
from dualsvm.training.diagnostics import Diagnostic
from dualsvm.training.formulations import Formulation, NuSVC, OneClass
from dualsvm.training.held_out import HeldOut, calibrate, held_out_values, problem_folds
from dualsvm.training.machines import NOT_FINITE, in_batches, train_machines
from dualsvm.training.problems import Entries, Problem, nonzero, ranges

FAR = 100.0  # A linear kernel's rows are centred if that makes their squared norms so many times smaller.
FAR_SAMPLE = 64  # The rows that this is judged by.
ROWS_USED = 600  # A machine is likely to need the kernel values of so many of its rows, or one for each feature.
LINEAR_ATTEMPTS = 2  # A linear kernel's machine is often solved once more, to close its duality gap.
TIGHT_FRONTIER = 0.25  # A frontier is too tight if it will flag this share of new rows beyond nu.
FRONTIER_ROWS = 50  # Any frontier around fewer rows is.
STORE_FROM = 1.5  # The whole matrix is stored if the machines are likely to read it so many times,
EXACT_FROM = 3.0  # and from here on in float64, which spares each of them the check's recomputing.


class Fit(NamedTuple):
    model: Model
    optimality: Optimality
    outcomes: Matrix  # An `OUTCOME` for each machine.
    diagnostics: list[Diagnostic]  # Reasons to think that the model, though optimal, is useless.


class Part(NamedTuple):
    """What one batch adds to a model."""

    coefficients: tuple[Entries, Vector]
    outcomes: Matrix
    held_out: HeldOut | None = None


def fit_single(
    kernel: Any,
    X: Rows,
    y: Matrix,
    weight: Vector,
    formulation: Formulation,
    settings: Settings,
    pool: Pool,
    previous: Model | None = None,
) -> Fit:
    """Regression on one target or on a column each, or one class (with `y` all zero). It starts from `previous`."""
    problem = Problem(weight, targets=y.reshape(len(y), -1))
    trainer = Trainer(kernel, X, [problem], settings, pool, centred=formulation.has_zero_sum)
    fit = trainer.fit(problem, formulation, previous=previous)[0]
    if isinstance(formulation, OneClass) and (found := _diagnose_frontier(fit.model, weight, formulation.nu)):
        return fit._replace(diagnostics=fit.diagnostics or found)
    return fit


def fit_classifier(
    kernel: Any,
    X: Rows,
    codes: Index,
    weight: Vector,
    formulation: Formulation,
    settings: Settings,
    pool: Pool,
    previous: Model | None = None,
    seed: int | None = None,
    class_weights: Vector | None = None,
) -> Fit:
    """`codes` numbers the classes from 0, and each has some weight. With a `seed`, the model is calibrated.

    The probabilities then leave out the `class_weights`, which `weight` includes.
    """
    problem = Problem(weight, codes, class_weights=class_weights)
    if isinstance(formulation, NuSVC):
        _check_nu(formulation.nu, np.add.reduceat(weight[problem.order], problem.bounds[:-1]))
    trainer = Trainer(kernel, X, [problem] * (1 if seed is None else FOLDS // 2), settings, pool)
    return trainer.fit(problem, formulation, previous=previous, seed=seed)[0]


class Trainer:
    """Fits models on one kernel and one set of rows, which share a Gram. Several threads may use it at once.

    `problems` are those to come, each as often as it will be solved. They decide the precision, and what is stored.
    """

    def __init__(
        self, kernel: Any, X: Rows, problems: Sequence[Problem], settings: Settings, pool: Pool, centred: bool = True
    ) -> None:
        self.kernel, self.X, self.settings, self.pool = kernel, X, settings, pool
        self.centre = far_centre(kernel, X) if centred else None
        sizes = np.concatenate([problem.sizes for problem in problems])
        is_small = bool(sizes.max() <= SMALL)
        rows = X if self.centre is None else shift(X, self.centre)
        self.gram = backend(settings.backend).gram(kernel, rows, pool, int(sizes.max()))
        # Off the CPU, a request for a small block costs more than its values.
        is_dear = self.gram.cost > CACHE_FROM if settings.backend == "cpu" else is_small
        if is_dear and (expected := _expected_values(kernel, X, sizes)):
            self._store(problems, expected)

    def _store(self, problems: Sequence[Problem], expected: float) -> None:
        """Compute the whole matrix once, if it fits the cache and so many values are `expected` to be needed."""
        order = np.concatenate([problem.order for problem in dict.fromkeys(problems)])
        order = order[np.sort(np.unique(order, return_index=True)[1])]
        reads, room = expected / len(order) ** 2, self.settings.cache_size * 2**20 / len(order) ** 2
        source = self.gram.exact(self.pool) if reads > EXACT_FROM and room >= 8 else self.gram
        if reads > STORE_FROM and room >= np.dtype(source.dtype).itemsize:
            try:
                self.gram = StoredGram.of(source, order, self.pool)
            except Stopped:
                return
            self.settings = dataclasses.replace(
                self.settings, cache_size=self.settings.cache_size - self.gram.K.nbytes / 2**20
            )

    def fit(
        self,
        problem: Problem,
        formulation: Formulation,
        path: Sequence[float] = (1.0,),
        previous: Model | None = None,
        seed: int | None = None,
    ) -> list[Fit]:
        """A fit for each of the rising factors of C in `path`. With a `seed`, the models are calibrated."""
        guesses, factors = problem.guesses(previous), np.array(path, np.float64)
        folds = None if seed is None else problem_folds(problem, seed)

        def train(batch: slice, settings: Settings, pool: Pool, report: TaskReport) -> list[Part]:
            machines, entries = problem.machines(batch, guesses)
            tasks = machines
            if len(path) > 1 or path[0] != 1:
                tasks = machines.repeated(len(path))[0]._replace(path=len(path))
                tasks.weight[:] *= tasks.spread(np.tile(factors, len(machines.sizes)))
            trained = train_machines(
                tasks, formulation, self.gram, settings, pool, report if settings.verbose else None
            )
            unseen = None
            if folds is not None:
                unseen = held_out_values(tasks, trained, formulation, folds, self.gram, settings, pool)
            report(float(trained.outcomes["converged"].mean()) if settings.verbose else 0, "")
            parts = []
            for k in range(len(path)):
                own: Any = ranges(tasks.starts[k : -1 : len(path)], machines.sizes) if len(path) > 1 else slice(None)
                held_out = None if unseen is None else HeldOut(machines, unseen[own])
                parts.append(Part(nonzero(entries, trained.coef[own]), trained.outcomes[k :: len(path)], held_out))
            return parts

        with progress(self.settings.verbose, "Fitting", len(problem.sizes)) as report:
            batches = in_batches(train, problem.sizes * len(path), self.gram, self.settings, self.pool, report)
        return [finish(problem, parts, self.kernel, self.X, self.centre, self.pool) for parts in zip(*batches)]


def _expected_values(kernel: Any, X: Rows, sizes: Index) -> float:
    """How many kernel values machines of these sizes are likely to read, if some may read the same ones."""
    width = X.shape[1] if isinstance(kernel, Kernel) else 0
    values = float(sizes @ np.minimum(sizes, max(ROWS_USED, width)))
    if isinstance(kernel, Linear) and sizes.max() > SMALL:  # On many rows, or narrow ones, it works through w.
        return LINEAR_ATTEMPTS * values if sizes.max() <= min(width, MID_SIZED) else 0.0
    return values if len(sizes) > 1 else 0.0


def finish(problem: Problem, parts: Sequence[Part], kernel: Any, X: Rows, centre: Any, pool: Pool) -> Fit:
    """The model that some parts make. They were trained on the rows less a `centre`, if there is one."""
    outcomes = parts[0].outcomes if len(parts) == 1 else np.concatenate([part.outcomes for part in parts])
    model = problem.model(kernel, X, [part.coefficients for part in parts], outcomes["b"].copy(), pool)
    if centre is not None and len(model.support):
        w, columns = model.w  # The model's own, so that its rounding cancels.
        model.intercept[:] -= linear_product(centre, w, columns)[0]
        rounding = np.finfo(float).eps * linear_product(abs(centre), abs(w), columns)[0]
        outcomes["converged"] &= outcomes["violation"] + 2 * rounding < outcomes["tol"]
    if held_out := [part.held_out for part in parts if part.held_out]:
        model = calibrate(model, problem, held_out)
    worst = float(outcomes["violation"].max()), float(outcomes["gap"].max()), bool(outcomes["converged"].all())
    return Fit(model, Optimality(*worst), outcomes, _diagnose(problem, kernel, outcomes))


def _diagnose(problem: Problem, kernel: Any, outcomes: Matrix) -> list[Diagnostic]:
    """The first sign that a model is useless."""
    if (outcomes["scale"] < np.minimum(2 * outcomes["tol"], 1)).any():
        return [Diagnostic("no_margin")]
    if outcomes["memorises"].all() and isinstance(kernel, Kernel) and kernel.stationary:
        return [Diagnostic("memorises")]
    if outcomes["constant"].any():
        return [Diagnostic("constant")]
    if problem.targets is None and (sides := outcomes["side"]).any():
        winners = np.where(sides > 0, *problem.classes.T)[sides != 0]
        if np.bincount(winners).max() == len(problem.counts) - 1:
            return [Diagnostic("one_label")]
    return []


def _diagnose_frontier(model: Model, weight: Vector, nu: float) -> list[Diagnostic]:
    """A support vector would fall outside if it were left out, so their share is that of the new rows that will."""
    left_outside = np.maximum(model.dual_coef[0], np.minimum(weight[model.support], 1))  # Its copies would cover it.
    share = left_outside.sum() / weight.sum()
    is_tight = share > nu + TIGHT_FRONTIER and np.count_nonzero(weight) >= FRONTIER_ROWS
    return [Diagnostic("tight_frontier", {"share": share, "nu": nu})] if is_tight else []


def far_centre(kernel: Any, X: Rows) -> Any:
    """A central row, if the kernel is linear and the rows lie so far from zero that its values would lose digits."""
    if not isinstance(kernel, Linear):
        return None
    sample = X[np.arange(0, X.shape[0], X.shape[0] // FAR_SAMPLE + 1)].astype(np.float64)
    centre = central_row(sample)
    with np.errstate(over="ignore"):
        return centre if squared_norms(centre)[0] > FAR * squared_norms(shift(sample, centre)).mean() > 0 else None


def make_kernel(
    kernel: Any, gamma: float | str, degree: int, coef0: float, X: Rows, weight: Vector, pool: Pool, where: str = "cpu"
) -> Any:
    """The `Kernel` that a name stands for. Anything else is returned as it is."""
    if not isinstance(kernel, str) or kernel not in NAMED:
        return kernel
    names = NAMED[kernel].parameter_names()
    if "gamma" in names and isinstance(gamma, str):
        spread = backend(where).variance(X, weight, pool) if gamma == "scale" else 1.0
        if not np.isfinite(spread):
            raise ValueError(NOT_FINITE)
        gamma = 1 / (X.shape[1] * spread) if spread > 1e-308 else 1.0
    given = {"gamma": gamma, "degree": degree, "coef0": coef0}
    return NAMED[kernel](**{name: given[name] for name in names})


def _check_nu(nu: float, totals: Vector) -> None:
    largest = 2 * totals.min() / (totals.min() + totals.max())
    if nu > largest * (1 + 1e-12):
        digits = 10.0 ** (3 - np.floor(np.log10(largest)))  # Rounded down, so that the advice works.
        raise ValueError(
            f"specified nu is infeasible: the smallest class must hold nu / 2 of each of its pairs, so the largest"
            f" feasible nu is {np.floor(largest * digits + 1e-9) / digits:g}."
        )
