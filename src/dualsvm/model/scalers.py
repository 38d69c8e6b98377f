"""scikit-learn's scalers as arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.model.file import Record, need, need_array
from dualsvm.model.numpy_gram import dense
from dualsvm.rows import Index, Rows, Vector

SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "Normalizer")
LEAST_NORM = 10 * np.finfo(float).eps  # scikit-learn leaves a shorter dense row as it is.


@dataclass(frozen=True, eq=False)
class Scaler:
    """Each feature becomes (x - centre) / scale + offset, and is then clipped to `limits` if there are any."""

    centre: Vector
    scale: Vector
    offset: Vector
    limits: tuple[float, float] | None = None
    columns: Index | None = None

    def formula(self, X: Any, xp: Any, at: Any = slice(None)) -> Any:
        """For the values `X` of the features `at`."""
        Z = (X - self.centre[at]) / self.scale[at] + self.offset[at]
        return Z if self.limits is None else xp.minimum(xp.maximum(Z, self.limits[0]), self.limits[1])

    def transform(self, X: Rows) -> Rows:
        if not sp.issparse(X) or self.centre.any() or self.offset.any():
            return self.formula(dense(X), np)
        return sp.csr_array((self.formula(X.data, np, X.indices), X.indices, X.indptr), shape=X.shape)


@dataclass(frozen=True)
class Normalizer:
    """Each row is divided by its norm: "l1", "l2" or "max"."""

    norm: str
    columns: Index | None = None

    def formula(self, X: Any, xp: Any) -> Any:
        if self.norm == "l2":
            norms = xp.sqrt(xp.sum(X * X, axis=1, keepdims=True))
        else:
            norms = (xp.sum if self.norm == "l1" else xp.max)(abs(X), axis=1, keepdims=True)
        return X / xp.where(norms < LEAST_NORM, 1.0, norms)

    def transform(self, X: Rows) -> Rows:
        if not sp.issparse(X):
            return self.formula(dense(X), np)
        rows = [self.formula(row[None], np)[0] for row in np.split(X.data, X.indptr[1:-1]) if len(row)]
        return sp.csr_array((np.concatenate([[], *rows]), X.indices, X.indptr), shape=X.shape)


def scaler_of(record: Record, width: int) -> Scaler | Normalizer:
    """Check the record of a fitted scaler, and return what it computes."""
    name = record["class"]
    parameters = record["parameters"]
    fitted = record["fitted"]

    def array(key: str, used: bool = True, otherwise: float = 0.0) -> Vector:
        if not used:
            return np.broadcast_to(otherwise, width)
        need_array(fitted[key], key, np.floating, width)
        return fitted[key].astype(np.float64)

    zeros = array("", used=False)
    match name:
        case "StandardScaler":
            return Scaler(array("mean_", parameters["with_mean"]), array("scale_", parameters["with_std"], 1), zeros)
        case "RobustScaler":
            centre = array("center_", parameters["with_centering"])
            return Scaler(centre, array("scale_", parameters["with_scaling"], 1), zeros)
        case "MaxAbsScaler":
            return Scaler(zeros, array("scale_"), zeros, (-1.0, 1.0) if parameters.get("clip") else None)
        case "MinMaxScaler":
            low, high = map(float, parameters["feature_range"])
            return Scaler(zeros, 1 / array("scale_"), array("min_"), (low, high) if parameters["clip"] else None)
    need(name == "Normalizer" and parameters["norm"] in ("l1", "l2", "max"), f"this release has no scaler {name}")
    return Normalizer(parameters["norm"])
