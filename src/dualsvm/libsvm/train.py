"""dsvm-train: what svm-train does with a data file, on our training code."""

import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from dualsvm.gram.prediction import on_cpu
from dualsvm.libsvm.commands import C_SVC, EPSILON_SVR, NU_SVC, NU_SVR, ONE_CLASS, PRECOMPUTED, TrainOptions
from dualsvm.libsvm.data import to_rows
from dualsvm.libsvm.lines import read_lines
from dualsvm.libsvm.model import KERNEL_TYPES, KERNELS, MARKS, TYPES, LibsvmModel, serials, write_model
from dualsvm.libsvm.predict import LAPLACE, accuracy, answers, fastest, kernel_values, regression_scores
from dualsvm.model.model import Model
from dualsvm.model.pairs import pair_classes
from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.tasks import Settings
from dualsvm.training import formulations
from dualsvm.training.diagnostics import Diagnostic
from dualsvm.training.fit import Fit, fit_classifier, fit_single

MAX_CLASSES = 3000  # Each pair needs a machine.
AT_BOUND = 1 - 1e-12  # A multiplier that has been through a division may miss its bound by a digit.
SENTENCES = {  # For the diagnostics whose Python wording names a parameter.
    "one_label": (
        "the model predicts one label for every training row. Raise -c or -g, scale the data with dsvm-scale, or give"
        " a rare class more weight with -wLABEL."
    ),
    "constant": "the model predicts almost a constant. Raise -c, lower -p, or scale the data with dsvm-scale -y.",
    "memorises": "the model only memorises its training rows. Lower -g, or scale the data with dsvm-scale.",
    "no_margin": "nu is too small to leave a margin between the classes. Raise -n, or lower -e.",
    "rounding": (
        "the KKT violation could not be brought below {violation:.2g}. Scale the data with dsvm-scale, lower -c or"
        " raise -e."
    ),
}


def train_file(data: str, output: str, options: TrainOptions) -> None:
    """Write the model of a data file or, with folds in the options, print its cross-validated score."""
    with Pool() as pool:
        trainer = Trainer(data, options, pool)
        if not options.folds:
            return write_model(output, trainer.final_model(), trainer.X.shape[1], trainer.first_index)
        if options.folds > len(trainer.y):
            warnings.warn("# folds > # data. Will use # folds = # data instead (leave-one-out)", stacklevel=1)
        predicted = trainer.cross_validate(options.folds)
    if options.regresses:
        error, correlation = regression_scores(predicted, trainer.y)
        print(f"Cross Validation Mean squared error = {error:g}")
        print(f"Cross Validation Squared correlation coefficient = {correlation:g}")
    else:
        print(f"Cross Validation Accuracy = {accuracy(predicted, trainer.y)[0]:g}%")


class Trainer:
    """The rows of one file, with the kernel, the weights and the formulation that the options ask for."""

    def __init__(self, path: str, options: TrainOptions, pool: Pool) -> None:
        lines = read_lines(path)
        self.options = options
        self.pool = pool
        self.y = lines.heads[:, 0]
        self.first_index = int(lines.indices.min(initial=1))
        self.serials = None
        self.kernel: Any = KERNEL_TYPES[options.kernel_type]
        if options.kernel_type == PRECOMPUTED:
            self.serials = serials(lines, path, lines.largest_index)
            self.X = kernel_values(lines, path, self.serials.max()).take(self.serials - 1, axis=1)
        else:
            gamma = options.gamma or 1 / max(1, lines.largest_index)
            kind = KERNELS[self.kernel]
            given = {"gamma": gamma, "degree": options.degree, "coef0": options.coef0}
            self.kernel = kind(*(given[field.name] for field in dataclasses.fields(kind)))
            self.X = fastest(to_rows(lines, path, self.first_index))
        self.settings = Settings(tol=options.tol, shrinking=bool(options.shrinking), cache_size=options.cache_size)
        self.formulation = (
            formulations.CSVC(options.C),
            formulations.NuSVC(options.nu),
            formulations.OneClass(options.nu),
            formulations.EpsilonSVR(options.C, options.epsilon),
            formulations.NuSVR(options.C, options.nu),
        )[options.svm_type]
        self.codes = np.zeros(len(self.y), np.intp)  # With no classes, as if one.
        self.class_weight = np.ones(1)
        if options.classifies:
            self.labels, self.codes = _classes(self.y)
            self.class_weight = np.ones(len(self.labels))
            for label, factor in options.weights.items():
                if label not in self.labels:
                    warnings.warn(f"class label {label} specified in weight is not found", stacklevel=1)
                if options.svm_type == C_SVC:
                    self.class_weight[self.labels == label] = factor

    def _fit(self, used: Matrix) -> tuple[LibsvmModel, Fit | None]:
        """A model of the rows that are `used`, and its fit unless they are of one class."""
        name = TYPES[self.options.svm_type]
        weight = self.class_weight[self.codes] * used
        how = self.formulation, self.settings, self.pool
        if self.options.classifies:
            present = np.bincount(self.codes[used], minlength=len(self.labels)) > 0
            labels = self.labels[present]
            if len(labels) == 1:
                return LibsvmModel(name, self._model_of_one_class(), labels), None
            codes = (present.cumsum() - 1)[self.codes]
            seed = 0 if self.options.probability else None
            factors = self.class_weight[present]
            fit = fit_classifier(self.kernel, self.X, codes, weight, *how, seed=seed, class_weights=factors)
            saved = LibsvmModel(name, dataclasses.replace(fit.model, order=np.arange(len(labels))), labels)
        else:
            y = self.y if self.options.regresses else np.zeros(len(self.y))
            fit = fit_single(self.kernel, self.X, y, weight, *how)
            saved = LibsvmModel(name, fit.model)
        if self.pool.interrupted:
            raise KeyboardInterrupt
        if not fit.optimality.converged:
            _warn(Diagnostic("rounding", {"violation": fit.optimality.kkt_violation}))
        return saved, fit

    def _model_of_one_class(self) -> Model:
        """It has no machine."""
        none = np.empty(0, np.intp)
        calibration = np.empty((0, 2)) if self.options.probability else None
        return Model(self.kernel, none, self.X[none], np.zeros(1, np.intp), np.empty((1, 0)), np.empty(0), calibration)

    def final_model(self) -> LibsvmModel:
        """The model of all the rows. Unless the options say quiet, print how the fit went."""
        saved, fit = self._fit(np.ones(len(self.y), bool))
        if self.options.regresses and self.options.probability:
            errors = np.abs(self.cross_validate(5) - self.y)
            typical = errors[errors <= 5 * np.sqrt(2) * errors.mean()]  # Within five standard deviations.
            saved = saved._replace(sigma=float(typical.mean()))
        elif self.options.svm_type == ONE_CLASS and self.options.probability:
            saved = saved._replace(marks=_density_marks(on_cpu(saved.model).decision(self.X, self.pool)[:, 0]))
        if not self.options.quiet:
            self._print(saved, fit)
        if self.serials is None:
            return saved
        support = self.serials[saved.model.support] - 1
        return saved._replace(model=dataclasses.replace(saved.model, support=support))

    def _print(self, saved: LibsvmModel, fit: Fit | None) -> None:
        if saved.sigma is not None:
            print(f"{LAPLACE} {saved.sigma:g}")
        if fit is None:
            print("WARNING: training data in only one class.")
        else:
            print(*self._summary(fit), sep="\n")
            for diagnostic in fit.diagnostics:
                _warn(diagnostic)
        if saved.labels is not None:
            print(f"Total nSV = {len(saved.model.support)}")

    def _summary(self, fit: Fit) -> Iterator[str]:
        """The lines that svm-train prints about each machine."""
        model = fit.model
        kind = self.options.svm_type
        k = len(model.n_support)
        values, machines, starts, count = model.coefficients
        C = 1 / fit.outcomes["scale"] if kind in (NU_SVC, ONE_CLASS) else np.full(count, self.options.C)
        bounds = AT_BOUND * C[machines] * self.class_weight.repeat(model.n_support).repeat(np.diff(starts))
        alpha = np.abs(values)
        totals, used, bounded = (np.bincount(machines, x, count) for x in (alpha, alpha > 0, alpha >= bounds))
        sizes = np.bincount(self.codes)
        rho = model.intercept if k == 2 else 0.0 - model.intercept
        for number, classes in enumerate(np.column_stack(pair_classes(k)) if k > 1 else [[0]]):
            outcome = fit.outcomes[number]
            weights = self.class_weight[classes]
            yield f"*\noptimization finished, #iter = {outcome['steps']}"
            if kind == NU_SVC:
                yield f"C = {C[number]:f}"
            elif kind == NU_SVR:
                yield f"epsilon = {outcome['tube']:f}"
            elif kind in (C_SVC, EPSILON_SVR) and weights[0] == weights[-1]:
                yield f"nu = {totals[number] / (C[number] * weights[0] * sizes[classes].sum()):f}"
            yield f"obj = {0.0 - outcome['objective']:f}, rho = {rho[number]:f}"  # LIBSVM minimises.
            yield f"nSV = {used[number]:.0f}, nBSV = {bounded[number]:.0f}"

    def cross_validate(self, folds: int) -> Vector:
        """Each row's prediction by a model that has not seen it. Classes are spread evenly over the folds."""
        n = len(self.y)
        if n < 2:
            raise ValueError("cross validation needs at least two rows")
        order = np.random.default_rng(0).permutation(n)
        order = order[self.codes[order].argsort(kind="stable")]
        fold = order.argsort() % folds
        predicted = np.empty(n)
        for held_out in (fold == k for k in range(min(folds, n))):
            saved, _ = self._fit(~held_out)
            predicted[held_out] = answers(saved, self.X[held_out], self.pool, bool(self.options.probability))[0]
        return predicted


def _warn(diagnostic: Diagnostic) -> None:
    warnings.warn(diagnostic.worded(SENTENCES), stacklevel=1)


def _density_marks(values: Vector) -> Vector | None:
    """As in LIBSVM: the middles of bins that share the training rows equally on either side of 0."""
    values = np.sort(values)
    half = MARKS // 2
    outside = int(values.searchsorted(0))
    inside = len(values) - outside
    if min(outside, inside) < half:
        warnings.warn(f"fewer than {half} rows lie on one side of the frontier: too few for -b 1", stacklevel=1)
        return None
    steps = np.arange(half)
    edges = np.concatenate([values[steps * outside // half], [0], values[outside - 1 + (steps + 1) * inside // half]])
    return (edges[:-1] + edges[1:]) / 2


def _classes(y: Vector) -> tuple[Index, Index]:
    """The labels in LIBSVM's order, and each row's position among them."""
    if not -(2**31) <= y.min() <= y.max() < 2**31:
        raise ValueError("class labels must fit in 32 bits. For regression, use -s 3")
    labels, first, codes = np.unique(y.astype(np.intp), return_index=True, return_inverse=True)
    if len(labels) > MAX_CLASSES:
        raise ValueError(f"there are {len(labels)} classes, above the limit of {MAX_CLASSES}. For regression, use -s 3")
    if (y % 1).any():
        warnings.warn("class labels are cut to whole numbers. For regression, use -s 3", stacklevel=1)
    order = np.array([1, 0]) if labels.tolist() == [-1, 1] else first.argsort()
    return labels[order], order.argsort()[codes]
