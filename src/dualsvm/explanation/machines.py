"""One machine's multipliers, objectives and KKT conditions, worked out afresh from the rows and the fitted model.

Nothing here asks the solver, so it is a second check of the solver's answer.
"""

from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dualsvm.explanation.fitted import Fitted, sample, weights
from dualsvm.kernels.formulas import Linear
from dualsvm.rows import Index, Matrix, Vector, take

ROUNDING = 1e-9  # Relative. NuSVC's bound is known only through a sum.
SUM_ROUNDING = 1e-14  # Of a sum in float64, relative to the sizes of its terms.
FEWEST_ROWS = 200  # In a sample.
NO_SUPPORT = "not a support vector"
LEFT_OUT = "left out (weight 0)"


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
    """What every machine has, with multipliers or not. Its arrays have an entry for each of `rows`.

    With a `share` below 1 those are a sample.
    """

    roles: ClassVar[tuple[str, ...]]
    measure: ClassVar[str]  # The attribute that tells where a row lies.
    legend: ClassVar[str]

    def __init__(self, fitted: Fitted, number: int, weight: Vector, share: float = 1.0) -> None:
        members = fitted.members(number)
        self.fitted = fitted
        self.number = number
        self.model = fitted.machine(number)
        self.coef = self.model.dual_coef[0]
        self.b = float(self.model.intercept[0])
        self.n_rows = len(members)
        self.n_support = int(fitted.support_counts[number])
        self.rows: Index = members[sample(len(members), max(FEWEST_ROWS, round(share * len(members))))]
        self.complete = len(self.rows) == len(members)
        self.weight = weight[self.rows]
        self.total_weight = float(weight[members].sum())
        self.f = fitted.f(self.model, fitted.X if len(self.rows) == len(weight) else take(fitted.X, self.rows))

    @cached_property
    def role(self) -> Matrix:
        """What each row is to the model."""
        return np.array([*self.roles, LEFT_OUT])[np.where(self.weight > 0, self._role(), -1)]

    def _role(self) -> Index:
        """Each row's position in `roles`."""
        raise NotImplementedError

    @property
    def w(self) -> Vector | None:
        """The weight of each feature. Only the linear kernel's w has coordinates that can be written down."""
        if not isinstance(self.model.kernel, Linear):
            return None
        w = np.zeros(len(self.fitted.features))
        w[self.fitted.kept] = weights(self.model)
        return w

    @property
    def optimal(self) -> bool:
        """Without multipliers there is only the fit's own word."""
        return bool(self.fitted.optimality.converged)

    def columns(self) -> dict[str, Any]:
        """What there is to say of each row, by name."""
        head = {"row": self.fitted.row_numbers[self.rows], **self._target()}
        return head | {"f": self.f, self.measure: getattr(self, self.measure), "role": self.role}

    def _target(self) -> dict[str, Any]:
        return {}


class Classes(Machine):
    """Two classes, with y = -1 for the class `negative` and +1 for `positive`."""

    roles: ClassVar[tuple[str, ...]] = ("on the right side", "misclassified")
    measure = "margin"
    legend = "The margin is y f(x)."

    @property
    def negative(self) -> Any:
        return self.fitted.labels[self.fitted.sides(self.number)[0]]

    @property
    def positive(self) -> Any:
        return self.fitted.labels[self.fitted.sides(self.number)[1]]

    @cached_property
    def y(self) -> Vector:
        return np.where(self.fitted.y[self.rows] == self.fitted.sides(self.number)[1], 1.0, -1.0)

    @property
    def margin(self) -> Vector:
        """y f(x): 1 on the margin, 0 on the boundary, and negative on the wrong side."""
        return self.y * self.f

    def _role(self) -> Index:
        return (self.margin <= 0).astype(np.intp)

    def _target(self) -> dict[str, Any]:
        return {"label": np.array([self.negative, self.positive])[(self.y > 0).astype(int)], "y": self.y.astype(int)}


class Quantity(Machine):
    """Regression on one target."""

    roles: ClassVar[tuple[str, ...]] = ("below the fit", "above the fit")
    measure = "error"
    legend = "The error is y - f(x)."

    @cached_property
    def y(self) -> Vector:
        return self.fitted.y[self.rows, self.number]

    @property
    def error(self) -> Vector:
        """y - f(x)"""
        return self.y - self.f

    def _role(self) -> Index:
        return (self.error > 0).astype(np.intp)

    def _target(self) -> dict[str, Any]:
        return {"y": self.y}


class Dual(Machine):
    """A machine with multipliers. Each row asks f to be on one `side` of a `goal`, and pays C for a unit of slack.

    On a sample of the rows, the objectives are NaN.
    """

    statements: ClassVar[tuple[str, str, str, str]]  # The sum; then for alpha at 0, between its bounds, and at C.
    objectives: ClassVar[tuple[str, str]]
    term: ClassVar[str] = "alpha_i y_i"

    @property
    def side(self) -> Vector:
        raise NotImplementedError

    @property
    def goal(self) -> Vector:
        raise NotImplementedError

    @property
    def C(self) -> float:
        return self.fitted.parameters.get("C", 1.0) * self.fitted.scale

    @property
    def tol(self) -> float:
        return self.fitted.parameters["tol"] * self.fitted.scale

    @property
    def total(self) -> float:
        """What the signed multipliers add up to."""
        return 0.0

    @cached_property
    def a(self) -> Vector:
        """The signed multipliers."""
        a = np.zeros(len(self.fitted.y))
        a[self.model.support] = self.coef
        return a[self.rows]

    @cached_property
    def alpha(self) -> Vector:
        return np.abs(self.a)

    @cached_property
    def bound(self) -> Vector:
        """Each row's own C."""
        return self._price(self.side)

    def _price(self, side: Vector) -> Vector:
        """Of a unit of each row's slack, where f is wanted on this side."""
        price = np.multiply(self.C, self.weight, where=self.weight > 0, out=np.zeros(len(self.rows)))
        quantile = self.fitted.parameters.get("quantile")
        return price if quantile is None else price * np.where(side > 0, quantile, 1 - quantile)

    @cached_property
    def excess(self) -> Vector:
        """Positive where the row misses its goal."""
        return self.side * (self.goal - self.f)

    @cached_property
    def slack(self) -> Vector:
        return np.maximum(self.excess, 0.0)

    @cached_property
    def norm_squared(self) -> float:
        """|w|^2 = sum_ij a_i a_j K_ij, read from f so that K is never built."""
        return float(self.a @ (self.f - self.b)) if self.complete else np.nan

    @property
    def primal(self) -> float:
        """The cost of this w and b. It is never below the optimum."""
        price = self._price(np.sign(self.goal - self.f))
        # A hard margin is also the solution for any C from its largest multiplier up.
        price = np.where(np.isfinite(price), price, self.alpha.max())
        return self.norm_squared / 2 + float(price @ self.slack) + self.b * self.total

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
        zero = self.alpha == 0
        full = self.alpha >= self.bound * (1 - ROUNDING)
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

    def columns(self) -> dict[str, Any]:
        head = {"row": self.fitted.row_numbers[self.rows], **self._target(), "alpha": self.alpha, "C": self.bound}
        return head | {"f": self.f, self.measure: getattr(self, self.measure), "slack": self.slack, "role": self.role}

    def _role(self) -> Index:
        return np.select([self.excess > self.tol, self.alpha > 0], [2, 1], 0)

    def _balance(self) -> Condition:
        miss = abs(float(self.coef.sum()) - self.total)
        # With nu the multipliers start at their bounds, and keep that rounding however small they become.
        start = self.C * self.total_weight if "nu" in self.fitted.parameters else 0.0
        allowed = ROUNDING * float(np.abs(self.coef).sum()) + SUM_ROUNDING * start
        return Condition(self.statements[0], self.n_rows, miss, allowed)

    def _each(self, statement: str, misses: Vector) -> Condition:
        rounding = SUM_ROUNDING * float(np.abs(self.coef).sum() + np.abs(self.f).max())
        return Condition(statement, len(misses), float(misses.max(initial=0)), self.tol + rounding)


class Margin(Dual, Classes):
    """`SVC`; or `NuSVC`, as the `SVC` that has the same solution."""

    roles: ClassVar[tuple[str, ...]] = (NO_SUPPORT, "on the margin", "inside the margin", "misclassified")
    legend = "The margin is y f(x), and the slack is how far it falls short of 1."
    statements = (
        "sum of alpha y = 0",
        "alpha = 0: margin >= 1",
        "0 < alpha < C: margin = 1",
        "alpha = C: margin <= 1",
    )
    objectives = "|w|^2 / 2 + sum of C slack", "sum of alpha - |w|^2 / 2"

    @property
    def side(self) -> Vector:
        return self.y

    goal = side

    @property
    def C(self) -> float:
        nu = self.fitted.parameters.get("nu")
        return float(np.abs(self.coef).sum()) / (nu * self.total_weight) if nu else super().C

    @property
    def tol(self) -> float:
        """With nu, the solver met tol before the multipliers were multiplied by C."""
        return super().tol * (self.C if "nu" in self.fitted.parameters else 1)

    @property
    def width(self) -> float:
        """2 / |w|: the distance from f = -1 to f = +1, in the kernel's feature space."""
        return 2 / self.norm_squared**0.5 if self.norm_squared > 0 else np.inf if self.norm_squared == 0 else np.nan

    def _role(self) -> Index:
        return np.where(self.margin <= 0, 3, super()._role())


class Tube(Dual, Quantity):
    """`SVR`; or `NuSVR`, likewise. `alpha` is the size of a multiplier, and `a` has its sign: positive pulls f up."""

    roles: ClassVar[tuple[str, ...]] = (NO_SUPPORT, "on the edge of the tube", "outside the tube")
    legend = "The error is y - f(x), and the slack is the part of it beyond epsilon. a is alpha with the error's sign."
    term = "a_i"
    statements = (
        "sum of a = 0",
        "alpha = 0: |error| <= epsilon",
        "0 < alpha < C: |error| = epsilon",
        "alpha = C: |error| >= epsilon",
    )
    objectives = "|w|^2 / 2 + sum of C slack", "sum of (a y - epsilon alpha) - |w|^2 / 2"

    @cached_property
    def side(self) -> Vector:
        return np.where(np.where(self.a == 0, self.error, self.a) < 0, -1.0, 1.0)

    @cached_property
    def goal(self) -> Vector:
        return self.y - self.side * self.fitted.epsilon

    @cached_property
    def slack(self) -> Vector:
        return np.maximum(np.abs(self.error) - self.fitted.epsilon, 0.0)

    @property
    def tol(self) -> float:
        """It shrinks with the target's spread, as in the fit. With nu, epsilon too is known only to tol."""
        deviations = np.abs(self.y - np.average(self.y, weights=self.weight))
        spread = np.sqrt(np.pi / 2) * np.average(deviations, weights=self.weight) / self.fitted.scale
        return super().tol * (min(float(spread), 1.0) or 1.0) * (2 if "nu" in self.fitted.parameters else 1)

    @property
    def width(self) -> float:
        """The height of the tube."""
        return 2 * self.fitted.epsilon

    def kkt_line(self, low: float, high: float, C: float) -> tuple[list[float], list[float]]:
        edge = self.fitted.epsilon
        return [min(low, -edge), -edge, -edge, edge, edge, max(high, edge)], [-C, -C, 0, 0, C, C]

    def _target(self) -> dict[str, Any]:
        return {"y": self.y, "a": self.a}


class Frontier(Dual):
    """One class. Each row's C is its weight."""

    roles = (NO_SUPPORT, "on the frontier", "outlier")
    measure = "f"
    legend = "The slack is how far f(x) is below 0."
    term = "alpha_i"
    statements = ("sum of alpha = nu n", "alpha = 0: f >= 0", "0 < alpha < C: f = 0", "alpha = C: f <= 0")
    objectives = "|w|^2 / 2 + sum of C slack + b nu n", "-|w|^2 / 2"

    @property
    def side(self) -> Vector:
        return np.ones(len(self.f))

    @property
    def goal(self) -> Vector:
        return np.zeros(len(self.f))

    @property
    def total(self) -> float:
        return self.fitted.parameters["nu"] * self.total_weight

    @property
    def tol(self) -> float:
        """The estimator moves b by up to tol / 4 more, to keep the rows on the frontier inside."""
        return 1.25 * super().tol

    @property
    def width(self) -> float:
        """-b / |w|: the distance from the origin to the frontier, in the kernel's feature space."""
        return -self.b / self.norm_squared**0.5 if self.norm_squared > 0 else np.nan

    def _role(self) -> Index:
        return np.where(self.f <= 0, 2, self.alpha > 0)


class LeastSquares(Dual):
    """The slack is squared and may be negative, so the multipliers have no bounds, and every row has one."""

    @cached_property
    def alpha(self) -> Vector:
        return self.side * self.a

    @cached_property
    def slack(self) -> Vector:
        return self.excess

    @property
    def tol(self) -> float:
        return self.fitted.parameters["tol"] * self.fitted.scale * max(1.0, float(np.abs(self.goal).max()))

    @property
    def primal(self) -> float:
        return (self.norm_squared + float(self.bound @ self.slack**2)) / 2

    @property
    def dual(self) -> float:
        return super().dual - float(self.alpha @ self._implied_slack()) / 2

    @cached_property
    def conditions(self) -> list[Condition]:
        return [self._balance(), self._each("slack = alpha / C", np.abs(self.slack - self._implied_slack()))]

    def kkt_line(self, low: float, high: float, C: float) -> tuple[list[float], list[float]]:
        return [low, high], [1 - low, 1 - high] if self.measure == "margin" else [low, high]

    def _implied_slack(self) -> Vector:
        return np.divide(self.alpha, self.bound, where=self.bound > 0, out=self.slack.copy())


class SquaredMargin(LeastSquares, Margin):
    legend = "The margin is y f(x), and the slack is 1 - margin. Both it and alpha are negative beyond the margin."
    roles = ("beyond the margin", *Margin.roles[1:])
    objectives = "|w|^2 / 2 + sum of C slack^2 / 2", "sum of (alpha - alpha^2 / 2C) - |w|^2 / 2"

    def _role(self) -> Index:
        return np.select([self.margin <= 0, self.slack > self.tol, self.slack > -self.tol], [3, 2, 1], 0)


class SquaredError(LeastSquares, Tube):
    legend = "The error is y - f(x), and the slack is its size. a is alpha with the error's sign."
    roles = Quantity.roles
    objectives = SquaredMargin.objectives[0], "sum of (a y - a^2 / 2C) - |w|^2 / 2"
    _role = Quantity._role


def machine_type(fitted: Fitted) -> type[Machine]:
    """The kind of machine that a model has."""
    if fitted.task == "outliers":
        return Frontier
    classes, quantity = {"exact": (Margin, Tube), "least squares": (SquaredMargin, SquaredError)}.get(
        fitted.kind, (Classes, Quantity)
    )
    return classes if fitted.labels else quantity
