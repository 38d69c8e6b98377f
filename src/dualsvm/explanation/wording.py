"""A machine in words and tables. Each part stays short, however large the model is."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dualsvm.explanation.blocks import Block, Code, Heading, Table, number
from dualsvm.explanation.machines import NO_SUPPORT, Frontier, LeastSquares, Machine, Margin, Tube
from dualsvm.kernels.formulas import Kernel, Sigmoid
from dualsvm.plot.fitted import Fitted
from dualsvm.plot.shorten import plain
from dualsvm.rows import Index, Vector, float_rows

ALL_ROWS, EACH_ROLE, TERMS, PAIRS = 20, 4, 6, 10  # The most that is shown.


def quoted(label: object) -> str:
    return f"'{plain(label, 60)}'" if isinstance(label, str) else plain(label)


def title(fitted: Fitted) -> str:
    """The estimator, its kernel and its parameters."""
    estimator, kernel = fitted.estimator, fitted.model.kernel
    name = type(kernel).__name__ if isinstance(kernel, Kernel) else "precomputed" if isinstance(kernel, str) else "own"
    settings = {name: getattr(estimator, name) for name in ("C", "nu", "epsilon") if hasattr(estimator, name)}
    settings |= dataclasses.asdict(kernel) if isinstance(kernel, Kernel) else {}
    parts = [type(estimator).__name__, f"{name} kernel", *(f"{key} = {x:.4g}" for key, x in settings.items())]
    return ", ".join(parts)


def kernel_formula(kernel: object) -> str:
    if not isinstance(kernel, Kernel) or not kernel.is_builtin:
        return "the given matrix" if isinstance(kernel, str) else getattr(kernel, "__name__", type(kernel).__name__)
    values = {name: f"{x:.6g}" for name, x in dataclasses.asdict(kernel).items()}
    return kernel.text.format(**values).replace("+ -", "- ")


def formula(machine: Machine, most: int = TERMS) -> str:
    """The decision function written out, with its `most` largest terms."""
    fitted, model, w = machine.fitted, machine.model, machine.w
    coef = machine.coef if w is None else w
    shown = largest(coef, most)
    if w is not None:
        names = [plain(fitted.features[j]) for j in shown]
    elif isinstance(model.kernel, Kernel) and len(fitted.features) <= 3 and not fitted.table:
        points = float_rows(model.support_vectors[shown])
        names = [f"k(({', '.join(f'{x:.6g}' for x in point)}), x)" for point in points]
    else:
        names = [f"k(row {row}, x)" for row in fitted.row_numbers[model.support[shown]]]
    terms = [f"{'-' if c < 0 else '+'} {abs(c):.6g} * {name}" for c, name in zip(coef[shown], names)]
    if hidden := np.count_nonzero(coef) - len(shown):
        terms.append(f"+ ... ({hidden:,} more)")
    terms.append(f"{'-' if machine.b < 0 else '+'} {abs(machine.b):.6g}")
    joint = " " if sum(map(len, terms)) < 60 else "\n       "
    return "f(x) = " + joint.join(terms).removeprefix("+ " if joint == " " else "")


def largest(values: Vector, most: int) -> Index:
    """The positions of the values that are not zero: in order if all fit, or else the largest in size."""
    used = np.flatnonzero(values)
    return used if len(used) <= most else used[np.argsort(-np.abs(values[used]), kind="stable")[:most]]


def decision_function(machine: Machine) -> Iterator[Block]:
    fitted = machine.fitted
    facts: list[list[Any]] = [["b", machine.b], ["|w|", np.sqrt(abs(machine.norm_squared))]]
    general = f"f(x) = sum of {machine.term} k(x_i, x) + b"
    yield Code(f"{general}\nk(x, z) = {kernel_formula(machine.model.kernel)}\n\n{formula(machine)}")
    if isinstance(machine, Margin):
        yield f"f(x) > 0 means {quoted(machine.positive)} (y = +1), and f(x) < 0 means {quoted(machine.negative)}."
        facts.append(["width of the margin, 2 / |w|", machine.width])
    elif isinstance(machine, Frontier):
        yield "f(x) > 0 means normal, and f(x) < 0 an outlier."
        facts.append(["distance from the origin, -b / |w|", machine.width])
    elif isinstance(machine, Tube):
        if not isinstance(machine, LeastSquares):
            facts.append(["width of the tube, 2 epsilon", machine.width])
        if fitted.table:
            yield f"The prediction of {quoted(fitted.target)} is {fitted.mean:.6g} + {fitted.scale:.6g} f(x)."
    if fitted.table or fitted.before:
        yield f"Here x is the row after {'cleaning and scaling' if fitted.table else 'the steps of the pipeline'}."
    facts = [[name, x] for name, x in facts if not np.isnan(x)]  # A sample of the rows does not give |w|.
    if (w := machine.w) is not None and len(w) <= TERMS:
        facts.insert(0, ["w", f"({', '.join(map(number, w))})"])
    yield Table("<>", [], facts)


def multipliers(machine: Machine) -> Iterator[Block]:
    columns, role = machine.columns(), machine.role
    if machine.note:
        yield machine.note
    shown = np.arange(len(role))
    if len(role) > ALL_ROWS:
        groups = {name: rows for name in reversed(machine.roles) if len(rows := np.flatnonzero(role == name))}
        counts = [[name, len(rows), f"{len(rows) / len(role):.1%}"] for name, rows in groups.items()]
        yield Table("<>>", ["role", "rows" if machine.complete else "rows of a sample", "share"], counts)
        yield "The rows of each role with the largest multipliers, or else nearest to having one:"
        order = np.lexsort((-machine.excess, -np.abs(machine.alpha)))
        shown = np.concatenate(
            [order[role[order] == name][: 2 if name == NO_SUPPORT else EACH_ROLE] for name in groups]
        )
    if (machine.bound == machine.C).all():
        del columns["C"]
    if "a" in columns:
        del columns["alpha"]
    for name in {"f", machine.measure, "slack"}:  # Digits far below tol are noise.
        columns[name] = columns[name].round(max(4, round(-np.log10(machine.tol)) + 1))
    texts = ("row", "label", "role")
    cells = [[plain(x, 24) if name in texts else x for x in column[shown]] for name, column in columns.items()]
    yield Table("".join("<" if name in texts[1:] else ">" for name in columns), list(columns), list(zip(*cells)))
    yield machine.legend


def optimality(machine: Machine) -> Iterator[Block]:
    rows = [
        [c.statement, c.rows, f"{c.violation:.1e}" if c.violation else "0", "yes" if c.holds else "NO"]
        for c in machine.conditions
    ]
    yield Table("<>><", ["KKT condition", "rows", "missed by", "holds"], rows)
    if machine.complete:
        objectives = [
            ["primal", machine.objectives[0], f"{machine.primal + 0.0:.8g}"],
            ["dual", machine.objectives[1], f"{machine.dual + 0.0:.8g}"],
            ["gap", "primal - dual", f"{machine.gap:.2g}"],
        ]
        yield Table("<<>", ["objective", "", "value"], objectives)
    if isinstance(machine.model.kernel, Sigmoid) or machine.norm_squared < 0:
        yield "This kernel is not positive semi-definite, so a better point may exist even where the conditions hold."
    elif machine.complete:
        yield "The best value lies between the two objectives, so neither is further from it than the gap."


def everything(machine: Machine) -> Iterator[Block]:
    parts = {"Multipliers": multipliers, "Decision function": decision_function, "Optimality": optimality}
    for name, part in parts.items():
        yield Heading(name)
        yield from part(machine)


def pairs(machines: Sequence[Machine], count: int) -> Iterator[Block]:
    """A line for each pair of classes: first those that are not optimal, then those with the most support vectors."""
    shown = machines
    if count > PAIRS:
        shown = sorted(machines, key=lambda machine: (machine.optimal, -machine.n_support))[:PAIRS]
        yield f"The {PAIRS} hardest of the {count:,} pairs:"

    def row(m: Any) -> list[Any]:
        holds = "yes" if m.optimal else "NO"
        return [plain(m.positive, 24), plain(m.negative, 24), m.n_rows, m.n_support, m.width, m.b, holds]

    rows = [row(m) for m in shown if isinstance(m, Margin)]
    yield Table("<<>>>><", ["y = +1", "y = -1", "rows", "support vectors", "width", "b", "KKT holds"], rows)
