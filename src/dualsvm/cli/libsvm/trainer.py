"""What svm-train does with a data file, on our training code."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from dualsvm.cli.libsvm.options import C_SVC, PRECOMPUTED, Options
from dualsvm.cli.libsvm.rows import fastest, kernel_values
from dualsvm.cli.libsvm.scores import LAPLACE
from dualsvm.cli.libsvm.summary import summary
from dualsvm.formats.libsvm_data import to_rows
from dualsvm.formats.libsvm_lines import read_lines
from dualsvm.formats.libsvm_model import KERNEL_TYPES, KERNELS, TYPES, LibsvmModel, serials
from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.threads import Pool
from dualsvm.training import formulations
from dualsvm.training.fit import fit_classifier, fit_single
from dualsvm.training.lineup import assemble
from dualsvm.training.settings import Fit, Settings

MAX_CLASSES = 3000  # Each pair needs a machine.


class Trainer:
    """The rows of one file, with the kernel, the weights and the formulation that the options ask for."""

    def __init__(self, path: str, options: Options, pool: Pool) -> None:
        lines = read_lines(path)
        self.options, self.pool, self.y = options, pool, lines.heads[:, 0]
        self.first_index, self.serials = int(lines.indices.min(initial=1)), None
        self.kernel: Any = KERNEL_TYPES[options.kernel_type]
        if options.kernel_type == PRECOMPUTED:
            self.serials = serials(lines, path, lines.largest_index)
            self.X = kernel_values(lines, path, self.serials.max()).take(self.serials - 1, axis=1)
        else:
            gamma, kind = options.gamma or 1 / max(1, lines.largest_index), KERNELS[self.kernel]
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
        self.codes, self.class_weight = np.zeros(len(self.y), np.intp), np.ones(1)  # With no classes, as if one.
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
        name, weight = TYPES[self.options.svm_type], self.class_weight[self.codes] * used
        how = self.formulation, self.settings, self.pool
        if self.options.classifies:
            present = np.bincount(self.codes[used], minlength=len(self.labels)) > 0
            labels, codes = self.labels[present], (present.cumsum() - 1)[self.codes]
            if len(labels) == 1:
                none, calibration = np.empty(0, np.intp), np.empty((0, 2)) if self.options.probability else None
                model = assemble(
                    self.kernel,
                    self.X,
                    none,
                    np.zeros(2, np.intp),
                    np.empty((1, 0)),
                    np.empty(0),
                    calibration,
                    self.pool,
                )
                return LibsvmModel(name, model, labels), None
            fit = fit_classifier(self.kernel, self.X, codes, weight, *how, seed=0 if self.options.probability else None)
            saved = LibsvmModel.of_classifier(name, fit.model, labels, np.arange(len(labels)))
        else:
            y = self.y if self.options.regresses else np.zeros(len(self.y))
            fit = fit_single(self.kernel, self.X, y, weight, *how)
            saved = LibsvmModel(name, fit.model)
        if self.pool.interrupted:
            raise KeyboardInterrupt
        if not fit.optimality.converged:
            reached = f"the KKT violation could not be brought below {fit.optimality.kkt_violation:.2g}"
            warnings.warn(f"{reached}. Scale the data with dsvm-scale, lower -c or raise -e.", stacklevel=1)
        return saved, fit

    def final_model(self) -> LibsvmModel:
        """The model of all the rows. Unless the options say quiet, print how the fit went."""
        saved, fit = self._fit(np.ones(len(self.y), bool))
        if self.options.regresses and self.options.probability:
            errors = np.abs(self.cross_validate(5) - self.y)
            typical = errors[errors <= 5 * np.sqrt(2) * errors.mean()]  # Within five standard deviations.
            saved = dataclasses.replace(saved, sigma=float(typical.mean()))
        if not self.options.quiet:
            self._print(saved, fit)
        if self.serials is None:
            return saved
        support = self.serials[saved.model.support] - 1
        return dataclasses.replace(saved, model=dataclasses.replace(saved.model, support=support))

    def _print(self, saved: LibsvmModel, fit: Fit | None) -> None:
        if saved.sigma is not None:
            print(f"{LAPLACE} {saved.sigma:g}")
        if fit is None:
            print("WARNING: training data in only one class.")
        else:
            sizes = np.bincount(self.codes)
            print(*summary(self.formulation, fit, 0.0 - saved.model.intercept, sizes, self.class_weight), sep="\n")
            for doubt in fit.doubts:
                warnings.warn(str(doubt).replace("class_weight='balanced'", "-wLABEL weight"), stacklevel=1)
        if saved.labels is not None:
            print(f"Total nSV = {len(saved.model.support)}")

    def cross_validate(self, folds: int) -> Vector:
        """Each row's prediction by a model that has not seen it. Classes are spread evenly over the folds."""
        n = len(self.y)
        if n < 2:
            raise ValueError("cross validation needs at least two rows")
        order = np.random.default_rng(0).permutation(n)
        order = order[self.codes[order].argsort(kind="stable")]
        fold, predicted = order.argsort() % folds, np.empty(n)
        for held_out in (fold == k for k in range(min(folds, n))):
            saved, _ = self._fit(~held_out)
            predicted[held_out] = saved.predict(self.X[held_out], self.pool, bool(self.options.probability))[0]
        return predicted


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
