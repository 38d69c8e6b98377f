"""How much each column moves one row's decision value, as Shapley values against some reference rows.

Start from a reference row and give it the values of the row in question, one column at a time in a random order.
Each column is credited with the change in f at its turn. The credits add up to f(row) - f(reference) exactly.
"""

import datetime
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dualsvm.kernels.formulas import Linear
from dualsvm.model.model import Model
from dualsvm.plot.fitted import Fitted, dense
from dualsvm.plot.shorten import sample
from dualsvm.rows import CHUNK, Index, Matrix, Vector, row_count, spans, take

WORK = 1e10  # Multiply-adds to spend. It decides how many reference rows are used.
FEWEST, MOST = 4, 100


class Influence(NamedTuple):
    columns: list[str]
    values: list[Any]  # The row's own, as the user would know them.
    effects: Vector  # They add up to f(row) - baseline.
    baseline: float  # The mean of f over the reference rows.
    references: int


def influence(fitted: Fitted, machine: Model, x: Any, among: Index) -> Influence | None:
    """`x` is one row as the user gives it, and `among` the rows to compare it with. None if it has no columns."""
    if fitted.before and len(getattr(x, "shape", ())) == 2 and not sp.issparse(x):  # Ahead of the pipeline.
        names = list(map(str, getattr(x, "columns", [f"x{j}" for j in range(x.shape[1])])))
        rows = take(fitted.given if hasattr(fitted.given, "shape") else np.asarray(fitted.given), among)
        effects, baseline, count = _shapley(
            lambda cells: fitted.values(machine, fitted.features_of(_like(x, cells))),
            _cells(x),
            _cells(take(rows, sample(len(among), MOST))),
            np.arange(len(names)),
            len(machine.support) * fitted.X.shape[1],
        )
        return Influence(names, _cells(x)[0].tolist(), effects, baseline, count)
    if not fitted.features:
        return None
    sources = fitted.table.cleaning.sources if fitted.table else fitted.features
    position = {name: at for at, name in enumerate(dict.fromkeys(sources))}
    groups, row = np.array([position[name] for name in sources]), fitted.features_of(x)
    own = dense(row)
    if isinstance(machine.kernel, Linear):  # The order makes no difference, so this is exact.
        w, mean = machine.support_vectors.T @ machine.dual_coef[0], fitted.X[among].mean(axis=0, dtype=float)
        effects = np.bincount(groups, w * (own[0] - mean)).astype(float)
        baseline, count = float(w @ mean + machine.intercept[0]), len(among)
    else:
        rows = take(fitted.X, among[sample(len(among), MOST)])
        rows = rows if sp.issparse(rows) else np.asarray(rows)
        cost = getattr(machine.support_vectors, "size", 0) * (4 if sp.issparse(rows) else 1) + 30 * len(machine.support)
        effects, baseline, count = _shapley(lambda cells: fitted.values(machine, cells), own, rows, groups, cost)
    if not fitted.table:
        values = own[0].tolist()
    elif fitted.table.columns:
        values = [_shown(x.values.columns[name]) for name in position]
    else:  # A LIBSVM file's features are only scaled.
        values = (own[0] * fitted.table.cleaning.scale).tolist()
    return Influence(list(position), values, effects, baseline, count)


def _shapley(f: Callable[[Any], Vector], x: Matrix, rows: Any, groups: Index, cost: float) -> tuple[Vector, float, int]:
    """`groups` gives the column of each entry of a row, and `cost` is that of f at one row."""
    rng, effects, starts, work = np.random.default_rng(0), np.zeros(groups.max() + 1), list[float](), 0.0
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


def _cells(X: Any) -> Matrix:
    """A frame's cells as they are, whatever their types."""
    return np.array([X[name].to_list() for name in X.columns], object).T if hasattr(X, "columns") else np.asarray(X)


def _like(x: Any, cells: Matrix) -> Any:
    return type(x)(dict(zip(x.columns, cells.T.tolist()))) if hasattr(x, "columns") else cells


def _shown(cells: Any) -> Any:
    """The value in a table's one row."""
    from dualsvm.tables.columns.dates import CLOCK, UNIX_DAY  # Only a table's model needs Polars.

    x, column = cells.x[0], cells.column
    if cells.missing[0]:
        return "(missing)"
    if column.kind == "date":
        return str(np.datetime64(int(x // 1 - UNIX_DAY), "D"))
    if column.unit == CLOCK and abs(x) < 1000:
        return str(datetime.timedelta(seconds=round(86400 * x, 3)))
    return cells.levels[x] if column.kind == "category" else float(x)
