"""A whole model explained: one machine, or one for each pair of classes or each target."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from dualsvm.estimators.validation import check_weights
from dualsvm.explanation import wording
from dualsvm.explanation.fitted import Fitted, fitted_of
from dualsvm.explanation.machines import Dual, Machine, machine_type
from dualsvm.explanation.reason import Reason
from dualsvm.explanation.text import Block, Document, Heading, Verdict, quoted


def explain(model: Any, X: Any = None, y: Any = None, sample_weight: Any = None) -> "Explanation":
    """Each training row's multiplier and role, the decision function, and a check that the fit is optimal.

    `model` is a fitted estimator, or a pipeline or a search that ends in one. The other arguments are those that
    `fit` was given. A run of `dualsvm.tables.train` needs none.

    >>> from dualsvm import SVC
    >>> X, y = [[0, 0], [1, 1], [3, 3], [4, 4]], ["no", "no", "yes", "yes"]
    >>> found = explain(SVC(kernel="linear").fit(X, y), X, y)
    >>> found.alpha, found.role[1].item(), found.optimal
    (array([0.  , 0.25, 0.25, 0.  ]), 'on the margin', True)
    >>> found.formula
    'f(x) = 0.5 * x0 + 0.5 * x1 - 2'
    """
    return Explanation(fitted_of(model, X, y), sample_weight)


def _of_machine(name: str, doc: str) -> Any:
    def get(self: "Explanation") -> Any:
        if not self.fitted.has_multipliers and not hasattr(self.machine, name):
            raise AttributeError(f"There is no {name}. {wording.NO_MULTIPLIERS[self.fitted.kind]}")
        return getattr(self.machine, name)

    return property(get, doc=doc)


class Explanation(Document):
    """What `explain` returns. With several machines, choose one by `pair` or `target` to get its attributes.

    >>> from dualsvm import SVC
    >>> X, y = [[0], [2], [4]], ["a", "b", "c"]
    >>> found = explain(SVC(kernel="linear").fit(X, y), X, y)
    >>> found.pair("a", "c").width, found.to_frame().height
    (4.0, 6)
    """

    rows = _of_machine("rows", "The positions of the machine's training rows. Each array has an entry for each.")
    alpha = _of_machine("alpha", "Each row's multiplier.")
    a = _of_machine("a", "The multipliers with their signs, as in `dual_coef_`.")
    bound = _of_machine("bound", "Each row's own C: `C` times its sample and class weights.")
    f = _of_machine("f", "Each row's decision value.")
    margin = _of_machine("margin", "y f(x), for classes.")
    error = _of_machine("error", "y - f(x), for regression.")
    slack = _of_machine("slack", "How far each row misses its goal.")
    role = _of_machine("role", "What each row is to the model, in words.")
    positive = _of_machine("positive", "The class with y = +1.")
    negative = _of_machine("negative", "The class with y = -1.")
    n_support = _of_machine("n_support", "The number of support vectors.")
    w = _of_machine("w", "The weight of each feature, or None unless the kernel is linear.")
    b = _of_machine("b", "The offset.")
    width = _of_machine("width", "Of the margin or the tube; for one class, the frontier's distance from the origin.")
    primal = _of_machine("primal", "The primal objective, which is never below the optimum.")
    dual = _of_machine("dual", "The dual objective, which is never above the optimum.")
    gap = _of_machine("gap", "`primal - dual`.")
    relative_gap = _of_machine("relative_gap", "The gap over the larger objective.")
    conditions = _of_machine("conditions", "Each KKT condition, with its worst `violation` and whether it `holds`.")

    def __init__(self, fitted: Fitted, sample_weight: Any = None, share: float = 1.0) -> None:
        if fitted.has_multipliers and fitted.n_training is None:
            raise ValueError(
                "A model from a LIBSVM file does not say what C was, or which rows its support vectors were. Fit it"
                " again to explain it."
            )
        self.weight = check_weights(sample_weight, len(fitted.y))
        class_weight = fitted.parameters.get("class_weight")
        has_stranger = fitted.labels and fitted.y.min() < 0 and sample_weight is None and not class_weight
        if not fitted.is_training or has_stranger:
            raise ValueError(
                f"These are not the {fitted.n_training or len(fitted.y):,} rows that the model was fitted on. Pass the"
                " same X and y as to fit, in the same order. For a new row, call why(row) on their explanation."
            )
        if class_weight and fitted.has_multipliers:
            self.weight *= fitted.estimator.class_weight_[fitted.y]
        self.fitted = fitted
        self.share = share
        self.numbers = list(range(fitted.count))

    @cached_property
    def machines(self) -> list[Machine]:
        """In scikit-learn's order of pairs, or that of the targets. They are worked out on first use."""
        return [machine_type(self.fitted)(self.fitted, number, self.weight, self.share) for number in self.numbers]

    @property
    def machine(self) -> Machine:
        """The only one."""
        if len(self.numbers) > 1:
            way = ".pair(a, b)" if self.fitted.labels else ".target(name)"
            raise AttributeError(f"There are {len(self.numbers):,} machines. Choose one: {way}")
        return self.machines[0]

    @property
    def formula(self) -> str:
        """The decision function, written out in full."""
        return wording.formula(self.machine, most=None)

    @property
    def optimal(self) -> bool:
        """Whether every KKT condition of every machine holds. With no multipliers, whether the fit converged."""
        return all(machine.optimal for machine in self.machines)

    def pair(self, first: Any, second: Any) -> "Explanation":
        """The machine for two of the classes."""
        return self.only([self.fitted.number(pair=[first, second])])

    def target(self, name: str | int) -> "Explanation":
        """The machine for one of several targets, by its name or position."""
        return self.only([self.fitted.number(target=name)])

    def only(self, numbers: list[int]) -> "Explanation":
        """Some of the machines, by their numbers."""
        part = copy.copy(self)
        part.numbers = numbers
        if "machines" in vars(self):
            part.machines = [self.machines[self.numbers.index(number)] for number in numbers]
        return part

    def why(self, x: Any, against: Any = None) -> Reason:
        """Explain the prediction for one row, old or new. `against` names the class to compare the winner with."""
        if not self.fitted.labels and len(self.numbers) > 1:
            raise ValueError("There are several targets. Choose one: .target(name).why(row)")
        return Reason(self.fitted, x, against, self.numbers[0])

    def to_frame(self) -> pl.DataFrame:
        """A Polars frame with a line for each row, or with several machines for each row in each of them."""

        def frame(machine: Any) -> pl.DataFrame:
            table = pl.DataFrame(machine.columns())
            if len(self.fitted.labels) > 2:
                others = np.where(machine.y > 0, machine.negative, machine.positive)
                table.insert_column(2, pl.Series("against", others))
            elif self.fitted.count > 1:
                table.insert_column(1, pl.lit(self.fitted.targets[machine.number]).alias("target"))
            return table

        return pl.concat(map(frame, self.machines))

    def to_json(self) -> dict[str, Any]:
        """What `dualsvm explain --json` prints: everything but the rows."""

        def facts(machine: Machine) -> dict[str, Any]:
            names = ("negative", "positive", "n_rows", "n_support", "b", "width", "primal", "dual", "gap")
            roles, counts = np.unique(machine.role, return_counts=True)
            conditions = machine.conditions if isinstance(machine, Dual) else []
            return {name: getattr(machine, name) for name in names if hasattr(machine, name)} | {
                "w": None if machine.w is None else dict(zip(self.fitted.features, machine.w.tolist())),
                "roles": dict(zip(roles.tolist(), counts.tolist())),
                "conditions": [condition._asdict() | {"holds": condition.holds} for condition in conditions],
            }

        return {"kind": self.fitted.kind, "optimal": self.optimal, "machines": list(map(facts, self.machines))}

    def verdict(self) -> Verdict:
        """Whether the fit is optimal, and if not, the likely cause."""
        if not self.fitted.has_multipliers:
            return wording.own_verdict(self.fitted)
        if self.optimal:
            tol = max(machine.tol for machine in self.machines if isinstance(machine, Dual))
            return Verdict(f"Optimal: every KKT condition holds, to within {wording.small(tol)}.", True)
        if not self.fitted.optimality.converged:
            return Verdict("Not optimal: the fit stopped before every KKT condition held.", False)
        return Verdict(
            "The KKT conditions do not hold for these rows, though the fit converged. Pass the same X, y and"
            " sample_weight as to fit, and change no parameter in between.",
            False,
        )

    def blocks(self) -> Iterator[Block]:
        """What is printed."""
        fitted = self.fitted
        alone = len(self.numbers) == 1
        yield wording.title(fitted, self.machine if alone else None)
        yield self.verdict()
        yield from wording.nature(fitted)
        if alone:
            yield from wording.everything(self.machine)
            return
        yield Heading("One machine for each " + ("pair of classes" if fitted.labels else "target"))
        yield from wording.machines(self.machines, len(self.numbers))
        if fitted.labels:
            hardest = ", ".join(quoted(fitted.labels[code]) for code in sorted(fitted.sides(fitted.number())))
            yield f"For the details of one machine, choose its pair, such as {hardest}."
