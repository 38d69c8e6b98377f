"""How much each column moves one row's decision value, as Shapley values against some reference rows.

Start from a reference row and give it the values of the row in question, one column at a time in a random order.
Each column is credited with the change in f at its turn. The credits add up to f(row) - f(reference) exactly.
"""

import datetime
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dualsvm.explanation.fitted import Fitted, sample, weights
from dualsvm.gram.prediction import CompiledModel
from dualsvm.kernels.formulas import Linear
from dualsvm.model.numpy_gram import dense
from dualsvm.rows import CHUNK, Index, Matrix, Vector, row_count, spans, take
from dualsvm.tables.columns.dates import CLOCK, as_date

WORK = 1e10  # Multiply-adds to spend. It decides how many reference rows are used,
FEWEST = 4  # from this many
MOST = 100  # to this.
FORMULA_COST = 30  # A kernel's formula, in multiply-adds.


class Influence(NamedTuple):
    columns: list[str]
    values: list[Any]  # The row's own, as the user would know them.
    effects: Vector  # They add up to f(row) - baseline.
    baseline: float  # The mean of f over the reference rows.
    references: int


def influence(fitted: Fitted, machine: CompiledModel, x: Any, cells: Any, among: Index) -> Influence | None:
    """`x` is one row like `fitted.given`, with its `cells` if it is a table's. `among` are the rows to compare it with.

    Return None if it has no columns.
    """
    some = among[sample(len(among), MOST)]
    cost = cost_of(machine)
    if fitted.pipeline and len(getattr(x, "shape", ())) == 2 and not sp.issparse(x):  # Ahead of the pipeline.
        names = list(map(str, getattr(x, "columns", [f"x{j}" for j in range(x.shape[1])])))
        rows = _as_array(take(fitted.given if hasattr(fitted.given, "shape") else np.asarray(fitted.given), some))
        own = _as_array(x)
        found = _shapley(
            lambda Z: fitted.f(machine, fitted.features_of(_like(x, Z))), own, rows, range(x.shape[1]), cost
        )
        return Influence(names, own[0].tolist(), *found)
    if not fitted.features:
        return None
    sources = fitted.table.cleaning.sources if fitted.table else fitted.features
    position = {name: at for at, name in enumerate(dict.fromkeys(sources))}
    groups = np.array([position[name] for name in sources])[fitted.kept]
    own = dense(fitted.features_of(x))
    if isinstance(machine.kernel, Linear):  # The order makes no difference, so this is exact.
        w = weights(machine)
        mean = fitted.X[among].mean(axis=0, dtype=float)
        found = np.bincount(groups, w * (own[0] - mean)), float(w @ mean + machine.intercept[0]), len(among)
    else:
        rows = take(fitted.X, some)
        rows = rows if sp.issparse(rows) else np.asarray(rows)
        found = _shapley(lambda Z: fitted.f(machine, Z), own, rows, groups, cost)
    values = dense(fitted.inputs_of(x))[0].tolist()
    if fitted.table and fitted.table.columns:
        values = [shown_value(cells.columns[name], 0) for name in position]
    elif fitted.table:  # A LIBSVM file's features are only scaled.
        values = (values * fitted.table.cleaning.scale).tolist()  # type: ignore[union-attr]
    effects = np.pad(found[0], (0, len(position) - len(found[0]))) + 0.0  # A feature map may drop the last columns.
    return Influence(list(position), values, effects, found[1], found[2])


def cost_of(model: CompiledModel) -> float:
    """Roughly the multiply-adds that it takes to answer one row."""
    vectors = model.support_vectors
    entries = getattr(vectors, "size", 0) * (4 if sp.issparse(vectors) else 1)
    if isinstance(model.kernel, Linear):
        return entries / max(1, len(model.support)) * len(model.intercept) + 1
    return entries + FORMULA_COST * len(model.support) + 1


def _shapley(f: Callable[[Any], Vector], x: Matrix, rows: Any, groups: Any, cost: float) -> tuple[Vector, float, int]:
    """`groups` gives the column of each entry of a row, and `cost` is that of f at one row."""
    rng = np.random.default_rng(0)
    groups = np.asarray(groups)
    effects = np.zeros(groups.max() + 1)
    starts = []
    work = 0.0
    for at in rng.permutation(row_count(rows)):
        z = rows[[at]].toarray() if sp.issparse(rows) else rows[[at]]
        order = rng.permutation(np.unique(groups[(x != z)[0]]))
        used = np.flatnonzero((x != 0) | (z != 0)) if sp.issparse(rows) else np.arange(len(groups))
        for turns in (order, order[::-1]):  # Both ways, which shares each interaction of two columns evenly.
            turn = np.zeros(len(effects), np.intp)
            turn[turns] = np.arange(len(turns))
            values = []
            for part in spans(len(turns) + 1, CHUNK // max(1, len(used))):
                path = np.where(turn[groups[used]] < np.arange(part.start, part.stop)[:, None], x[:, used], z[:, used])
                if sp.issparse(rows):
                    path = sp.csr_array(path)
                    path = sp.csr_array((path.data, used[path.indices], path.indptr), (path.shape[0], len(groups)))
                values.append(f(path))
            effects[turns] += np.diff(np.concatenate(values)) / 2
        starts.append(values[0][0])
        work += 2 * len(order) * cost
        if work > WORK and len(starts) >= FEWEST:
            break
    return effects / len(starts), float(np.mean(starts)), len(starts)


def _as_array(X: Any) -> Matrix:
    """A frame's cells as they are, whatever their types."""
    return np.array([X[name].to_list() for name in X.columns], object).T if hasattr(X, "columns") else np.asarray(X)


def _like(x: Any, cells: Matrix) -> Any:
    return type(x)(dict(zip(x.columns, cells.T.tolist()))) if hasattr(x, "columns") else cells


def shown_value(cells: Any, row: int) -> Any:
    """One cell of a table's column, as the user would know it."""
    cells = cells[[row]]
    if cells.missing[0]:
        return "(missing)"
    if cells.column.kind == "text":
        return " ".join(cells.levels[word] for word in cells.x.indices)
    x = cells.x[0]
    if cells.column.kind == "date":
        return as_date(x)
    if cells.column.unit == CLOCK and abs(x) < 1000:
        return str(datetime.timedelta(seconds=round(86400 * x, 3)))
    return float(x) if cells.column.kind == "number" else cells.levels[x]
