"""LIBSVM's model files, and the one form of a model that its code reads, there and inside scikit-learn."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TextIO

import numpy as np
import scipy.sparse as sp

from dualsvm.kernels.formulas import RBF, Gaussian, Linear, Polynomial, Sigmoid
from dualsvm.libsvm.data import to_lines, to_rows
from dualsvm.libsvm.lines import MAX_LINE, LineError, Lines, Path, number, parse, reading, render, writing
from dualsvm.model import pairs
from dualsvm.model.model import LinearModel, Model
from dualsvm.model.numpy_gram import central_row, shift, squared_norms
from dualsvm.rows import Index, Vector

TYPES = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
KERNELS: dict[str, Any] = {"linear": Linear, "polynomial": Polynomial, "rbf": RBF, "sigmoid": Sigmoid}
KERNEL_TYPES = (*KERNELS, "precomputed")
WHOLE_KEYS = ("degree", "nr_class", "total_sv", "label", "nr_sv")
REAL_KEYS = ("gamma", "coef0", "rho", "probA", "probB", "prob_density_marks")
MARKS = 10  # In `prob_density_marks`.
NEGLIGIBLE = 1e-8  # An error in f. The margin is 1, and `tol` a thousandth of that.


class LibsvmModel(NamedTuple):
    """What a file holds. `model` has our signs, and a classifier's `order` says how the file lists its classes."""

    svm_type: str
    model: Model
    labels: Index | None = None  # Of the model's classes. Only a classifier has them.
    sigma: float | None = None  # The scale of a regression's Laplace-distributed errors.
    marks: Vector | None = None  # The cuts of a one-class model's values, between which its probability steps up.

    @property
    def is_calibrated(self) -> bool:
        return not (self.model.calibration is None and self.sigma is None and self.marks is None)


def _flip(model: Model) -> Model:
    """With two classes, LIBSVM's positive side is the first and ours is the second."""
    if len(model.n_support) != 2:
        return model
    calibration = None if model.calibration is None else model.calibration * [1, -1]
    return dataclasses.replace(model, dual_coef=-model.dual_coef, intercept=-model.intercept, calibration=calibration)


def write_model(path: Path, saved: LibsvmModel, width: int, first_index: int) -> None:
    """Write a model file, with every digit. Of the `width` features, the first has the index `first_index`."""
    if not has_kernel(saved.model):
        raise ValueError(
            f"LIBSVM has only these kernels: {', '.join(KERNEL_TYPES)}. The model's is {saved.model.kernel!r}."
        )
    model = libsvm_form(saved.model, width)
    labels = saved.labels
    if labels is not None and model.order is not None and len(labels) > 1:
        labels = labels[model.order]
        model = _flip(model.reordered(model.order))
    count = len(model.support)
    kernel = model.kernel
    if kernel == "precomputed":
        header: dict[str, Any] = {"kernel_type": kernel}
        lines = Lines(model.dual_coef.T, model.support + 1.0, np.zeros(count, np.int32), np.arange(count + 1))
    else:
        (name,) = (name for name, kind in KERNELS.items() if type(kernel) is kind)
        header = {"kernel_type": name} | {key: [value] for key, value in vars(kernel).items()}
        lines = to_lines(model.dual_coef.T, model.support_vectors, first_index)
    k = 2 if labels is None else len(labels)
    header |= {"nr_class": [k], "total_sv": [count], "rho": 0.0 - model.intercept, "label": labels}
    if model.calibration is not None:
        header["probA"], header["probB"] = model.calibration.T
    elif saved.sigma is not None:
        header["probA"] = [saved.sigma]
    header |= {"prob_density_marks": saved.marks, "nr_sv": None if labels is None else model.n_support, "SV": []}
    with writing(path) as emit:
        for key, values in {"svm_type": saved.svm_type, **header}.items():
            if values is not None:
                words = [values] if isinstance(values, str) else [repr(float(x)).removesuffix(".0") for x in values]
                emit(" ".join([key, *words]) + "\n")
        for text in render(lines, end=" \n") if count else ():
            emit(text)


def read_model(path: Path, first_index: int | None = None) -> LibsvmModel:
    """Read a model file, which may be compressed. `first_index` is as in `read_libsvm_data`.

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

        svm_type, kernel_type, k = (get(key, 1)[0] for key in ("svm_type", "kernel_type", "nr_class"))
        classifies = svm_type in TYPES[:2]
        pairs = k * (k - 1) // 2
        if k < 1 or (k != 2 and not classifies):
            raise ValueError(f"{path}: a model of type {svm_type} cannot have nr_class {k}.")
        rho = np.array(get("rho", pairs), float)
        total = get("total_sv", 1)[0]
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
        support = serials(lines, path, np.inf) - 1
        vectors = np.empty((0, 0))
    else:
        parameters = [get(field.name, 1)[0] for field in dataclasses.fields(KERNELS[kernel_type])]
        kernel = KERNELS[kernel_type](*parameters)
        support = np.arange(total)
        vectors = to_rows(lines, path, first_index)
    calibrated = classifies and ("probA" in header or "probB" in header)
    calibration = np.array([get("probA", pairs), get("probB", pairs)], float).T if calibrated else None
    sigma = get("probA", 1)[0] if "probA" in header and svm_type in TYPES[3:] else None
    has_marks = "prob_density_marks" in header and svm_type == "one_class"
    marks = np.array(get("prob_density_marks", MARKS)) if has_marks else None
    order = np.arange(k) if classifies else None
    model = Model(
        kernel, support, vectors, n_support, np.ascontiguousarray(lines.heads.T), 0.0 - rho, calibration, order
    )
    return LibsvmModel(svm_type, _flip(model), labels, sigma, marks)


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
    readers |= {"svm_type": _name, "kernel_type": _name, "rho": _offset}
    header: dict[str, list[Any]] = {}
    for line in itertools.count(1):
        if not (text := file.readline(MAX_LINE)):
            break
        key, *words = text.split() or [""]
        try:
            if key == "SV":
                return header, line
            if key and key not in readers:
                raise ValueError(f"this is not a LIBSVM model file, or {key[:40]!r} is not a known key")
            if key:
                header[key] = [readers[key](word, key) for word in words]
        except ValueError as error:
            raise LineError(path, line, error) from None
    raise ValueError(f"{path} is cut short, or is not a LIBSVM model file: it has no line that says SV.")


def _offset(word: str, key: str) -> float:
    """LIBSVM writes an infinite offset where every multiplier is at one bound, as with nu = 1."""
    return float(word) if word.lstrip("+-") == "inf" else number(word, key)


def _whole(word: str, key: str) -> int:
    if (value := number(word, key)) % 1 or not -(2**31) <= value < 2**31:
        raise ValueError(f"{key} must be a whole number of 32 bits, not {word[:40]!r}")
    return int(value)


def _name(word: str, key: str) -> str:
    if word not in (names := TYPES if key == "svm_type" else KERNEL_TYPES):
        raise ValueError(f"{key} must be one of {', '.join(names)}, not {word[:40]!r}")
    return word


def has_kernel(model: Model) -> bool:
    return model.kernel == "precomputed" or type(model.kernel) in (*KERNELS.values(), Gaussian)


def libsvm_form(model: Model, width: int) -> Model:
    """The same machines with one of `KERNELS`, and with `dual_coef` laid out by pairs. Rows have this width."""
    if isinstance(model, LinearModel):
        return _weights_as_vectors(model, width)
    if type(model.kernel) is Gaussian:
        model = dataclasses.replace(model, kernel=RBF(model.kernel.gamma))
    if isinstance(model.kernel, Linear):
        model = _without_cancellation(model)
    by_machine = len(model.n_support) > 2 and len(model.dual_coef) == len(model.intercept)
    return _repeated_by_class(model) if by_machine else model


def _without_cancellation(model: Model) -> Model:
    """LIBSVM sums a linear kernel's terms as they come. If the coefficients add up to 0, the vectors may be moved."""
    if not model.support_vectors.size or model.coefficient_sums.any():
        return model
    centre = central_row(model.support_vectors)
    rounding = np.finfo(float).eps * squared_norms(centre)[0] * np.abs(model.dual_coef).sum(axis=1).max()
    if rounding < NEGLIGIBLE:
        return model
    return dataclasses.replace(model, support_vectors=shift(model.support_vectors, centre))


def _weights_as_vectors(model: LinearModel, width: int) -> Model:
    w, columns = model.w
    vectors = w.T.tocsr() if sp.issparse(w) else w.T
    if columns is not None:
        vectors = sp.csr_array(vectors)
        vectors = sp.csr_array((vectors.data, columns[vectors.indices], vectors.indptr), (vectors.shape[0], width))
    k = len(model.n_support)
    first, second = pairs.pair_classes(max(2, k))
    intercept = model.intercept
    if model.one_vs_rest:  # The class with the highest score is the one that wins each of its pairs, by w_i - w_j.
        n_support = np.ones(k, np.intp)
        dual_coef = np.where(pairs.is_second(k), -1.0, 1.0).T
        intercept = intercept[first] - intercept[second]
    elif k == 1:
        n_support = np.array([len(intercept)])
        dual_coef = np.eye(len(intercept))
    else:  # Each pair's weights are a vector of its first class.
        n_support = np.bincount(first, minlength=k)
        dual_coef = 1.0 * (np.arange(k - 1)[:, None] == pairs.coefficient_row(first, second))
    support = np.arange(vectors.shape[0])
    return Model(Linear(), support, vectors, n_support, dual_coef, intercept, model.calibration, model.order)


def _repeated_by_class(model: Model) -> Model:
    """Where every machine uses every vector, each class gets a copy of them all, for the pairs that it is first in."""
    k = len(model.n_support)
    count = len(model.support)
    first, second = pairs.pair_classes(k)
    blocks = np.zeros((k - 1, k - 1, count))
    blocks[pairs.coefficient_row(first, second), first] = model.dual_coef
    used = np.tile(np.arange(count), k - 1)
    return dataclasses.replace(
        model,
        support=model.support[used],
        support_vectors=model.vectors_at(used),
        n_support=np.append(np.full(k - 1, count), 0),
        dual_coef=blocks.reshape(k - 1, -1),
    )
