"""Why this prediction: one row's decision value, split among the support vectors and among the columns."""

import datetime
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp

from dualsvm.explanation.fitted import Fitted, sample, weights
from dualsvm.explanation.text import Block, Document, Heading, Table, Verdict, amount, number, plain, quoted
from dualsvm.explanation.wording import largest
from dualsvm.gram.prediction import CompiledModel
from dualsvm.kernels.formulas import Linear
from dualsvm.model.numpy_gram import dense
from dualsvm.model.pairs import machine_table
from dualsvm.rows import CHUNK, Index, Matrix, Rows, Vector, row_count, spans, take
from dualsvm.runtime.threads import Pool
from dualsvm.tables.columns.dates import CLOCK, as_date

SHOWN = 8  # Support vectors, or columns, in a printed table.
WORK = 1e10  # Multiply-adds to spend on the Shapley values. It decides how many reference rows are used,
FEWEST = 4  # from this many
MOST = 100  # to this.
FORMULA_COST = 30  # A kernel's formula, in multiply-adds.


class Influence(NamedTuple):
    columns: list[str]
    values: list[Any]  # The row's own, as the user would know them.
    effects: Vector  # They add up to f(row) - baseline.
    baseline: float  # The mean of f over the reference rows.
    references: int


class Reason(Document):
    """One prediction, explained. `value` is `b + contributions.sum()`, and `baseline + influence.effects.sum()`.

    With more than two classes it is the value of one machine: the winner's, against its closest rival.
    A linear estimator has no support vectors, and so no contributions.

    >>> from dualsvm import SVC, explain
    >>> X, y = [[0, 0], [2, 0]], ["no", "yes"]
    >>> reason = explain(SVC(kernel="linear").fit(X, y), X, y).why([3, 5])
    >>> reason.prediction, reason.value, reason.b, reason.contributions
    ('yes', 2.0, -1.0, array([0., 3.]))
    >>> reason.columns["influence"].to_list()
    [2.0, 0.0]
    """

    def __init__(self, fitted: Fitted, x: Any, against: Any = None, number: int = 0) -> None:
        self.fitted = fitted
        self.x = x.X if fitted.table else _one_row(fitted, x)
        self.cells = x.values if fitted.table else None
        row = fitted.features_of(self.x)
        if row_count(row) != 1:
            raise ValueError(f"One row is explained at a time, but there are {row_count(row):,}.")
        self.number = number
        self.probability: float | None = None
        if fitted.labels or against is not None:
            winner = int(fitted.answers(self.x)[0]) if fitted.labels else 0
            rival = _closest_rival(fitted, row, winner) if against is None else against
            self.number = fitted.number([*fitted.labels[winner : winner + 1], rival])
            if hasattr(fitted.outer, "predict_proba"):
                self.probability = float(fitted.outer.predict_proba(self.x)[0, winner])
        self.machine = fitted.machine(self.number)
        vectors = np.arange(fitted.support_counts[self.number])
        self.similarity = self.machine.gram.cross(vectors, row, Pool(1))[:, 0] if len(vectors) else np.empty(0)
        self.contributions = self.machine.dual_coef[0, vectors] * self.similarity + 0.0
        self.b = float(self.machine.intercept[0])
        self.value = float(fitted.f(self.machine, row)[0])
        self.sides = [fitted.labels[code] for code in fitted.sides(self.number)] if fitted.labels else []
        if fitted.task == "outliers":
            self.prediction: Any = "normal" if self.value > 0 else "outlier"
        else:
            self.prediction = fitted.labels[winner] if fitted.labels else self.value

    @cached_property
    def influence(self) -> Influence | None:
        """How far each column moves the value from `influence.baseline`. None for a kernel that reads no columns."""
        return influence(self.fitted, self.machine, self.x, self.cells, self.fitted.members(self.number))

    @property
    def support_vectors(self) -> pl.DataFrame:
        """A Polars frame of every support vector's part in the value, the largest first."""
        return pl.DataFrame(self._vectors(np.argsort(-np.abs(self.contributions), kind="stable")))

    @property
    def columns(self) -> pl.DataFrame:
        """A Polars frame of every column's influence, the largest first."""
        if self.influence is None:
            raise ValueError("This model's kernel reads no columns: it is precomputed, or takes objects.")
        names, values, effects, *_ = self.influence
        frame = pl.DataFrame({"column": names, "value": pl.Series(values, strict=False), "influence": effects})
        return frame[np.argsort(-np.abs(effects), kind="stable")]

    def to_json(self) -> dict[str, Any]:
        """What `dualsvm explain --row N --json` prints."""
        found = {"prediction": self.prediction, **dict(zip(("negative", "positive"), self.sides)), "value": self.value}
        if self.influence:
            names, values, effects, baseline, _ = self.influence
            columns = [{"column": n, "value": x, "influence": e} for n, x, e in zip(names, values, effects.tolist())]
            found |= {"baseline": baseline, "columns": sorted(columns, key=lambda column: -abs(column["influence"]))}
        return found | {"b": self.b, "support_vectors": self.support_vectors.to_dicts()}

    def _vectors(self, which: Index) -> dict[str, Any]:
        fitted = self.fitted
        support = self.machine.support[which]
        coef = self.machine.dual_coef[0, which]
        columns = {"row": fitted.row_numbers[support]}
        if self.sides:
            # A least-squares multiplier may be negative, so its sign does not tell the class.
            columns["label"] = np.array(fitted.labels)[fitted.y[support]]
        return columns | {"a": coef, "similarity": self.similarity[which], "contribution": self.contributions[which]}

    def blocks(self) -> Iterator[Block]:
        """What is printed."""
        yield self.verdict()
        yield from self.by_support_vector()
        yield from self.by_column()

    def verdict(self) -> Verdict:
        """The prediction, in a sentence."""
        if self.fitted.task == "regression":
            return Verdict(f"The prediction is {amount(self.value)}.", None)
        negative, positive = map(quoted, self.sides) if self.sides else ("'outlier'", "'normal'")
        contest = "Against one rival, " if len(self.fitted.labels) > 2 else ""
        meaning = f"f(x) = {number(self.value, '+')}, where positive means {positive} and negative means {negative}."
        chance = "" if self.probability is None else f", with a probability of {self.probability:.1%}"
        return Verdict(f"The prediction is {quoted(self.prediction)}{chance}. {contest}{meaning}", None)

    def by_support_vector(self) -> Iterator[Block]:
        """The largest contributions, as a table that sums to the value."""
        if self.fitted.kind == "linear":
            return
        yield Heading("By support vector")
        yield "Each support vector adds its coefficient, a, times its similarity to the row, k(x_i, x)."
        shown = np.argsort(-np.abs(self.contributions), kind="stable")[:SHOWN]
        columns = self._vectors(shown)
        cells = [[plain(x, 24) if name in ("row", "label") else x for x in column] for name, column in columns.items()]
        rows = [list(row) for row in zip(*cells)]
        rest = np.delete(self.contributions, shown)
        totals = [("b", self.b), ("total", self.value)]
        if len(rest):
            totals.insert(0, (f"{len(rest):,} more", rest.sum()))
        rows += [[name, *[""] * (len(columns) - 2), value] for name, value in totals]
        yield Table("".join("<" if name in ("row", "label") else ">" for name in columns), list(columns), rows)

    def by_column(self) -> Iterator[Block]:
        """The largest influences, as a table that sums to the value."""
        if (found := self.influence) is None:
            return
        yield Heading("By column")
        yield (
            f"How far each value moves the result from its mean over {found.references:,} training rows"
            " (Shapley values). This describes the model, not what causes what."
        )
        shown = largest(found.effects, SHOWN)
        shown = shown[np.argsort(-np.abs(found.effects[shown]), kind="stable")]
        rows: list[list[Any]] = [["(the mean)", "", found.baseline]]
        for j in shown:
            value = found.values[j]
            value = amount(value) if isinstance(value, float) else plain(value)
            rows.append([plain(found.columns[j]), value, number(found.effects[j], "+")])
        if len(rest := np.delete(found.effects, shown)):
            rows.append([f"{len(rest):,} more", "", number(rest.sum(), "+")])
        yield Table("<<>", ["column", "value", "influence"], [*rows, ["total", "", self.value]])


def _closest_rival(fitted: Fitted, row: Rows, winner: int) -> Any:
    if len(fitted.labels) == 2:
        return fitted.labels[1 - winner]
    rivals = np.delete(np.arange(len(fitted.labels)), winner)
    values = fitted.decision(row)[0]
    if fitted.kind == "linear":
        return fitted.labels[rivals[values[rivals].argmax()]]
    leads = np.sign(rivals - winner) * values[machine_table(len(fitted.labels))[winner]]
    return fitted.labels[rivals[leads.argmin()]]


def _one_row(fitted: Fitted, x: Any) -> Any:
    """A bare row, such as `X[0]` or `frame.iloc[0]`, as a table of one row."""
    if hasattr(x, "columns"):
        return x
    if sp.issparse(x):
        return sp.csr_array(x.reshape(1, -1) if x.ndim == 1 else x)
    if isinstance(x, str):
        return [x]
    if hasattr(given := fitted.given, "columns") and np.ndim(x) == 1:
        values = [x[name] for name in given.columns] if hasattr(x, "iloc") else list(x)
        return type(given)({name: [value] for name, value in zip(given.columns, values, strict=True)})
    return np.atleast_2d(x) if hasattr(fitted.X, "shape") and np.asarray(x).dtype.kind in "biuf" else x


def influence(fitted: Fitted, machine: CompiledModel, x: Any, cells: Any, among: Index) -> Influence | None:
    """How much each column moves one row's decision value, as Shapley values. None if it has no columns.

    `x` is one row like `fitted.given`, with its `cells` if it is a table's. `among` are the rows to compare it with.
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
    """Give each of the reference `rows` the values of `x`, one column at a time in a random order.

    Each column is credited with the change in f at its turn, so the credits add up to f(x) - f(reference) exactly.
    `groups` gives the column of each entry of a row, and `cost` is that of f at one row.
    """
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
