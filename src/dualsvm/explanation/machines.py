"""One machine's multipliers, objectives and KKT conditions, worked out afresh from the rows and the fitted model.

Nothing here asks the solver, so it is a second check of the solver's answer.
"""

from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dualsvm.kernels.formulas import Linear
from dualsvm.plot.fitted import Fitted
from dualsvm.plot.shorten import sample
from dualsvm.rows import Index, Matrix, Vector, take

ROUNDING = 1e-9  # Relative. NuSVC's bound is known only through a sum.
NO_SUPPORT, LEFT_OUT = "not a support vector", "left out (weight 0)"


class Condition(NamedTuple):
    """One KKT condition: the rows that it concerns, and by how much the worst of them misses it."""

    statement: str
    rows: int
    violation: float
    allowed: float

    @property
    def holds(self) -> bool:
        return self.violation <= self.allowed


class Machine:
    """What the kinds of machine share. Each asks f(x_i) to be on one side of a goal, and pays C for a unit of slack.

    The arrays have an entry for each of `rows`. With a `share` below 1 those are a sample, and the objectives NaN.
    """

    roles: ClassVar[tuple[str, ...]]
    measure: ClassVar[str]  # The name of the column that the last three conditions speak of.
    statements: ClassVar[tuple[str, str, str, str]]  # The sum; then for alpha at 0, between its bounds, and at C.
    objectives: ClassVar[tuple[str, str]]
    legend: ClassVar[str]
    term: ClassVar[str] = "alpha_i y_i"
    note = ""

    def __init__(self, fitted: Fitted, pair: tuple[int, int], weight: Vector, share: float = 1.0) -> None:
        self.fitted, self.pair, self.model = fitted, pair, fitted.machine(pair)
        members = fitted.members(pair)
        self.coef, self.b = self.model.dual_coef[0], float(self.model.intercept[0])
        self.n_rows, self.n_support, self.total_weight = len(members), len(self.coef), float(weight[members].sum())
        self.rows: Index = members[sample(len(members), max(200, round(share * len(members))))]
        self.complete = len(self.rows) == len(members)
        a = np.zeros(len(weight))
        a[self.model.support] = self.coef
        self.a, self.alpha, self.y = a[self.rows], np.abs(a[self.rows]), fitted.y[self.rows]
        self.f = fitted.values(self.model, fitted.X if len(self.rows) == len(a) else take(fitted.X, self.rows))
        self.C, self.sum, self.tol = getattr(fitted.estimator, "C", 1.0), 0.0, getattr(fitted.estimator, "tol", 1e-6)
        self.side, self.goal = self._pose()
        self.bound = np.multiply(self.C, weight[self.rows], where=weight[self.rows] > 0, out=np.zeros(len(self.rows)))
        self.excess = self.side * (self.goal - self.f)  # Positive where the row misses its goal.
        self.slack = np.maximum(self.excess, 0.0)

    def _pose(self) -> tuple[Vector, Vector]:
        """The side of its goal, +1 or -1, on which each row wants f, and the goal. May set `C`, `sum` and `tol`."""
        raise NotImplementedError

    def _role(self) -> Index:
        """Each row's position in `roles`."""
        return np.select([self.excess > self.tol, self.alpha > 0], [2, 1], 0)

    @cached_property
    def role(self) -> Matrix:
        """What each row is to the model."""
        return np.array([*self.roles, LEFT_OUT])[np.where(self.bound > 0, self._role(), -1)]

    @cached_property
    def norm_squared(self) -> float:
        """|w|^2 = sum_ij a_i a_j K_ij, read from f so that K is never built."""
        return float(self.a @ (self.f - self.b)) if self.complete else np.nan

    @property
    def w(self) -> Vector | None:
        """The weight of each feature. Only the linear kernel's w has coordinates that can be written down."""
        if not isinstance(self.model.kernel, Linear):
            return None
        return np.asarray(self.model.support_vectors.T @ self.coef)

    @property
    def primal(self) -> float:
        """The cost of this w and b. It is never below the optimum."""
        # A hard margin is also the solution for any C from its largest multiplier up.
        price = np.where(np.isfinite(self.bound), self.bound, self.alpha.max())
        return self.norm_squared / 2 + float(price @ self.slack) + self.b * self.sum

    @property
    def dual(self) -> float:
        """The dual objective of these multipliers. It is never above the optimum."""
        return float(self.a @ self.goal) - self.norm_squared / 2

    @property
    def gap(self) -> float:
        """`primal - dual`: how far either may be from the optimum."""
        return self.primal - self.dual

    @property
    def relative_gap(self) -> float:
        return self.gap / (max(abs(self.primal), abs(self.dual)) or 1.0)

    @cached_property
    def conditions(self) -> list[Condition]:
        """The KKT conditions. The one left, that w is the sum of the support vectors, is how f is defined."""
        full, zero = self.alpha >= self.bound * (1 - ROUNDING), self.alpha == 0
        outside = np.maximum(self.alpha - self.bound * (1 + ROUNDING), 0.0)
        return [
            Condition("0 <= alpha <= C", len(outside), float(outside.max()), 0.0),
            self._balance(),
            self._each(self.statements[1], self.excess[zero & ~full]),
            self._each(self.statements[2], np.abs(self.excess[~zero & ~full])),
            self._each(self.statements[3], -self.excess[~zero & full]),
        ]

    @property
    def optimal(self) -> bool:
        """Whether every condition holds."""
        return all(condition.holds for condition in self.conditions)

    def kkt_line(self, low: float, high: float, C: float) -> tuple[list[float], list[float]]:
        """The corners of the line on which the conditions hold, for `measure` from `low` to `high` or further."""
        edge = 1.0 if self.measure == "margin" else 0.0
        return [min(low, edge), edge, edge, max(high, edge)], [C, C, 0, 0]

    def _balance(self) -> Condition:
        miss, size = abs(float(self.coef.sum()) - self.sum), float(np.abs(self.coef).sum())
        return Condition(self.statements[0], self.n_rows, miss, ROUNDING * size)

    def _each(self, statement: str, misses: Vector) -> Condition:
        noise = 1e-14 * float(np.abs(self.coef).sum() + np.abs(self.f).max())
        return Condition(statement, len(misses), float(misses.max(initial=0)), self.tol + noise)

    def columns(self) -> dict[str, Any]:
        """What there is to say of each row, by name."""
        head = {"row": self.fitted.row_numbers[self.rows], **self._target(), "alpha": self.alpha, "C": self.bound}
        return head | {"f": self.f, self.measure: getattr(self, self.measure), "slack": self.slack, "role": self.role}

    def _target(self) -> dict[str, Any]:
        return {}


class Margin(Machine):
    """Two classes, with y = -1 for the class `negative` and +1 for `positive`."""

    roles: ClassVar[tuple[str, ...]] = (NO_SUPPORT, "on the margin", "inside the margin", "misclassified")
    measure = "margin"
    legend = "The margin is y f(x), and the slack is how far it falls short of 1."
    statements = (
        "sum of alpha y = 0",
        "alpha = 0: margin >= 1",
        "0 < alpha < C: margin = 1",
        "alpha = C: margin <= 1",
    )
    objectives = "|w|^2 / 2 + sum of C slack", "sum of alpha - |w|^2 / 2"

    def _pose(self) -> tuple[Vector, Vector]:
        sides = self.fitted.sides(self.pair)
        self.negative, self.positive = (self.fitted.labels[code] for code in sides)
        self.y = np.where(self.y == sides[1], 1.0, -1.0)
        if nu := getattr(self.fitted.estimator, "nu", None):
            self.C = float(np.abs(self.coef).sum()) / (nu * self.total_weight)
            self.tol *= self.C  # The solver met tol before the multipliers were multiplied by C.
            self.note = f"With nu = {nu:g} this is the machine that SVC gives for C = {self.C:.6g}, and is shown so."
        return self.y, self.y

    def _role(self) -> Index:
        return np.where(self.margin <= 0, 3, super()._role())

    def _target(self) -> dict[str, Any]:
        return {"label": np.array([self.negative, self.positive])[(self.y > 0).astype(int)], "y": self.y.astype(int)}

    @property
    def margin(self) -> Vector:
        """y f(x): 1 on the margin, 0 on the boundary, and negative on the wrong side."""
        return self.y * self.f

    @property
    def width(self) -> float:
        """2 / |w|: the distance from f = -1 to f = +1, in the kernel's feature space."""
        return 2 / self.norm_squared**0.5 if self.norm_squared > 0 else np.inf if self.norm_squared == 0 else np.nan


class Tube(Machine):
    """Regression. `alpha` is the size of a row's multiplier, and `a` has its sign: positive pulls f up."""

    roles: ClassVar[tuple[str, ...]] = (NO_SUPPORT, "on the edge of the tube", "outside the tube")
    measure = "error"
    legend = "The error is y - f(x), and the slack is the part of it beyond epsilon. a is alpha with the error's sign."
    term = "a_i"
    statements = (
        "sum of a = 0",
        "alpha = 0: |error| <= epsilon",
        "0 < alpha < C: |error| = epsilon",
        "alpha = C: |error| >= epsilon",
    )
    objectives = "|w|^2 / 2 + sum of C slack", "sum of (a y - epsilon alpha) - |w|^2 / 2"

    def _pose(self) -> tuple[Vector, Vector]:
        side = np.where(np.where(self.a == 0, self.error, self.a) < 0, -1.0, 1.0)
        self.epsilon = getattr(self.fitted.estimator, "epsilon", 0.0)
        if nu := getattr(self.fitted.estimator, "nu", None):
            self.epsilon, self.tol = self.fitted.epsilon or 0.0, 2 * self.tol  # Epsilon too is known only to tol.
            self.note = f"With nu = {nu:g} this is the machine that SVR gives for epsilon = {self.epsilon:.6g}."
        return side, self.y - side * self.epsilon

    def _target(self) -> dict[str, Any]:
        return {"y": self.y, "a": self.a}

    def kkt_line(self, low: float, high: float, C: float) -> tuple[list[float], list[float]]:
        edge = self.epsilon
        return [min(low, -edge), -edge, -edge, edge, edge, max(high, edge)], [-C, -C, 0, 0, C, C]

    @property
    def error(self) -> Vector:
        """y - f(x)"""
        return self.y - self.f

    @property
    def width(self) -> float:
        """The height of the tube."""
        return 2 * self.epsilon


class Frontier(Machine):
    """One class. Each row's C is its weight."""

    roles = (NO_SUPPORT, "on the frontier", "outlier")
    measure = "f"
    legend = "The slack is how far f(x) is below 0."
    term = "alpha_i"
    statements = ("sum of alpha = nu n", "alpha = 0: f >= 0", "0 < alpha < C: f = 0", "alpha = C: f <= 0")
    objectives = "|w|^2 / 2 + sum of C slack + b nu n", "-|w|^2 / 2"

    def _pose(self) -> tuple[Vector, Vector]:
        self.sum = self.fitted.estimator.nu * self.total_weight
        self.tol *= 1.25  # The estimator moves b by up to tol / 4 more, to keep the rows on the frontier inside.
        return np.ones(len(self.f)), np.zeros(len(self.f))

    def _role(self) -> Index:
        return np.where(self.f <= 0, 2, self.alpha > 0)

    @property
    def width(self) -> float:
        """-b / |w|: the distance from the origin to the frontier, in the kernel's feature space."""
        return -self.b / self.norm_squared**0.5 if self.norm_squared > 0 else np.nan


class LeastSquares(Machine):
    """The slack is squared and may be negative, so the multipliers have no bounds, and every row has one."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.slack, self.alpha = self.excess, self.side * self.a
        self.tol *= max(1.0, float(np.abs(self.goal).max()))
        self.implied = np.divide(self.alpha, self.bound, where=self.bound > 0, out=self.slack.copy())

    @property
    def primal(self) -> float:
        return (self.norm_squared + float(self.bound @ self.slack**2)) / 2

    @property
    def dual(self) -> float:
        return super().dual - float(self.alpha @ self.implied) / 2

    @cached_property
    def conditions(self) -> list[Condition]:
        return [self._balance(), self._each("slack = alpha / C", np.abs(self.slack - self.implied))]

    def kkt_line(self, low: float, high: float, C: float) -> tuple[list[float], list[float]]:
        return [low, high], [1 - low, 1 - high] if self.measure == "margin" else [low, high]


class SquaredMargin(LeastSquares, Margin):
    legend = "The margin is y f(x), and the slack is 1 - margin. Both it and alpha are negative beyond the margin."
    roles = ("beyond the margin", *Margin.roles[1:])
    objectives = "|w|^2 / 2 + sum of C slack^2 / 2", "sum of (alpha - alpha^2 / 2C) - |w|^2 / 2"

    def _role(self) -> Index:
        return np.select([self.margin <= 0, self.slack > self.tol, self.slack > -self.tol], [3, 2, 1], 0)


class SquaredError(LeastSquares, Tube):
    legend = "The error is y - f(x), and the slack is its size. a is alpha with the error's sign."
    roles = ("below the fit", "above the fit")
    objectives = SquaredMargin.objectives[0], "sum of (a y - a^2 / 2C) - |w|^2 / 2"

    def _role(self) -> Index:
        return (self.error > 0).astype(np.intp)


def machine_type(fitted: Fitted) -> type[Machine]:
    """The kind of machine that an estimator trains."""
    squared = any(kind.__name__ in ("LSSVC", "LSSVR") for kind in type(fitted.estimator).__mro__)
    if fitted.task == "classification":
        return SquaredMargin if squared else Margin
    return Frontier if fitted.task == "outliers" else SquaredError if squared else Tube
