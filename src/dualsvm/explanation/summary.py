"""A whole model explained: one machine, or one for each pair of classes."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dualsvm.estimators.validation import check_weights
from dualsvm.explanation import wording
from dualsvm.explanation.blocks import Block, Document, Heading, Verdict
from dualsvm.explanation.machines import Machine, machine_type
from dualsvm.explanation.reason import Reason
from dualsvm.plot.fitted import Fitted
from dualsvm.rows import row_count

if TYPE_CHECKING:
    import polars as pl


def explain(model: Any, X: Any = None, y: Any = None, sample_weight: Any = None) -> "Explanation":
    """Each training row's multiplier and role, the decision function, and a check that the fit is optimal.

    `model` is a fitted kernel estimator, or a pipeline or a search that ends in one. The other arguments are those
    that `fit` was given. A run of `dualsvm.tables.train` needs none.

    >>> from dualsvm import SVC
    >>> X, y = [[0, 0], [1, 1], [3, 3], [4, 4]], ["no", "no", "yes", "yes"]
    >>> found = explain(SVC(kernel="linear").fit(X, y), X, y)
    >>> found.alpha, found.role[1].item(), found.optimal
    (array([0.  , 0.25, 0.25, 0.  ]), 'on the margin', True)
    >>> found.formula
    'f(x) = 0.5 * x0 + 0.5 * x1 - 2'
    """
    return Explanation(Fitted(model, X, y), sample_weight)


class Explanation(Document):
    """What `explain` returns. With one machine it has that machine's attributes, such as `alpha`, `b` and `gap`.

    >>> from dualsvm import SVC
    >>> X, y = [[0], [2], [4]], ["a", "b", "c"]
    >>> found = explain(SVC(kernel="linear").fit(X, y), X, y)
    >>> found.pair("a", "c").width, found.to_frame().height
    (4.0, 6)
    """

    def __init__(self, fitted: Fitted, sample_weight: Any = None, share: float = 1.0) -> None:
        estimator, n = fitted.estimator, row_count(fitted.X)
        weight = check_weights(sample_weight, n)
        weighted = sample_weight is not None or getattr(estimator, "class_weight", None)
        if not fitted.is_training or (fitted.labels and fitted.y.min() < 0 and not weighted):
            raise ValueError(
                f"These are not the {estimator.shape_fit_[0]:,} rows that the model was fitted on. Pass the same X"
                " and y as to fit, in the same order. For a new row, call why(row) on their explanation."
            )
        self.fitted, self.share = fitted, share
        self.weight = weight * estimator.class_weight_[fitted.y] if fitted.labels else weight
        self.pairs = fitted.pairs

    @cached_property
    def machines(self) -> list[Machine]:
        """In scikit-learn's order of pairs. They are worked out on first use."""
        return [machine_type(self.fitted)(self.fitted, pair, self.weight, self.share) for pair in self.pairs]

    def pair(self, first: Any, second: Any) -> "Explanation":
        """The machine for two of the classes."""
        return self.only([self.fitted.pair([first, second])])

    def only(self, pairs: list[tuple[int, int]]) -> "Explanation":
        """Some of the machines, by the positions of their classes."""
        part = copy.copy(self)
        part.pairs = pairs
        if "machines" in vars(self):
            part.machines = [self.machines[self.pairs.index(pair)] for pair in pairs]
        return part

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("pairs", "machines", "fitted"):
            raise AttributeError(name)
        if len(self.pairs) > 1:
            raise AttributeError(f"There are {len(self.pairs)} pairs of classes. Choose one: .pair(a, b).{name}")
        return wording.formula(self.machines[0], most=10**9) if name == "formula" else getattr(self.machines[0], name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *([*dir(self.machines[0]), "formula"] if len(self.pairs) == 1 else ())})

    @property
    def optimal(self) -> bool:
        """Whether every KKT condition of every machine holds."""
        return all(machine.optimal for machine in self.machines)

    def why(self, x: Any, against: Any = None) -> Reason:
        """Explain the prediction for one row, old or new. `against` names the class to compare the winner with."""
        return Reason(self.fitted, x, against)

    def to_frame(self) -> "pl.DataFrame":
        """A Polars frame with a line for each row, or with many classes for each row in each of its pairs."""
        import polars as pl

        def frame(machine: Any) -> pl.DataFrame:
            table = pl.DataFrame(machine.columns())
            if len(self.fitted.labels) > 2:
                others = np.where(machine.y > 0, machine.negative, machine.positive)
                table.insert_column(2, pl.Series("against", others))
            return table

        return pl.concat(map(frame, self.machines))

    def to_json(self) -> dict[str, Any]:
        """What `dualsvm explain --json` prints: everything but the rows."""

        def facts(machine: Any) -> dict[str, Any]:
            names = ("negative", "positive", "n_rows", "n_support", "b", "width", "primal", "dual", "gap")
            roles, counts = np.unique(machine.role, return_counts=True)
            return {name: getattr(machine, name) for name in names if hasattr(machine, name)} | {
                "w": None if machine.w is None else dict(zip(self.fitted.features, machine.w.tolist())),
                "roles": dict(zip(roles.tolist(), counts.tolist())),
                "conditions": [c._asdict() | {"holds": c.holds} for c in machine.conditions],
            }

        return {"optimal": self.optimal, "machines": list(map(facts, self.machines))}

    def verdict(self) -> Verdict:
        """Whether the fit is optimal, and if not, the likely cause."""
        if self.optimal:
            tol = max(machine.tol for machine in self.machines)
            return Verdict(f"Optimal: every KKT condition holds, to within {tol:.2g}.", True)
        if not self.fitted.estimator.optimality_.converged:
            return Verdict("Not optimal: the fit stopped before every KKT condition held.", False)
        return Verdict(
            "The KKT conditions do not hold for these rows, though the fit converged. Pass the same X, y and"
            " sample_weight as to fit, and change no parameter in between.",
            False,
        )

    def blocks(self) -> Iterator[Block]:
        """What is printed."""
        fitted, (first, *others) = self.fitted, self.machines
        rows, support = (len(fitted.y), len(fitted.model.support)) if others else (first.n_rows, first.n_support)
        yield f"{wording.title(fitted)}. Support vectors: {support:,} of {rows:,} rows."
        yield self.verdict()
        if not others:
            yield from wording.everything(first)
            return
        yield Heading("One machine for each pair of classes")
        yield from wording.pairs(self.machines, len(self.pairs))
        hardest = ", ".join(wording.quoted(fitted.labels[code]) for code in fitted.pair())
        yield f"Each machine has one vote. For the multipliers of one, choose its pair, such as {hardest}."
