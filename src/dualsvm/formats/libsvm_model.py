"""LIBSVM's model files, and the conversion between its order and signs and ours."""

import dataclasses
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TextIO

import numpy as np

from dualsvm.formats.libsvm_data import to_lines, to_rows
from dualsvm.formats.libsvm_lines import MAX_LINE, LineError, Lines, Path, number, parse, reading, writing
from dualsvm.formats.libsvm_render import render
from dualsvm.kernels.formulas import RBF, Gaussian, Linear, Polynomial, Sigmoid
from dualsvm.model.model import Model
from dualsvm.rows import Index, Matrix, Rows, Vector
from dualsvm.runtime.threads import Pool

TYPES = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
KERNELS: dict[str, Any] = {"linear": Linear, "polynomial": Polynomial, "rbf": RBF, "sigmoid": Sigmoid}
KERNEL_TYPES = (*KERNELS, "precomputed")
WHOLE_KEYS = ("degree", "nr_class", "total_sv", "label", "nr_sv")
REAL_KEYS = ("gamma", "coef0", "rho", "probA", "probB", "prob_density_marks")


@dataclass(frozen=True, eq=False)
class LibsvmModel:
    """What a file holds. In `model` a positive value always favours the earlier of two labels, as in LIBSVM."""

    svm_type: str
    model: Model
    labels: Index | None = None  # In the file's order. Only a classifier has them.
    sigma: float | None = None  # The scale of a regression's Laplace-distributed errors.

    def classify(self, X: Rows, pool: Pool) -> Index:
        """The position in `labels` of each row's class."""
        if len(self.model.n_support) == 1:
            return np.zeros(X.shape[0], np.intp)
        codes = self.model.classify(X, pool)
        return 1 - codes if len(self.model.n_support) == 2 else codes

    def probabilities(self, X: Rows, pool: Pool) -> Matrix:
        """A column for each of `labels`."""
        if len(self.model.n_support) == 1:
            return np.ones((X.shape[0], 1))
        chances = self.model.probabilities(X, pool)
        return chances[:, ::-1] if len(self.model.n_support) == 2 else chances

    def predict(self, X: Rows, pool: Pool, probable: bool) -> tuple[Matrix, Matrix | None]:
        """What svm-predict answers for each row. A `probable` classifier also returns its probabilities."""
        if self.svm_type == "one_class":
            return 2 * self.model.classify(X, pool) - 1, None
        if self.labels is None:
            return self.model.decision(X, pool)[:, 0], None
        chances = self.probabilities(X, pool) if probable else None
        return self.labels[self.classify(X, pool) if chances is None else chances.argmax(axis=1)], chances

    @classmethod
    def of_classifier(cls, svm_type: str, model: Model, classes: Index, order: Index) -> Self:
        """One of our models, with its classes listed as `classes[order]`."""
        return cls(svm_type, reorder(_flip(model), order), classes[order])

    def with_sorted_classes(self) -> "ImportedModel":
        """This classifier as one of our models."""
        assert self.labels is not None
        order = self.labels.argsort()
        return ImportedModel(**_fields(_flip(reorder(self.model, order))), order=order.argsort())


@dataclass(frozen=True, eq=False, kw_only=True)
class ImportedModel(Model):
    """A classifier that answers as its file does: tied votes and coupled probabilities depend on the label order."""

    order: Index  # The classes, as the file lists them.

    def __reduce__(self) -> tuple[Any, ...]:
        return LibsvmModel.with_sorted_classes, (self._listed,)

    @cached_property
    def _listed(self) -> LibsvmModel:
        return LibsvmModel.of_classifier("c_svc", self, np.arange(len(self.order)), self.order)

    def classify(self, X: Rows, pool: Pool) -> Index:
        return self.order[self._listed.classify(X, pool)]

    def probabilities(self, X: Rows, pool: Pool) -> Matrix:
        return self._listed.probabilities(X, pool).take(self.order.argsort(), axis=1)


def _fields(model: Model) -> dict[str, Any]:
    return {field.name: getattr(model, field.name) for field in dataclasses.fields(Model)}


def _flip(model: Model) -> Model:
    """With two classes, LIBSVM's positive side is the first and ours is the second."""
    if len(model.n_support) != 2:
        return model
    calibration = None if model.calibration is None else model.calibration * [1, -1]
    plain = Model(**_fields(model))
    return dataclasses.replace(plain, dual_coef=-model.dual_coef, intercept=-model.intercept, calibration=calibration)


def reorder(model: Model, order: Index) -> Model:
    """The same machines, with class `order[i]` as class i. Where a pair swaps, its f and its B change sign."""
    k, ends = len(order), model.n_support.cumsum()
    members = [np.arange(ends[old] - model.n_support[old], ends[old]) for old in order]
    blocks = []
    for new, old in enumerate(order):
        others = np.delete(order, new)
        signs = np.where((others > old) == (np.arange(k - 1) >= new), 1, -1)
        blocks.append(signs[:, None] * model.dual_coef[np.ix_(others - (others > old), members[new])])
    first, second = (order[side] for side in np.triu_indices(k, 1))
    i, j, signs = np.minimum(first, second), np.maximum(first, second), np.sign(second - first)
    pairs, rows = i * (2 * k - i - 1) // 2 + j - i - 1, np.concatenate(members)
    return Model(
        model.kernel,
        model.support[rows],
        model.support_vectors if model.kernel == "precomputed" else model.support_vectors[rows],
        model.n_support[order],
        np.hstack(blocks),
        signs * model.intercept[pairs],
        None if model.calibration is None else model.calibration[pairs] * np.stack([abs(signs), signs], axis=1),
    )


def write(path: Path, saved: LibsvmModel, first_index: int = 1) -> None:
    """Write a model file, with every digit. `first_index` is the index of the first feature."""
    model, count = saved.model, len(saved.model.support)
    kernel = RBF(model.kernel.gamma) if type(model.kernel) is Gaussian else model.kernel
    if kernel == "precomputed":
        header: dict[str, Any] = {"kernel_type": kernel}
        lines = Lines(model.dual_coef.T, model.support + 1.0, np.zeros(count, np.int32), np.arange(count + 1))
    elif names := [name for name, kind in KERNELS.items() if type(kernel) is kind]:
        header = {"kernel_type": names[0]} | {key: [value] for key, value in vars(kernel).items()}
        lines = to_lines(model.dual_coef.T, model.support_vectors, first_index)
    else:
        raise ValueError(f"LIBSVM has only these kernels: {', '.join(KERNEL_TYPES)}. The model's is {kernel!r}.")
    k = 2 if saved.labels is None else len(saved.labels)
    header |= {"nr_class": [k], "total_sv": [count], "rho": 0.0 - model.intercept, "label": saved.labels}
    if model.calibration is not None:
        header["probA"], header["probB"] = model.calibration.T
    elif saved.sigma is not None:
        header["probA"] = [saved.sigma]
    header |= {"nr_sv": None if saved.labels is None else model.n_support, "SV": []}
    with writing(path) as emit:
        for key, values in {"svm_type": saved.svm_type, **header}.items():
            if values is not None:
                words = [values] if isinstance(values, str) else [repr(float(x)).removesuffix(".0") for x in values]
                emit(" ".join([key, *words]) + "\n")
        for text in render(lines, end=" \n") if count else ():
            emit(text)


def read(path: Path, first_index: int | None = None) -> LibsvmModel:
    """Read a model file, which may be compressed. `first_index` is as in `libsvm_data.read`.

    No count in the header sizes anything: each is only compared with what the file holds.
    """
    with reading(path) as file:
        header, line = _read_header(file, path)

        def get(key: str, count: int) -> Any:
            if key not in header:
                raise ValueError(f"{path}: the header has no line for {key}.")
            if len(header[key]) != count:
                raise ValueError(f"{path}: {key} should have {count} values, and has {len(header[key])}.")
            return header[key]

        (svm_type,), (kernel_type,), (k,) = get("svm_type", 1), get("kernel_type", 1), get("nr_class", 1)
        classifies, pairs = svm_type in TYPES[:2], k * (k - 1) // 2
        if k < 1 or (k != 2 and not classifies):
            raise ValueError(f"{path}: a model of type {svm_type} cannot have nr_class {k}.")
        rho, (total,) = np.array(get("rho", pairs), float), get("total_sv", 1)
        lines = parse(file, path, max(1, k - 1), line + 1)
    n_support = np.array(get("nr_sv", k) if classifies else [total], np.intp)
    if len(lines.heads) != total:
        raise ValueError(f"{path}: total_sv is {total}, but the file has {len(lines.heads)} support vectors.")
    if n_support.min() < 0 or n_support.sum() != total:
        raise ValueError(f"{path}: the counts in nr_sv do not add up to total_sv.")
    labels = np.array(get("label", k), np.intp) if classifies else None
    if classifies and len(set(header["label"])) < k:
        raise ValueError(f"{path}: a label appears twice.")

    kernel: Any = kernel_type
    if kernel_type == "precomputed":
        support, vectors = serials(lines, path, np.inf) - 1, np.empty((0, 0))
    else:
        parameters = [get(field.name, 1)[0] for field in dataclasses.fields(KERNELS[kernel_type])]
        kernel = KERNELS[kernel_type](*parameters)
        support, vectors = np.arange(total), to_rows(lines, path, first_index)
    calibrated = classifies and ("probA" in header or "probB" in header)
    calibration = np.array([get("probA", pairs), get("probB", pairs)], float).T if calibrated else None
    sigma = get("probA", 1)[0] if "probA" in header and svm_type in TYPES[3:] else None
    model = Model(kernel, support, vectors, n_support, np.ascontiguousarray(lines.heads.T), -rho, calibration)
    return LibsvmModel(svm_type, model, labels, sigma)


def serials(lines: Lines, name: Path, largest: float) -> Index:
    """The serial number that opens each line of a precomputed kernel."""
    first = lines.starts[:-1]
    if not np.diff(lines.starts).all() or lines.indices[first].any():
        raise ValueError(f"{name}: with a precomputed kernel, the first column must be 0:sample_serial_number.")
    found: Vector = lines.values[first]
    if ((found < 1) | (found > min(largest, 2**31 - 1)) | (found % 1 != 0)).any():
        raise ValueError(f"{name}: a sample_serial_number is out of range.")
    return found.astype(np.intp)


def _read_header(file: TextIO, path: Path) -> tuple[dict[str, list[Any]], int]:
    """The values of each key, and the number of the line that says SV."""
    readers: dict[str, Callable[[str, str], Any]] = dict.fromkeys(REAL_KEYS, number) | dict.fromkeys(WHOLE_KEYS, _whole)
    readers |= dict.fromkeys(("svm_type", "kernel_type"), _name)
    header: dict[str, list[Any]] = {}
    for line in itertools.count(1):
        if not (text := file.readline(MAX_LINE)):
            break
        key, *words = text.split() or [""]
        try:
            if key == "SV":
                return header, line
            if key == "prob_density_marks":
                raise ValueError("one-class probabilities are not supported. Train without -b 1, or delete this line")
            if key and key not in readers:
                raise ValueError(f"this is not a LIBSVM model file, or {key[:40]!r} is not a known key")
            if key:
                header[key] = [readers[key](word, key) for word in words]
        except ValueError as error:
            raise LineError(path, line, error) from None
    raise ValueError(f"{path} is cut short, or is not a LIBSVM model file: it has no line that says SV.")


def _whole(word: str, key: str) -> int:
    if (value := number(word, key)) % 1 or not -(2**31) <= value < 2**31:
        raise ValueError(f"{key} must be a whole number of 32 bits, not {word[:40]!r}")
    return int(value)


def _name(word: str, key: str) -> str:
    if word not in (names := TYPES if key == "svm_type" else KERNEL_TYPES):
        raise ValueError(f"{key} must be one of {', '.join(names)}, not {word[:40]!r}")
    return word
